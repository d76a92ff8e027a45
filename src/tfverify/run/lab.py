"""All that the checks of one run share: the facts, the findings, the workers and the timings."""

from collections.abc import Callable

from tfverify.child.process import Children
from tfverify.diagnosis.diagnose import diagnose
from tfverify.diagnosis.findings import Finding
from tfverify.gate.samples import Benchmark
from tfverify.machine.facts import Machine
from tfverify.machine.gather import read_files, wants_gpu
from tfverify.report import baselines
from tfverify.report.format import FORMAT, Comparison, Report, stamp
from tfverify.run.catalog import Spec
from tfverify.run.settings import Settings
from tfverify.run.survey import Survey
from tfverify.run.timing import Timing, time_in_fresh_processes
from tfverify.run.watcher import Watcher
from tfverify.run.worker import Target, Worker


class Lab:
    def __init__(self, settings: Settings, progress: Callable[[str], None]) -> None:
        self.settings = settings
        self.children = Children()
        self.machine = read_files(self.children, settings.python)
        self.wants_gpu = wants_gpu(settings.device, self.machine)
        self.findings: list[Finding] = []
        # The benchmarks that the selected checks ask for, on each device.
        self.plan: dict[Target, list[Spec]] = {}
        self._progress = progress
        self._survey: Survey | None = None
        self._known = False
        self._worker: Worker | None = None
        self._timings: dict[Target, list[Timing]] = {}

    @property
    def device(self) -> str:
        return "gpu" if self.wants_gpu else "cpu"

    def adopt(self, machine: Machine) -> None:
        """Take the whole facts, from the survey or from the process that made it."""
        self.machine, self._known = machine, True
        self.findings = diagnose(machine, self.settings.profile, self.wants_gpu)

    def _begin_survey(self) -> Survey:
        if self._survey is None:
            settings = self.settings
            self._survey = Survey(
                self.children,
                self.machine,
                wants_gpu=self.wants_gpu,
                profile=settings.profile,
                deadline_s=settings.deadline_s,
            )
            self.machine = self._survey.machine
        return self._survey

    def complete_survey(self) -> None:
        if not self._known:
            self._progress(f"checking TensorFlow in {self.settings.python}")
            self.adopt(self._begin_survey().complete())

    def targets(self) -> list[Target]:
        """Without a GPU there is still one target, whose checks are reported as blocked."""
        if not self._known:
            self._begin_survey()
        if not self.wants_gpu:
            return [Target(None)]
        count = max(len(self.machine.gpus), 1)
        return [Target(index, count) for index in range(count)]

    def worker(self, target: Target) -> Worker:
        """The worker for checks of values. Only one is alive at a time."""
        if self._worker is None or self._worker.target != target:
            imported = self._survey.hand_over(target) if self._survey else None
            self.release_devices()
            settings = self.settings
            self._worker = Worker(
                self.children,
                settings.python,
                target,
                settings.deadline_s,
                exact=True,
                imported=imported,
            )
        return self._worker

    def release_devices(self) -> None:
        if self._worker:
            self._worker.close()
        if self._survey:
            self._survey.hand_over(None)
        self._worker = None

    def timing(self, target: Target, spec: Spec) -> Timing:
        """The first call for a device times all of its benchmarks."""
        if target not in self._timings:
            self.release_devices()
            self._time(target)
        return next(timing for timing in self._timings[target] if timing.spec.id == spec.id)

    def _time(self, target: Target) -> None:
        settings = self.settings
        timings = [Timing(spec, target.gpu) for spec in self.plan[target]]

        def still_open() -> bool:
            comparison = self._compare([timing.benchmark() for timing in timings])
            outcomes = {each.outcome for each in comparison.judgements} if comparison else set()
            deciding = settings.gated or not settings.record
            return deciding and "inconclusive" in outcomes and "slower" not in outcomes

        def fresh_worker() -> Worker:
            return Worker(self.children, settings.python, target, settings.deadline_s, exact=False)

        watcher = Watcher(
            self.children, None if target.gpu is None else self.machine.gpus[target.gpu]
        )
        try:
            time_in_fresh_processes(
                timings, fresh_worker, watcher, still_open, settings.budget_s, self._progress
            )
        finally:
            watcher.close()
        self._timings[target] = timings

    def benchmarks(self) -> list[Benchmark]:
        timings = (timing for each in self._timings.values() for timing in each)
        return [timing.benchmark() for timing in timings if timing.error is None]

    def draft(self, benchmarks: list[Benchmark], left_out: tuple[str, ...] = ()) -> Report:
        """A report with the facts and figures, and as yet no checks."""
        return Report(
            format=FORMAT,
            verdict="failed",
            device="gpu" if self.wants_gpu else "cpu",
            checks=(),
            findings=(),
            benchmarks=tuple(benchmarks),
            level=self.settings.level,
            left_out=left_out,
            profile=self.settings.profile,
            machine=self.machine,
            **stamp(),
        )

    def _compare(
        self, benchmarks: list[Benchmark], left_out: tuple[str, ...] = ()
    ) -> Comparison | None:
        settings = self.settings
        baseline = baselines.for_hardware(settings.baselines, self.device, self.machine)
        if baseline is None and settings.gated:
            baseline = settings.baselines[-1]  # which the comparison refuses, naming both
        if baseline is None or not (benchmarks or settings.gated):
            return None
        return baselines.compare(
            baseline, self.draft(benchmarks, left_out), settings.tolerances, gated=settings.gated
        )

    def comparison(self, left_out: tuple[str, ...] = ()) -> Comparison | None:
        return self._compare(self.benchmarks(), left_out)

    def fails_the_run(self, verdict: str) -> bool:
        """A gate needs proof of speed. Any other run fails only on a proven slowdown."""
        if self.settings.gated:
            return verdict != "passed"
        return verdict == "slower" and not self.settings.record
