"""How much worse each figure may get, in percent."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tfverify.errors import UsageError
from tfverify.report.format import (
    ARITHMETIC,
    BANDWIDTH,
    CARD_METRICS,
    FIRST_CALL,
    LINK,
    MEMORY,
    STEP,
)

# The benchmarks that measure the link again, and so share its tolerance.
OVER_THE_LINK = ("copy-host-to-device", "copy-device-to-host")

# A first call holds tracing and autotuning, and is one figure a process. Peak memory moves with
# the algorithms that cuDNN picks. A link's speed moves with the socket that its buffer is on.
_DEFAULTS = {
    STEP: 5.0,
    FIRST_CALL: 100.0,
    MEMORY: 25.0,
    ARITHMETIC: 5.0,
    BANDWIDTH: 5.0,
    LINK: 35.0,
}
# A host is too noisy to rule out 5% in minutes.
_HOST_BOUND_PASS, _HOST_BOUND_ESTIMATE = 20.0, 10.0


class Bounds(NamedTuple):
    """A slowdown that is shown to exceed `alarm` fails.

    A pass must rule out `passing`, and its estimate may not exceed `estimate`.
    """

    alarm: float
    passing: float
    estimate: float


@dataclass(frozen=True)
class Tolerances:
    given: dict[str, float] = field(default_factory=dict)

    def percent(self, benchmark: str, metric: str = STEP) -> float:
        if metric == STEP and benchmark in OVER_THE_LINK and benchmark not in self.given:
            metric = LINK
        general = self.given.get(benchmark, self.given.get(STEP))
        if metric in (STEP, ARITHMETIC, BANDWIDTH) and general is not None:
            return general if metric == STEP else self.given.get(metric, general)
        return self.given.get(metric, max(_DEFAULTS[metric], general or 0))

    def bounds(self, benchmark: str, metric: str = STEP, *, host_bound: bool = False) -> Bounds:
        percent = self.percent(benchmark, metric)
        by_default = metric == STEP and self.given.keys().isdisjoint((benchmark, STEP))
        if host_bound and by_default:
            return Bounds(percent, _HOST_BOUND_PASS, _HOST_BOUND_ESTIMATE)
        return Bounds(percent, percent, percent)


def parse_tolerances(values: Iterable[str], benchmarks: Collection[str]) -> Tolerances:
    """Each value is PERCENT or NAME=PERCENT."""
    given = {}
    for value in values:
        name, _, number = value.rpartition("=")
        try:
            percent = float(number.strip().removesuffix("%"))
        except ValueError:
            percent = math.nan
        if not 0 <= percent <= 1e6:
            raise UsageError(f"--tolerance {value}: must be a percentage of 0 or more, such as 5")
        names = [FIRST_CALL, MEMORY, *CARD_METRICS, *sorted(benchmarks)]
        if name and name not in names:
            raise UsageError(f"--tolerance {value}: {name!r} is none of {', '.join(names)}")
        given[name or STEP] = percent
    return Tolerances(given)
