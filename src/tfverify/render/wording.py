"""The sentences and figures that every rendering of a report shares."""

import textwrap
from collections.abc import Iterator, Sequence
from statistics import median

from tfverify.diagnosis.kinds import Group
from tfverify.diagnosis.registry import all_kinds
from tfverify.diagnosis.rules.listing import GPU_IGNORED
from tfverify.diagnosis.rules.run import INTERRUPTED
from tfverify.layers import COMPUTE, WORKLOADS
from tfverify.machine.facts import Machine
from tfverify.report.format import (
    FOREIGN,
    MEMORY,
    STEP,
    UNJUDGED,
    Comparison,
    Judgement,
    Report,
)
from tfverify.report.samples import Benchmark
from tfverify.stats.summary import step_s

NOT_A_GATE = "This is not a gate; --gate makes it one."
_HEADLINES = {Group.HEALTH: "a device is not healthy", Group.FLEET: "the host gave no report"}


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    return f"{seconds:,.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def times(factor: float) -> str:
    return (
        f"{factor:,.0f}" if factor >= 10 else f"{factor:.1f}" if factor >= 1.95 else f"{factor:.2f}"
    )


def rate(benchmark: Benchmark) -> float:
    return benchmark.per_second(step_s(benchmark.samples))


def throughput(benchmark: Benchmark) -> str:
    return f"{number(rate(benchmark))} {benchmark.unit}/s"


def first_call(benchmark: Benchmark) -> str:
    return duration(median(benchmark.first_call_s)) if benchmark.first_call_s else ""


def figure(benchmark: Benchmark, metric: str) -> str:
    if metric == MEMORY:
        return f"{median(benchmark.peak_memory_mib):,.0f} MiB" if benchmark.peak_memory_mib else ""
    return throughput(benchmark) if metric == STEP else first_call(benchmark)


def label(id: str, gpu: int | None, metric: str = STEP) -> str:
    return (
        id
        + (f" on GPU {gpu}" if gpu is not None else "")
        + (f" ({metric})" if metric != STEP else "")
    )


def ratio(judgement: Judgement) -> str:
    if judgement.ratio is None or judgement.low is None:
        return f"{judgement.ratio:.3f}" if judgement.ratio else ""
    return f"{judgement.ratio:.3f} ({judgement.low:.3f} to {judgement.high:.3f})"


def describe_judgement(judgement: Judgement) -> str:
    figures = f", {ratio(judgement)} against a tolerance of {judgement.tolerance_percent:g}%"
    if judgement.pass_percent and judgement.outcome != "slower":
        figures = f", {ratio(judgement)}, where a pass must rule out {judgement.pass_percent:g}%"
    name = label(judgement.id, judgement.gpu, judgement.metric)
    side = [f"the {judgement.slowed} got slower"] * bool(judgement.slowed)
    return "; ".join(
        [
            f"{name}: {judgement.outcome}{figures if judgement.ratio else ''}",
            *side,
            *judgement.notes,
        ]
    )


def benchmark_table(report: Report, verbose: bool) -> tuple[Sequence[str], list[Sequence[str]]]:
    """A column that would be empty is left out."""
    judgements = report.comparison.judgements if report.comparison else ()
    judged = {(j.id, j.gpu): j for j in judgements if j.metric == STEP}
    several = len({benchmark.gpu for benchmark in report.benchmarks}) > 1

    def against(judgement: Judgement | None) -> str:
        if judgement is None or judgement.ratio is None:
            return judgement.outcome if judgement else ""
        change = f"{round(judgement.ratio, 2) - 1:+.0%}"  # rounded first, so never "-0%"
        return f"{judgement.outcome} {ratio(judgement) if verbose else change}"

    headers = (
        "benchmark",
        "GPU",
        "batch",
        "step",
        "throughput",
        "bound",
        "first call",
        "against baseline",
    )
    rows = [
        (
            benchmark.id,
            str(benchmark.gpu) * several,
            str(benchmark.batch),
            duration(step_s(benchmark.samples)),
            throughput(benchmark),
            benchmark.bound,
            first_call(benchmark) * verbose,
            against(judged.get(benchmark.key)),
        )
        for benchmark in report.benchmarks
    ]
    kept = [place for place in range(len(headers)) if any(row[place] for row in rows)]
    header, *body = ([row[place] for place in kept] for row in (headers, *rows))
    return header, [*body]


