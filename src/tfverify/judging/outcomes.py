"""From an interval to an outcome, and from outcomes to a verdict on speed."""

import math
from collections.abc import Iterable, Iterator, Sequence

from tfverify.judging.tolerances import Bounds
from tfverify.machine.speeds import Conditions
from tfverify.report.format import UNJUDGED, Judgement, Outcome, Verdict
from tfverify.stats.interval import Interval

Key = tuple[str, int | None]


def verdict_of(judgements: Iterable[Judgement]) -> Verdict:
    """Having compared nothing is no pass."""
    outcomes = {judgement.outcome for judgement in judgements} - UNJUDGED
    if "slower" in outcomes:
        return "slower"
    return "passed" if outcomes and outcomes <= {"within tolerance", "faster"} else "inconclusive"


def wants_more_samples(judgements: Sequence[Judgement]) -> bool:
    """True while the verdict is open, or a pass rests on an estimate above the tolerance."""
    outcomes = {judgement.outcome for judgement in judgements}
    is_doubtful = any(j.is_above_the_tolerance for j in judgements)
    return "slower" not in outcomes and ("inconclusive" in outcomes or is_doubtful)


def outcome_of(interval: Interval, bounds: Bounds) -> Outcome:
    if interval.low > 1 + bounds.alarm / 100:
        return "slower"
    if interval.high > 1 + bounds.passing / 100 or interval.ratio > 1 + bounds.estimate / 100:
        return "inconclusive"
    return "faster" if interval.high < 1 / (1 + bounds.alarm / 100) else "within tolerance"


def judgement_of(key: Key, metric: str, interval: Interval, bounds: Bounds) -> Judgement:
    return Judgement(
        id=key[0],
        gpu=key[1],
        metric=metric,
        outcome=outcome_of(interval, bounds),
        tolerance_percent=bounds.alarm,
        pass_percent=None if bounds.passing == bounds.alarm else bounds.passing,
        ratio=interval.ratio,
        low=interval.low,
        high=interval.high,
    )


def not_comparable(key: Key, metric: str, why: str) -> Judgement:
    return Judgement(id=key[0], gpu=key[1], metric=metric, outcome="not comparable", notes=(why,))


def tolerance_that_passes(name: str, interval: Interval) -> str:
    percent = math.ceil(100 * (interval.high - 1))
    return f"it passes at a tolerance of {percent}% (--tolerance {name}={percent})"


def explanations(before: Conditions | None, after: Conditions | None) -> list[str]:
    return [
        f"this may explain it: {cause}"
        for cause in _causes(before or Conditions(), after or Conditions())
    ]


def _causes(before: Conditions, after: Conditions) -> Iterator[str]:
    for clock, was, now in (
        ("GPU's", before.clock_mhz, after.clock_mhz),
        ("memory", before.memory_clock_mhz, after.memory_clock_mhz),
    ):
        if was and now and now < 0.97 * was:
            yield f"the {clock} clock was {now} MHz, against {was}"
    if reasons := [r for r in after.throttle_reasons if r not in before.throttle_reasons]:
        heat = f", at up to {after.hottest_celsius} C" if after.hottest_celsius else ""
        yield f"the GPU was throttled ({', '.join(reasons)}){heat}"
    if after.other_users:
        yield f"the GPU was shared with {', '.join(after.other_users)}"
