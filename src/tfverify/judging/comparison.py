"""Judges each benchmark of a run against a baseline's."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from tfverify.judging.memory import judge_memory
from tfverify.judging.outcomes import (
    explanations,
    judgement_of,
    not_comparable,
    outcome_of,
    tolerance_that_passes,
    verdict_of,
)
from tfverify.judging.tolerances import Bounds, Tolerances
from tfverify.report.format import FIRST_CALL, MEMORY, STEP, Judgement
from tfverify.report.samples import Benchmark, Side, queueing_share
from tfverify.stats.fleet import Noise
from tfverify.stats.interval import between_pairs, between_runs, stall_change
from tfverify.stats.summary import FEWEST_PROCESSES, Summary

# The same work on the same hardware seldom gets twice as fast, unless some of it is left out.
_UNBELIEVABLE = 0.5
# As many processes as a few continued runs give.
_MANY_PROCESSES = 50


@dataclass(frozen=True)
class ComparisonFamily:
    """The comparisons made together with this one, and each benchmark's noise among them."""

    judged: int
    noise_before: Mapping[str, Noise] = field(default_factory=dict)
    noise_after: Mapping[str, Noise] = field(default_factory=dict)


def _with_many_processes(side: Summary) -> Summary:
    count = max(_MANY_PROCESSES, side.whole.count)
    whole, core = (
        dataclasses.replace(levels, count=count, degrees_of_freedom=count - 1)
        for levels in (side.whole, side.core)
    )
    stalls = dataclasses.replace(
        side.stalls, variance=side.stalls.variance * side.whole.count / count
    )
    return dataclasses.replace(side, whole=whole, core=core, stalls=stalls)


def _what_was_seen(before: Summary, after: Summary, judged: int) -> Iterator[str]:
    if stall_change(before, after, judged)[0] > 0.02:
        typical, stalls = math.expm1(after.typical - before.typical), after.stalls
        change = f"changed by {typical:+.0%}" if abs(typical) >= 0.02 else "is unchanged"
        yield (
            f"the typical step {change}, and {stalls.share:.0%} of the samples take "
            f"{stalls.factor:.2g} times as long"
        )
    if slow := after.slow_outliers:
        ending = ", and it did not recur" * (not slow[1:] and not after.has_unexplained_outlier)
        yield (
            f"{len(slow)} of {after.whole.count} processes took {math.exp(min(slow)):.3g} times as "
            f"long as the rest{' or more' * bool(slow[1:])}{ending}"
        )
    if len(before.outliers) == 1:
        yield "one of the baseline's processes lay far from the rest, and was set aside"


def _judge_samples(
    after: Benchmark, metric: str, sides: tuple[Summary, Summary], bounds: Bounds, judged: int
) -> Judgement:
    # A first call's looser tolerance is its allowance for drift.
    compared = functools.partial(
        between_runs, judged=judged, drifts=metric == STEP, shares_host=after.bound != "device"
    )
    interval = compared(*sides)
    judgement = judgement_of(after.key, metric, interval, bounds)
    notes = (
        list(_what_was_seen(*sides, judged))
        if metric == STEP or judgement.outcome == "inconclusive"
        else []
    )
    if min(side.whole.count for side in sides) < FEWEST_PROCESSES:
        judgement = replace(judgement, outcome="inconclusive")
        notes.append(f"to settle it: more runs, with at least {FEWEST_PROCESSES} processes a side")
    elif judgement.outcome == "inconclusive":
        passes = tolerance_that_passes(after.id if metric == STEP else metric, interval)
        if sides[1].slow_outliers:
            notes.append("to settle it: more processes, which show how often that happens")
        elif (
            outcome_of(compared(sides[0], _with_many_processes(sides[1])), bounds) != "inconclusive"
        ):
            notes.append(f"to settle it: more processes; {passes}")
        else:
            noise = sides[0].usual.between
            why = (
                f"the baseline's processes differ by {noise:.0%}"
                if noise > 0.03
                else "it lies near the tolerance"
            )
            notes.append(f"more processes may fail to settle it, as {why}; {passes}")
    return replace(judgement, notes=tuple(notes))


def _which_side_slowed(before: Benchmark, after: Benchmark, step: Judgement) -> Side:
    """The host, if it now sets the pace and its queueing grew by most of the time that was lost."""
    was, now, ratio = queueing_share(before.queueing), queueing_share(after.queueing), step.ratio
    if after.bound != "host" or was is None or now is None or ratio is None:
        return after.bound
    return "host" if now * ratio - was >= (ratio - 1) / 2 else "device"


def _bound(before: Benchmark, after: Benchmark) -> Side:
    """Work that filled the card on either side is held to the card's tolerance."""
    return "host" if after.is_host_bound and before.bound != "device" else "device"


def _explained(step: Judgement, before: Benchmark, after: Benchmark) -> Judgement:
    ratio, step = step.ratio or 1, replace(step, bound=_bound(before, after))
    if step.outcome in ("slower", "inconclusive") and ratio > 1:
        step = replace(
            step, notes=(*explanations(before.conditions, after.conditions), *step.notes)
        )
    if step.outcome == "faster" and ratio < _UNBELIEVABLE:
        doubt = f"{1 / ratio:.1f} times as fast is hard to believe: see that both do the same work"
        return replace(step, unbelievable=True, notes=(*step.notes, doubt))
    return replace(
        step, slowed=_which_side_slowed(before, after, step) if step.outcome == "slower" else ""
    )


