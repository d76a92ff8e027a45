"""A card's own arithmetic, bandwidth and link against the baseline's."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tfverify.judging.outcomes import (
    explanations,
    judgement_of,
    not_comparable,
    tolerance_that_passes,
)
from tfverify.judging.tolerances import Tolerances
from tfverify.machine.speeds import CardSpeed, Rate
from tfverify.report.format import ARITHMETIC, CARD, CARD_METRICS, Judgement
from tfverify.stats.interval import Interval

# A card boosts less when it is warm, so one run's figure may be this much too low.
_WARMTH = 0.03


def _judge_rate(gpu: int, metric: str, was: Rate, now: Rate, tolerances: Tolerances) -> Judgement:
    if not was.measured:
        return Judgement(id=CARD, gpu=gpu, metric=metric, outcome="new")
    if not now.measured:
        return not_comparable((CARD, gpu), metric, "the later run did not measure it")
    ratio = was.measured / now.measured
    interval = Interval(ratio, ratio / (1 + _WARMTH / now.runs), ratio)
    judgement = judgement_of((CARD, gpu), metric, interval, tolerances.bounds(CARD, metric))
    if judgement.outcome not in ("slower", "inconclusive"):
        return judgement
    unit = "TFLOP/s" if metric == ARITHMETIC else "GB/s"
    notes = [f"{now.measured:.4g} {unit}, against {was.measured:.4g}"]
    notes += explanations(was.conditions, now.conditions)
    if judgement.outcome == "inconclusive":
        notes.append(f"to settle it: more runs; {tolerance_that_passes(metric, interval)}")
    return replace(judgement, notes=tuple(notes))


def judge_cards(
    before: Iterable[CardSpeed], after: Iterable[CardSpeed], tolerances: Tolerances
) -> Iterator[Judgement]:
    """As for a step, a ratio above 1 is slower."""
    earlier, later = ({speed.gpu: speed for speed in side} for side in (before, after))
    for gpu in {**later, **earlier}:
        for metric in CARD_METRICS:
            was, now = (getattr(side.get(gpu, CardSpeed(gpu)), metric) for side in (earlier, later))
            if was.measured or now.measured:
                yield _judge_rate(gpu, metric, was, now, tolerances)
