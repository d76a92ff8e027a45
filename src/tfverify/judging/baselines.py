"""Baselines: which reports may be one, and a run judged against one."""

from dataclasses import dataclass

from msgspec.structs import replace

from tfverify.judging.comparison import (
    ComparisonFamily,
    device_bound_only,
    judge,
)
from tfverify.judging.differences import changes, software
from tfverify.judging.model_outputs import changed_outputs
from tfverify.judging.outcomes import not_comparable, verdict_of
from tfverify.judging.tolerances import Tolerances
from tfverify.machine.known_names import model_name
from tfverify.report.format import (
    FOREIGN,
    STEP,
    UNJUDGED,
    Comparison,
    Judgement,
    Report,
    hardware,
    hardware_key,
)
from tfverify.report.samples import Benchmark
from tfverify.versions import numbers

_MOST_POOLED = 5


@dataclass(frozen=True)
class Baseline:
    name: str
    report: Report


def is_copy(one: Report, other: Report) -> bool:
    """Of the same run, though one of them may be redacted."""
    if one.moment != other.moment or not one.benchmarks:
        return False
    first, second = ([replace(b, gpu_uuid="") for b in r.benchmarks] for r in (one, other))
    return first == second


def why_unfit(report: Report) -> str:
    if report.verdict == "failed":
        return "it is a failed run"
    if report.kind == FOREIGN:  # which the comparison refuses to pass, saying why
        return ""
    if report.left_out:
        return "it is a partial run"
    # Else a gate that has failed would pass when it is repeated.
    speed = report.comparison.verdict if report.comparison else "passed"
    if report.verdict != "passed" or (speed != "passed" and not report.policy.recording):
        return "it was slower than its own baseline, or undecided, and was not recorded on purpose"
    return "" if report.benchmarks else "it has no benchmarks"


def _pooled(runs: list[Baseline]) -> Baseline:
    """The newest run, with the samples of earlier ones of the same software and workloads."""
    newest, *earlier = sorted(runs, key=lambda run: (run.report.moment, run.name), reverse=True)
    # A copy of a file is not a second run.
    distinct = {
        run.report.benchmarks: run
        for run in earlier
        if run.report.benchmarks != newest.report.benchmarks
    }
    same = software(newest.report.machine)
    distinct = {
        k: run for k, run in distinct.items() if not other_hardware(run.report, newest.report)
    }
    alike = [run for run in distinct.values() if software(run.report.machine) == same][
        : _MOST_POOLED - 1
    ]
    pool = {benchmark.key: benchmark for benchmark in newest.report.benchmarks}
    for benchmark in (timed for run in alike for timed in renumbered(run.report, newest.report)):
        if benchmark.key in pool and pool[benchmark.key].workload == benchmark.workload:
            pool[benchmark.key] = pool[benchmark.key].joined(benchmark)
    name = f"{newest.name} and {len(alike)} more" if alike else newest.name
    return Baseline(name, replace(newest.report, benchmarks=tuple(pool.values())))


def _key(report: Report, match: str) -> str:
    if match == "gpu" and report.device == "gpu" and report.machine:
        return model_name(", ".join(gpu.name for gpu in report.machine.gpus))
    return hardware_key(report.device, report.machine)


def for_hardware(
    baselines: list[Baseline], run: Report, match: str = "hardware"
) -> Baseline | None:
    """Of those for the run's hardware, other runs come first, then recorded, then like ones."""
    key = _key(run, match)
    runs = [b for b in baselines if key and _key(b.report, match) == key]
    runs = [b for b in runs if not is_copy(b.report, run)] or runs
    runs = [b for b in runs if b.report.policy.recording] or runs
    runs = [b for b in runs if _key(b.report, "hardware") == _key(run, "hardware")] or runs
    scope = (run.level, run.gpus_left_out)
    runs = [b for b in runs if (b.report.level, b.report.gpus_left_out) == scope] or runs
    return _pooled(runs) if runs else None


def other_hardware(before: Report, after: Report, match: str = "hardware") -> str:
    keys = [_key(report, match) for report in (before, after)]
    # Reports without facts have only their host's name to show for it.
    same = keys[0] == keys[1] and (
        keys[0] or (before.host, before.device) == (after.host, after.device)
    )
    was, now = (
        hardware(report.device, report.machine) or "unknown hardware" for report in (before, after)
    )
    return "" if same else f"the baseline is for other hardware: {was}, against {now}"


