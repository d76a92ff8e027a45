"""Statistics over many machines of like hardware. docs/fleet.md gives the reasons."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfverify.stats.summary import Levels, Summary, robust_spread

FEWEST_IN_A_GROUP = 3

_OUTLIER_RISK = 0.05
# Five processes give a spread this far above the true one about once in thirty million.
_SAME_NOISE = 3.2


def outlier_limit(
    levels: Sequence[float], errors: Sequence[float], tolerance_percent: float, judged: int
) -> tuple[float, float]:
    """A group's typical log step time, and how far above it a member stands out.

    The median and its absolute deviation are not moved by the slow members themselves. In a small
    group the deviation can be near zero by chance, so the members' own errors are its floor.
    """
    spread = max(robust_spread(levels), statistics.median(errors))
    deviations = statistics.NormalDist().inv_cdf(1 - _OUTLIER_RISK / max(judged, 1))
    return statistics.median(levels), math.log1p(tolerance_percent / 100) + deviations * spread


@dataclass(frozen=True)
class Noise:
    """One benchmark's noise on like machines, known far better than five processes can tell."""

    between: float
    within: float
    degrees_of_freedom: int
    stall_variance: float

    @classmethod
    def of(cls, summaries: Sequence[Summary]) -> "Noise":
        sides = [summary.core for summary in summaries]
        typical = statistics.median([side.between for side in sides])
        alike = [side for side in sides if side.between <= _SAME_NOISE * typical]
        between = math.sqrt(statistics.fmean(side.between**2 for side in alike))
        return cls(
            between,
            statistics.median([side.within for side in sides]),
            sum(side.degrees_of_freedom for side in alike),
            statistics.median([summary.stalls.variance for summary in summaries]),
        )

    def applied_to(self, side: Summary) -> Summary:
        whole = side.whole if side.outliers else self._instead_of(side.whole)
        # Among hundreds of hosts, some have a like stall in each process by chance.
        stalls = replace(
            side.stalls, least_variance=max(side.stalls.least_variance, self.stall_variance)
        )
        return replace(side, whole=whole, core=self._instead_of(side.core), stalls=stalls)

    def _instead_of(self, side: Levels) -> Levels:
        """A machine that is noisier than its kind keeps its own figures."""
        if side.between > _SAME_NOISE * self.between or side.within > _SAME_NOISE * max(
            self.within, self.between
        ):
            return side
        return replace(
            side,
            between=self.between,
            within=self.within,
            degrees_of_freedom=self.degrees_of_freedom,
        )