def _slowdown(comparison: Comparison) -> str:
    slower = [j for j in comparison.judgements if j.outcome == "slower"]
    if not slower:
        return f"{comparison.reason or 'it is slower than the baseline'}."
    worst = max(slower, key=lambda j: (j.metric == STEP, j.ratio or 0))
    how = f"{(worst.ratio or 1) - 1:.0%} {'larger' if worst.metric == MEMORY else 'slower'}"
    text = f"{label(worst.id, worst.gpu, worst.metric)} is {how} than the baseline"
    text += f", the worst of {len(slower)}." if slower[1:] else "."
    sides = " and the ".join(sorted({j.slowed for j in slower} - {""}))
    return text + f" The {sides} got slower." * bool(sides)


def what_changed(comparison: Comparison) -> str:
    """For a gate's headline. A version tells more than a count of cores does."""
    changes = sorted(comparison.changes, key=lambda c: c.what not in ("driver", "TensorFlow"))
    if not changes:
        return ""
    what, before, after = changes[0].what, changes[0].before, changes[0].after
    text = f"{what} {before} -> {after}" if len(before + after) < 40 else what
    return f" Changed: {text}{f', and {len(changes) - 1} more' * bool(changes[1:])}."


def speed_sentence(comparison: Comparison) -> str:
    def named(*outcomes: str) -> str:
        judgements = (j for j in comparison.judgements if j.outcome in outcomes)
        names = [label(j.id, j.gpu, j.metric) for j in judgements]
        return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")

    if comparison.verdict == "failed":
        return f"{comparison.reason}."
    if comparison.verdict == "slower":
        return _slowdown(comparison)
    if comparison.verdict == "passed":
        unjudged = sum(j.metric == STEP and j.outcome in UNJUDGED for j in comparison.judgements)
        rest = f" Shown and not judged: {unjudged}." * bool(unjudged)
        return f"Every benchmark is within the tolerance of the baseline, or faster.{rest}"
    if comparison.reason:
        return f"Not comparable: {comparison.reason}."
    if uncompared := named("not comparable"):
        return f"Not comparable: {uncompared}."
    return f"Too noisy to tell: {named('inconclusive')}."


def still_counts(files: Sequence[str]) -> str:
    more = f" and {len(files) - 1} more" * bool(files[1:])
    return (
        f"Still counted, and not passed: {files[0]}{more}. No later report shows the same GPUs "
        "passing the same checks. Move a report away once its machine is mended."
    )


def against_the_cpu(report: Report) -> Iterator[str]:
    timed = [b for b in report.benchmarks if b.id.startswith("inception-v3")]
    if report.cpu_images_per_s and timed:
        best = max(timed, key=rate)
        (slower, slow), (faster, fast) = sorted(
            [(report.cpu_images_per_s, "this machine's CPU"), (rate(best), f"GPU {best.gpu}")]
        )
        yield f"Inception is {times(faster / slower)} times as fast on {fast} as on {slow}."


def caveats(report: Report) -> Iterator[str]:
    """What a run does not show."""
    comparison, recording = report.comparison, report.policy.recording
    if comparison and not comparison.gated and report.verdict == "passed":
        yield from (speed_sentence(comparison), "This run is not a gate; --baseline makes it one.")
    elif report.benchmarks and not (comparison or recording) and report.verdict == "passed":
        yield (
            "Speed was not compared: there is no baseline for this hardware. "
            "--record-baseline keeps one."
        )
    profile = report.profile
    if report.kind == "doctor" and profile and (profile.floors or profile.link_width):
        yield "Not checked: the profile's floors and link width, which `tfverify run` measures."
    if subjects := dict.fromkeys(id.partition("/")[0] for id in report.left_out):
        text = f"Left out: {len(report.left_out)} checks or files, in {', '.join(subjects)}."
        yield textwrap.shorten(text, 100, placeholder=" ...")