def renumbered(before: Report, after: Report) -> list[Benchmark]:
    """The earlier benchmarks, with the GPU numbers that they are to be held against."""
    if before.device != after.device:  # the CPU against the first GPU
        first = min(
            (benchmark.gpu for benchmark in after.benchmarks if benchmark.gpu is not None),
            default=None,
        )
        return [
            replace(benchmark, gpu=first) for benchmark in before.benchmarks if not benchmark.gpu
        ]
    was, now = (
        {g.uuid: g.index for g in r.machine.gpus} if r.machine else {} for r in (before, after)
    )
    one, other = ({benchmark.gpu for benchmark in report.benchmarks} for report in (before, after))
    if len(one) == len(other) == 1 and other_hardware(before, after, "gpu"):
        return [replace(benchmark, gpu=after.benchmarks[0].gpu) for benchmark in before.benchmarks]
    if was.keys() != now.keys() or "" in was:
        return list(before.benchmarks)
    # The same cards, which a new driver may list in another order.
    moved: dict[int | None, int] = {index: now[card] for card, index in was.items()}
    return [
        replace(benchmark, gpu=moved.get(benchmark.gpu, benchmark.gpu))
        for benchmark in before.benchmarks
    ]


def _is_later(benchmark: Benchmark, baseline: Report) -> bool:
    """Whether it came after the release that wrote the baseline."""
    return () < numbers(baseline.tfverify) < numbers(benchmark.since)


def _why_not_comparable(before: Report, run: Report, match: str) -> tuple[str, str]:
    """As a sentence, and in a few words."""
    if unlike := other_hardware(before, run, match):
        return unlike, "other hardware"
    if is_copy(before, run):
        return "the two are copies of the same run", "the same run"
    was, now = before.timed_at_once, run.timed_at_once
    if was and now and was != now:
        return f"the baseline timed {was} GPUs at once, and the run {now}; use one -n", "another -n"
    return "", ""


def compare(
    baseline: Baseline,
    run: Report,
    tolerances: Tolerances,
    *,
    gated: bool,
    family: ComparisonFamily | None = None,
    match: str = "hardware",
) -> Comparison:
    """The verdict on the benchmarks alone. Only a gate refuses other hardware."""
    before = baseline.report
    unlike, earlier = other_hardware(before, run, match), renumbered(before, run)
    reason, why = _why_not_comparable(before, run, match) if gated else ("", "")
    if reason:
        judgements = [not_comparable(benchmark.key, STEP, why) for benchmark in run.benchmarks]
    else:
        versions = {(benchmark.key, benchmark.workload_version) for benchmark in earlier}
        new = {
            b.key: b
            for b in run.benchmarks
            if (b.key, b.workload_version) not in versions and _is_later(b, before)
        }
        was, now = ([b for b in side if b.key not in new] for side in (earlier, run.benchmarks))
        judgements = judge(was, now, tolerances, family)
        judgements += [Judgement(id=b.id, gpu=b.gpu, outcome="new") for b in new.values()]
    if unlike and not gated:  # nothing is surprising there, and there is nothing to settle
        judgements = [
            replace(j, unbelievable=False, notes=()) if j.ratio else j for j in judgements
        ]
    if FOREIGN in (before.kind, run.kind):
        judgements = [
            replace(j, low=None, high=None, notes=()) if j.ratio else j for j in judgements
        ]
        reason = "pytest-benchmark's own JSON has one process, so it gives no interval"
    elif match == "gpu" and run.device == "gpu":
        judgements = list(device_bound_only(judgements, earlier, run.benchmarks))
        if not any(j.metric == STEP and j.outcome not in UNJUDGED for j in judgements):
            reason = reason or "no benchmark is device-bound, so --match gpu can judge none"
    is_older = 0 < run.moment < before.moment
    verdict = "inconclusive" if reason else verdict_of(judgements)
    if not reason and (changed := changed_outputs(earlier, run.benchmarks)):
        verdict, reason = "failed", changed
    elif gated and is_older and verdict == "passed" and "faster" in {j.outcome for j in judgements}:
        # In the right order, that would be a slowdown.
        verdict, reason = (
            "inconclusive",
            "the run is older than its baseline, and faster; swap the two",
        )
    elif run.left_out and verdict == "passed":
        verdict, reason = "inconclusive", "the run left checks out"
    return Comparison(
        verdict=verdict,
        baseline=baseline.name,
        gated=gated,
        reason=reason or ("" if judgements else "there is no benchmark to compare"),
        judgements=tuple(judgements),
        changes=changes(before.machine, run.machine),
        baseline_is_newer=is_older,
    )
