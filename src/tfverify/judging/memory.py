"""A benchmark's peak memory against the baseline's."""

from collections.abc import Sequence

from msgspec.structs import replace

from tfverify.judging.outcomes import Key, judgement_of, tolerance_that_passes
from tfverify.judging.tolerances import Bounds
from tfverify.report.format import MEMORY, Judgement
from tfverify.stats.interval import Interval
from tfverify.stats.summary import ENOUGH_FOR_A_ONE_OFF, FEWEST_PROCESSES

# In each process the autotuner may add a workspace as large as all the rest.
_WITH_A_WORKSPACE = 2
_NEARLY_ALL = 0.8


def _most(was: Sequence[float], limit: float) -> float:
    """A single outlier of the baseline's must not make room for a later leak."""
    *rest, largest = sorted(was)
    return rest[-1] if rest[1:] and largest > rest[-1] * limit * _WITH_A_WORKSPACE else largest


def judge_memory(key: Key, was: Sequence[float], now: Sequence[float], bounds: Bounds) -> Judgement:
    """Each side's least is compared, and so is each later process with the baseline's most.

    All the later processes may by chance have taken a large workspace. Growth of the least
    therefore counts as proven only if the most has grown too.
    """
    limit = 1 + bounds.alarm / 100
    most, least = _most(was, limit), min(now) / min(was)
    interval = Interval(least, min(least, max(now) / most), least)
    large = sorted(mib / most for mib in now if mib > most * limit)
    if most > 1.02 * min(was) and len(large) < _NEARLY_ALL * len(now):  # the autotuner is at work
        large = [ratio for ratio in large if ratio > limit * _WITH_A_WORKSPACE]
    notes = []
    if large and least <= limit:
        notes.append(
            f"{len(large)} of {len(now)} processes took {large[0]:.2g} times the memory or more"
        )
        if large[1:]:
            proven = large[1] if large[1] > limit * _WITH_A_WORKSPACE else interval.low
            interval = Interval(large[len(large) // 2], proven, large[-1])
        elif len(now) < ENOUGH_FOR_A_ONE_OFF:
            interval = Interval(least, interval.low, large[0])
        else:
            notes[0] += ", and it did not recur"
    judgement = judgement_of(key, MEMORY, interval, bounds)
    if judgement.outcome == "slower" and min(len(was), len(now)) < FEWEST_PROCESSES:
        judgement = replace(judgement, outcome="inconclusive")
    if judgement.outcome == "inconclusive":
        passes = f"; {tolerance_that_passes(MEMORY, interval)}" * (len(large) != 1)
        notes.append(f"to settle it: more processes{passes}")
    return replace(judgement, notes=tuple(notes))
