"""A run's baseline, and the policy by which its comparison counts."""

import functools
from collections.abc import Sequence

from msgspec.structs import replace

from tfverify.judging import baselines
from tfverify.judging.baselines import Baseline
from tfverify.judging.comparison import too_noisy_for_a_baseline
from tfverify.judging.verdict import enforces
from tfverify.report.format import Comparison, Report, Verdict, new_report
from tfverify.report.samples import Benchmark
from tfverify.run.inspection import Inspection
from tfverify.run.settings import Settings

# A recording goes on until it would pass against itself with this share of each bound to spare.
ROOM_IN_A_BASELINE = 0.4


def draft(
    settings: Settings,
    inspection: Inspection,
    benchmarks: Sequence[Benchmark] = (),
    left_out: Sequence[str] = (),
) -> Report:
    """A report with the facts and figures, and as yet no checks."""
    return new_report(
        inspection.wants_gpu,
        machine=inspection.machine,
        benchmarks=tuple(benchmarks),
        level=settings.level,
        left_out=tuple(left_out),
        gpus_left_out=inspection.gpus_left_out,
        profile=settings.profile,
        policy=settings.policy,
        settings=settings.in_force,
    )


class Gate:
    def __init__(self, settings: Settings, inspection: Inspection, at_once: int) -> None:
        self._settings = settings
        self._inspection = inspection
        self._at_once = at_once
        self._draft = functools.partial(draft, settings, inspection)

    @functools.cached_property
    def _baseline(self) -> Baseline | None:
        return baselines.for_hardware(
            self._settings.baselines, self._draft(), self._settings.policy.match
        )

    @functools.cached_property
    def timed_at_once(self) -> int:
        """As many GPUs as in the baseline, whatever -n says, unless a new one is being recorded."""
        held_to = self._baseline if self.enforces("slower") else None
        wanted = (held_to and held_to.report.timed_at_once) or self._at_once
        return min(wanted, len(self._inspection.targets))

    def enforces(self, speed: Verdict) -> bool:
        return enforces(self._settings.policy, speed)

    def earlier_benchmarks(self) -> list[Benchmark]:
        """The baseline's, numbered as this run's GPUs are."""
        return baselines.renumbered(self._baseline.report, self._draft()) if self._baseline else []

    def compare(
        self, benchmarks: Sequence[Benchmark], left_out: Sequence[str] = ()
    ) -> Comparison | None:
        settings, baseline, gated = self._settings, self._baseline, self._settings.policy.gated
        if baseline is None and gated:
            baseline = settings.baselines[-1]  # which the comparison refuses, naming both
        if baseline is None or not benchmarks:
            return None
        return baselines.compare(
            baseline,
            replace(self._draft(benchmarks, left_out), timed_at_once=self.timed_at_once),
            settings.tolerances,
            gated=gated,
            match=settings.policy.match,
        )

    def needs_more_samples(self, benchmarks: Sequence[Benchmark]) -> bool:
        if self._settings.policy.recording and not self._settings.policy.gated:
            tolerances = self._settings.tolerances
            return bool(too_noisy_for_a_baseline(benchmarks, tolerances, ROOM_IN_A_BASELINE))
        comparison = self.compare(benchmarks)
        outcomes = (
            {judgement.outcome for judgement in comparison.judgements} if comparison else set()
        )
        return self.enforces("slower") and "inconclusive" in outcomes and "slower" not in outcomes
