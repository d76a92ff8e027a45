"""The workers of a run, and who has which device."""

import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from tfverify.benchmarks.limits import measure_card
from tfverify.benchmarks.load import Load, precisions_for, put_under_load
from tfverify.benchmarks.monitor import Monitor
from tfverify.child.process import Children, Variables
from tfverify.diagnosis.topics import COMPUTE_NEEDS, first_error
from tfverify.machine import sharing
from tfverify.machine.host_load import cards_at_once
from tfverify.machine.speeds import CardSpeed
from tfverify.progress import ProgressCallback
from tfverify.run.inspection import Inspection
from tfverify.run.lockstep import LockstepWorker
from tfverify.run.references import References
from tfverify.worker.process import Target, Worker

_T = TypeVar("_T")
# Waiting out the deadline of each of fifty checks would take hours.
MOST_DEATHS_IN_A_ROW = 3


@dataclass(frozen=True)
class Setup:
    """How a check wants its process. If the last check's differs, it gets a new one."""

    # For work that needs much of the card: its name, and the most memory that it has use for.
    large_work: str = ""
    most_mib: int = 0
    variables: Variables | None = None


_USUAL = Setup()


class DevicePool:
    """`asked_at_once` is how many devices may work at the same time, where -n says so."""

    def __init__(
        self,
        children: Children,
        inspection: Inspection,
        progress: ProgressCallback,
        asked_at_once: int | None = None,
    ) -> None:
        self.asked_at_once = asked_at_once
        self._children = children
        self._inspection = inspection
        self._progress = progress
        self.references = References(lambda: self._worker(Target(None), exact=True))
        self._shared: dict[Target, LockstepWorker] = {}
        self._setup = _USUAL
        self._check = ""
        self._together: Sequence[Target] = ()
        self._link_lock = threading.Lock()
        self._first_failures: dict[int | None, str] = {}
        self._planned: dict[str, set[Target]] = defaultdict(set)
        self._speeds: dict[Target, CardSpeed] = {}
        self._jobs: dict[tuple[str, Target], Future[Any]] = {}

    @functools.cached_property
    def at_once(self) -> int:
        return self.asked_at_once or cards_at_once(self._inspection.machine.host.cpu_count)

    def mark_failed(self, gpu: int | None, check: str) -> None:
        self._first_failures.setdefault(gpu, check)

    def failed_check(self, target: Target) -> str | None:
        """The first compute check that the device has failed."""
        return self._first_failures.get(target.gpu)

    def computes(self, target: Target) -> bool:
        inspection = self._inspection
        fault = first_error(inspection.findings, COMPUTE_NEEDS, target.gpu)
        return not (fault or self.failed_check(target) or inspection.is_ignored(target))

    def _worker(self, target: Target, **setup: Any) -> Worker:
        python = self._inspection.machine.environment.python
        return Worker(self._children, python, target, self._inspection.deadline_s, **setup)

    def new_worker(
        self,
        target: Target,
        *,
        exact: bool,
        grows: bool = True,
        limit_mib: int | None = None,
        reuses_import: bool = False,
    ) -> Worker:
        """A process that has the device to itself. The caller closes it."""
        imported = self._inspection.hand_over(target) if reuses_import else None
        self.release()
        return self._worker(
            target, exact=exact, grows=grows, limit_mib=limit_mib, imported=imported
        )

    def idle_worker(self, target: Target, variables: Variables) -> Worker:
        """For timing. It starts its import now, and takes the device at its first call."""
        worker = self._worker(target, exact=False, variables=variables)
        worker.begin_import()
        return worker

    def begin_check(self, check: str, targets: Sequence[Target]) -> None:
        """`targets` are the devices that do this check at once, in the order of their turns."""
        for worker in self._shared.values() if check != self._check else ():
            worker.drop_answers()
        self._check, self._together = check, targets

    def _shared_for(self, target: Target) -> LockstepWorker:
        if target not in self._shared:
            inspection, setup, gpu = self._inspection, self._setup, self._inspection.gpu(target)
            limit_mib = min(setup.most_mib, sharing.most_for_one_check_mib(gpu)) if gpu else None
            self._shared[target] = LockstepWorker(
                self._children,
                inspection.machine.environment.python,
                target,
                inspection.deadline_s,
                exact=True,
                limit_mib=limit_mib or None,
                imported=inspection.hand_over(None if setup.variables else target),
                variables=setup.variables,
            )
        return self._shared[target]

    def _twins_after(self, target: Target) -> list[Target]:
        """Another kind of card may not support what the check asks of this one."""
        together, kind_of = list(self._together), self._inspection.gpu
        later = together[together.index(target) + 1 :] if target in together else []
        capability = (gpu := kind_of(target)) and gpu.capability
        alike = (t for t in later if (twin := kind_of(t)) and twin.capability == capability)
        able = [t for t in alike if self.computes(t) and not self.keeps_dying(t)]
        if gpu and self._setup.large_work:
            return [t for t in able if (twin := kind_of(t)) and twin.name == gpu.name]
        return able

    def keeps_dying(self, target: Target) -> bool:
        worker = self._shared.get(target)
        return worker is not None and worker.deaths_in_a_row >= MOST_DEATHS_IN_A_ROW

    def shared_worker(self, target: Target, setup: Setup = _USUAL) -> Worker:
        """The worker for checks of values. Only those of devices that work together are alive."""
        if setup != self._setup:
            self._close_shared()
            self._setup = setup
        if target not in self._shared:
            for other in set(self._shared) - set(
                self._together if target in self._together else ()
            ):
                self._shared.pop(other).close()
        worker = self._shared_for(target)
        worker.twins = [self._shared_for(twin) for twin in self._twins_after(target)]
        return worker

    def _close_shared(self) -> None:
        while self._shared:
            self._shared.popitem()[1].close()

    def release(self) -> None:
        self._close_shared()
        self.references.release()
        self._inspection.hand_over(None)

    def monitor(self, target: Target) -> Monitor:
        return Monitor(
            self._children, self._inspection.gpu(target), self._inspection.driver_deadline_s
        )

    def plan(self, job: str, target: Target) -> None:
        self._planned[job].add(target)

    def planned(self, job: str) -> list[Target]:
        """The devices on which a selected check wants this job, and that can do it."""
        return [t for t in self._inspection.targets if t in self._planned[job] and self.computes(t)]

    def run_alone(
        self, job: str, target: Target, work: Callable[[Target], _T], at_once: int | None = None
    ) -> _T:
        """Do a job that needs its device to itself, once. Other cards do theirs meanwhile."""
        if (job, target) not in self._jobs:
            self.release()
            at_once = at_once or self.at_once
            others = (other for other in self.planned(job) if (job, other) not in self._jobs)
            ready = dict.fromkeys([*(others if at_once > 1 else ()), target])
            # The MIG slices of a card share its link and its power.
            buses = {t: gpu.pci_id or t if (gpu := self._inspection.gpu(t)) else t for t in ready}
            locks = {bus: threading.Lock() for bus in buses.values()}

            def in_turn(device: Target) -> _T:
                with locks[buses[device]]:
                    return work(device)

            threads = ThreadPoolExecutor(at_once)
            try:
                self._jobs |= {(job, device): threads.submit(in_turn, device) for device in ready}
                for device in ready:
                    self._jobs[job, device].exception()
            finally:
                # After Ctrl-C the threads end when their children are killed.
                threads.shutdown(wait=False, cancel_futures=True)
        result: _T = self._jobs[job, target].result()
        return result

    def forget(self, job: str) -> None:
        """So that it is done again."""
        self._jobs = {key: done for key, done in self._jobs.items() if key[0] != job}

    def load(self, job: str, target: Target, seconds: float) -> Load:
        def work(device: Target) -> Load:
            gpu = self._inspection.gpu(device)
            precisions = precisions_for(gpu, self._inspection.machine.tensorflow_version)
            with self.monitor(device) as monitor, self.new_worker(device, exact=True) as worker:
                return put_under_load(worker, monitor, gpu, seconds, precisions, self._progress)

        return self.run_alone(job, target, work)

    def card_speed(self, target: Target, at_once: int) -> CardSpeed:
        def work(device: Target) -> CardSpeed:
            machine = self._inspection.machine
            gpu = machine.gpus[device.gpu or 0]
            return measure_card(
                self._children, machine, gpu, self._inspection.driver_deadline_s, self._link_lock
            )

        self._speeds[target] = self.run_alone("limits", target, work, at_once)
        return self._speeds[target]

    def card_speeds(self) -> list[CardSpeed]:
        """Those that have been measured."""
        return list(self._speeds.values())