def failure(report: Report) -> str:
    kinds = [all_kinds().get(finding.id) for finding in report.findings if finding.is_error]
    headlines = {kind and (kind.headline or _HEADLINES.get(kind.group)) for kind in kinds}
    warnings = dict.fromkeys(finding.id for finding in report.findings if finding.is_warning)
    if not kinds and warnings and report.policy.strict:
        return f"--strict fails a warning that is not accepted: {', '.join(warnings)}."
    if INTERRUPTED in kinds:
        return f"{INTERRUPTED.headline}."
    if len(headlines) == 1 and (shared := headlines.pop()):
        return f"{shared}."
    failed = {check.layer for check in report.checks if check.outcome == "failed"}
    runtime = report.machine.runtime if report.machine else None
    if (
        failed & {COMPUTE.name, WORKLOADS.name}
        or report.device == "cpu"
        or (runtime and runtime.gpus)
    ):
        return f"TensorFlow does not work properly on the {report.device.upper()}."
    return "TensorFlow will not use the GPU."


def _why_not_passed(report: Report) -> str:
    if report.comparison and report.comparison.verdict == report.verdict:
        return speed_sentence(report.comparison) + what_changed(report.comparison)
    if failed := next((check for check in report.checks if check.outcome == "failed"), None):
        return f"{failed.detail or failed.id}."
    return "the run left checks out." if report.left_out else "no baseline was compared."


def _gpus_checked(report: Report) -> str:
    machine = report.machine or Machine()
    ignored = [f.gpu for f in report.findings if f.id == GPU_IGNORED.id and f.gpu is not None]
    checked = [g.index for g in machine.gpus if g.index not in (*ignored, *report.gpus_left_out)]
    # NVML lists every card and MIG slice, whatever CUDA shows.
    unseen = sum(card.mig_slices or 1 for card in machine.cards) - len(machine.gpus)
    unchecked = [
        *[f"GPU {', '.join(map(str, report.gpus_left_out))}"] * bool(report.gpus_left_out),
        *(f"GPU {index}, which TensorFlow ignores" for index in ignored),
        *[f"{counted(unseen, 'GPU')} that CUDA does not show"] * (unseen > 0),
    ]
    if not unchecked:
        return "every GPU." if checked[1:] else "the GPU."
    return f"GPU {', '.join(map(str, checked))}. Not checked: {'; '.join(unchecked)}."


def headline(report: Report) -> str:
    """The verdict, and what it rests on."""
    if report.kind == FOREIGN:
        return "INCONCLUSIVE: these are pytest-benchmark's timings, which verify nothing."
    if report.kind == "train" and report.checks and report.checks[0].detail and not report.findings:
        return f"{report.verdict.upper()}: {report.checks[0].detail}."
    if report.verdict == "failed":
        return f"FAILED: {failure(report)}"
    if report.kind == "doctor":
        fault = "other fault" if any(finding.accepted for finding in report.findings) else "fault"
        return f"PASSED: no {fault} found. No kernel was launched: `tfverify run` does that."
    if report.verdict != "passed":
        return f"{report.verdict.upper()}: {_why_not_passed(report)}"
    if report.left_out:
        what = "the selected checks pass" + (
            " on the CPU only; no GPU was verified" if report.device == "cpu" else ""
        )
        return f"PASSED: {what}. The rest were left out."
    if report.device == "cpu":
        return "PASSED: verified the CPU only; no GPU was verified."
    return f"PASSED: TensorFlow works on {_gpus_checked(report)}"