def _judge_step(
    before: Benchmark, after: Benchmark, tolerances: Tolerances, family: ComparisonFamily
) -> Judgement:
    earlier, later = Summary.of(before.samples), Summary.of(after.samples)
    if after.id in family.noise_before and after.id in family.noise_after:
        earlier = family.noise_before[after.id].applied_to(earlier)
        later = family.noise_after[after.id].applied_to(later)
    bounds = tolerances.bounds(after.id, host_bound=_bound(before, after) == "host")
    return _explained(
        _judge_samples(after, STEP, (earlier, later), bounds, family.judged), before, after
    )


def _first_calls(seconds: Sequence[float]) -> Summary:
    """The first process of a run fills the disk's and the driver's caches for the others."""
    summary = Summary.of([[value] for value in seconds])
    is_cold = (
        summary.slow_outliers and seconds[0] == max(seconds) and len(seconds) > FEWEST_PROCESSES
    )
    return Summary.of([[value] for value in seconds[1:]]) if is_cold else summary


def _judge_first_calls(
    before: Benchmark, after: Benchmark, bounds: Bounds, judged: int
) -> Judgement:
    """A plain run compiles for XLA only once. That one call proves nothing, but can raise doubt."""
    sides = _first_calls(before.first_call_s), _first_calls(after.first_call_s)
    judgement = _judge_samples(after, FIRST_CALL, sides, bounds, judged)
    compiled_once = any(len(b.first_call_s) == 1 < len(b.samples) for b in (before, after))
    if compiled_once and (judgement.ratio or 1) <= 1 + judgement.allowed_percent / 100:
        note = "a plain run times this call only once; to judge it, use --record-baseline"
        return replace(judgement, outcome="not judged", notes=(note,))
    return judgement


def _judge_one(
    before: Benchmark, after: Benchmark, tolerances: Tolerances, family: ComparisonFamily
) -> Iterator[Judgement]:
    if before.workload != after.workload:
        why = f"the workload changed from {before.workload} to {after.workload}"
        yield not_comparable(after.key, STEP, why)
        return
    yield _judge_step(before, after, tolerances, family)
    for metric, was, now in (
        (FIRST_CALL, before.first_call_s, after.first_call_s),
        (MEMORY, before.peak_memory_mib, after.peak_memory_mib),
    ):
        bounds = tolerances.bounds(after.id, metric)
        if was and now and metric == MEMORY:
            yield judge_memory(after.key, was, now, bounds)
        elif was and now:
            yield _judge_first_calls(before, after, bounds, family.judged)
        elif was:
            yield not_comparable(after.key, metric, "the later run did not measure it")


def judge(
    baseline: Sequence[Benchmark],
    run: Sequence[Benchmark],
    tolerances: Tolerances,
    family: ComparisonFamily | None = None,
) -> list[Judgement]:
    """Every benchmark of either side gets a judgement, so none can slip through unjudged."""
    earlier = {benchmark.key: benchmark for benchmark in baseline}
    family = family or ComparisonFamily(judged=max(len(baseline), len(run)))
    judgements: list[Judgement] = []
    for benchmark in run:
        if benchmark.key in earlier:
            judgements += _judge_one(earlier.pop(benchmark.key), benchmark, tolerances, family)
        else:
            judgements.append(not_comparable(benchmark.key, STEP, "the baseline does not have it"))
    return judgements + [
        not_comparable(key, STEP, "the later run does not have it") for key in earlier
    ]


def too_noisy_for_a_baseline(
    benchmarks: Sequence[Benchmark], tolerances: Tolerances, room: float = 0
) -> list[Judgement]:
    """Those that would not pass against themselves, with this share of the bound to spare."""
    return [
        j
        for j in judge(benchmarks, benchmarks, tolerances)
        if j.outcome == "inconclusive"
        or (j.metric == STEP and (j.high or 1) - 1 > (1 - room) * j.allowed_percent / 100)
    ]


def device_bound_only(
    judgements: Iterable[Judgement], baseline: Sequence[Benchmark], run: Sequence[Benchmark]
) -> Iterator[Judgement]:
    """For a run on another CPU than the baseline's. What the host decides is only shown."""
    was, now = ({benchmark.key: benchmark.bound for benchmark in side} for side in (baseline, run))
    for judgement in judgements:
        key, is_step = (judgement.id, judgement.gpu), judgement.metric == STEP
        if (
            judgement.ratio is None
            or judgement.metric == MEMORY
            or (is_step and now[key] == "device")
        ):
            yield judgement
        elif is_step and was[key] == "device" and verdict_of([judgement]) != "passed":
            note = "it was device-bound and is now host-bound; record a baseline on this CPU"
            yield replace(judgement, outcome="inconclusive", slowed="", notes=(note,))
        else:
            yield replace(judgement, outcome="not judged", slowed="", unbelievable=False, notes=())


def judge_pairs(
    first: Benchmark, second: Benchmark, tolerances: Tolerances, judged: int
) -> Judgement:
    """For `ab`, where the two sides' samples were taken in turn."""
    bounds = tolerances.bounds(second.id, host_bound=_bound(first, second) == "host")
    interval = between_pairs(first.samples, second.samples, judged)
    judgement = judgement_of(second.key, STEP, interval, bounds)
    if judgement.outcome == "inconclusive" or len(first.samples) < FEWEST_PROCESSES:
        advice = (
            f"to settle it: a larger --time-budget; {tolerance_that_passes(second.id, interval)}"
        )
        judgement = replace(judgement, outcome="inconclusive", notes=(advice,))
    return _explained(judgement, first, second)
