"""A benchmark's peak memory against the baseline's."""

from collections.abc import Sequence
from statistics import median

from msgspec.structs import replace

from tfverify.judging.outcomes import Key, judgement_of, tolerance_that_passes
from tfverify.judging.tolerances import Bounds
from tfverify.report.format import MEMORY, Judgement
from tfverify.stats.interval import ENOUGH_FOR_A_ONE_OFF, Interval
from tfverify.stats.summary import FEWEST_PROCESSES

# In each process the autotuner may add a workspace as large as all the rest.
_WITH_A_WORKSPACE = 2


def _most(peaks: Sequence[float], ceiling: float) -> float:
    """The largest peak, unless it alone lies above the ceiling."""
    *rest, largest = sorted(peaks)
    return rest[-1] if rest and largest > ceiling >= rest[-1] else largest


def judge_memory(key: Key, was: Sequence[float], now: Sequence[float], bounds: Bounds) -> Judgement:
    """Peaks are not noise around a mean: each is what the work needs, plus a chosen workspace.

    So the smallest peaks give the ratio. A pass also needs the median process to take no more
    than the baseline's largest, and none to take more than any workspace explains.
    """
    usual = _most(was, _WITH_A_WORKSPACE * min(was) * (1 + bounds.alarm / 100))
    ceiling = max(usual, _WITH_A_WORKSPACE * min(was))
    largest = _most(now, ceiling) if len(now) >= ENOUGH_FOR_A_ONE_OFF else max(now)
    least = min(now) / min(was)
    low = max(min(least, largest / usual), median(now) / ceiling)
    high = max(least, median(now) / usual, largest / ceiling)
    interval = Interval(max(least, low), low, high)
    judgement, notes = judgement_of(key, MEMORY, interval, bounds), []
    limit = 1 + bounds.alarm / 100
    if least <= limit and (large := sorted(mib / usual for mib in now if mib > usual * limit)):
        notes.append(
            f"{len(large)} of {len(now)} processes took {large[0]:.2g} times the memory or more"
        )
    if judgement.outcome == "slower" and min(len(was), len(now)) < FEWEST_PROCESSES:
        judgement = replace(judgement, outcome="inconclusive")
    if judgement.outcome == "inconclusive":
        notes.append(f"to settle it: more processes; {tolerance_that_passes(MEMORY, interval)}")
    return replace(judgement, notes=tuple(notes))
