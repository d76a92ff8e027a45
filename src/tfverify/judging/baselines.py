"""Baselines: which reports may be one, and which of them a run is held to."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from tfverify.judging.hardware import hardware_for, is_same_machine
from tfverify.judging.pooling import Pool, pooled
from tfverify.layers import CUSTOM
from tfverify.report.format import FOREIGN, Report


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
    # Else a gate that has failed would pass when it is repeated.
    speed = report.comparison.verdict if report.comparison else "passed"
    if report.verdict != "passed" or (speed != "passed" and not report.policy.recording):
        return "it was slower than its own baseline, or undecided, and was not recorded on purpose"
    return "" if report.benchmarks else "it has no benchmarks"


def _selected(report: Report) -> set[str]:
    ids = report.expected or (check.id for check in report.checks)
    return {id for id in ids if not id.startswith(f"{CUSTOM.name}/")}.difference(report.left_out)


def covers(run: Report, baseline: Report) -> bool:
    """A whole baseline needs a whole run. A narrowed one needs the checks that it had itself."""
    return not run.left_out or bool(baseline.left_out and _selected(baseline) <= _selected(run))


def _has_the_scope_of(baseline: Report, run: Report) -> bool:
    if baseline.left_out and run.left_out:
        return _selected(baseline) == _selected(run)
    return not (baseline.left_out or run.left_out)


def pool_for(
    baselines: list[Baseline], run: Report, match: str = "hardware"
) -> tuple[str, Pool] | None:
    """The name of the newest recording of those that suit the run best, and its pool.

    Only a recording moves the reference. Where there is none, the oldest run stays the baseline.
    """
    key, scope = hardware_for(run, match), (run.level, run.gpus_left_out)
    runs = [b for b in baselines if key and hardware_for(b.report, match) == key]
    preferences: list[Callable[[Report], bool]] = [
        lambda report: not is_copy(report, run),
        lambda report: _has_the_scope_of(report, run),
        lambda report: report.policy.recording,
        lambda report: is_same_machine(report, run),
        lambda report: not report.left_out,
        lambda report: hardware_for(report, "hardware") == hardware_for(run, "hardware"),
        lambda report: (report.level, report.gpus_left_out) == scope,
    ]
    for suits in preferences:
        runs = [baseline for baseline in runs if suits(baseline.report)] or runs
    if not runs:
        return None
    newest, *earlier = sorted(runs, key=lambda b: (b.report.moment, b.name), reverse=True)
    if not newest.report.policy.recording:
        oldest = earlier[-1] if earlier else newest
        return oldest.name, pooled(oldest.report, ())
    return newest.name, pooled(newest.report, (baseline.report for baseline in earlier))


def for_hardware(
    baselines: list[Baseline], run: Report, match: str = "hardware"
) -> Baseline | None:
    if not (found := pool_for(baselines, run, match)):
        return None
    name, pool = found
    return Baseline(f"{name} and {pool.agreeing} more" if pool.agreeing else name, pool.report)
