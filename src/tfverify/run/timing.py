"""Times benchmarks on one device, in fresh processes that each run all of them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tfverify.child.process import ChildError
from tfverify.gate.samples import Benchmark
from tfverify.run.catalog import Spec
from tfverify.run.watcher import Reading, Watcher, conditions
from tfverify.run.worker import Worker

PROCESSES = 5
# In each process: at least the fewest samples, and more while they are cheap.
_FEWEST_SAMPLES, _MOST_SAMPLES, _SAMPLING_S = 5, 30, 1.5


@dataclass
class Timing:
    """One benchmark's figures so far, or the error that ended them."""

    spec: Spec
    gpu: int | None
    samples: list[tuple[float, ...]] = field(default_factory=list)
    first_call_s: list[float] = field(default_factory=list)
    peak_memory_mib: list[float] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    error: ChildError | None = None

    def add(self, worker: Worker, first_call_s: float, samples: Sequence[float]) -> None:
        """Keep a process's figures, once its last output has been found right."""
        peak = worker.run("timing.finish")["peak_memory_mib"]
        self.samples.append(tuple(float(f"{sample:.6g}") for sample in samples))
        self.first_call_s.append(round(first_call_s, 6))
        self.peak_memory_mib += [round(peak, 3)] if peak else []

    def benchmark(self) -> Benchmark:
        return Benchmark(
            id=self.spec.id,
            workload_version=self.spec.version,
            gpu=self.gpu,
            batch=self.spec.batch,
            precision=self.spec.precision,
            unit=self.spec.unit,
            samples=tuple(self.samples),
            first_call_s=tuple(self.first_call_s),
            peak_memory_mib=tuple(self.peak_memory_mib),
            conditions=conditions(self.readings),
        )


def _time_once(worker: Worker, watcher: Watcher, timing: Timing) -> None:
    first_call_s = worker.run("timing.start", **timing.spec.arguments())
    watcher.take()
    samples: list[float] = []
    end = time.monotonic() + _SAMPLING_S
    while len(samples) < (_MOST_SAMPLES if time.monotonic() < end else _FEWEST_SAMPLES):
        samples.append(worker.run("timing.sample"))
    timing.readings += watcher.take(own=(worker.pid,))
    timing.add(worker, first_call_s, samples)


def time_in_fresh_processes(
    timings: Sequence[Timing],
    fresh_worker: Callable[[], Worker],
    watcher: Watcher,
    still_open: Callable[[], bool],
    budget_s: float,
    progress: Callable[[str], None],
) -> None:
    """Fills `timings` from PROCESSES processes, then from more while the verdict is open."""

    def one_process(news: str) -> None:
        with fresh_worker() as worker:
            progress(f"timing on {worker.target}: {news}")
            for timing in timings:
                try:
                    if timing.error is None:
                        _time_once(worker, watcher, timing)
                except ChildError as error:
                    timing.error = error

    for number in range(1, PROCESSES + 1):
        if any(timing.error is None for timing in timings):
            one_process(f"process {number} of {PROCESSES}")
    end = time.monotonic() + budget_s
    while (
        (left := end - time.monotonic()) > 0 and not any(t.error for t in timings) and still_open()
    ):
        one_process(f"one more process, as the verdict is open ({left:.0f} s of the budget left)")
