"""Keeps a device busy with one product, and watches it meanwhile."""

import time
from collections import Counter
from dataclasses import dataclass

from tfverify.benchmarks.monitor import Monitor, Reading
from tfverify.machine.facts import Gpu
from tfverify.progress import ProgressCallback
from tfverify.worker.api import health
from tfverify.worker.process import Worker

_FEWEST_ROUNDS, _LONGEST_ROUND_S, _PROGRESS_EVERY_S = 12, 10.0, 60.0


@dataclass(frozen=True)
class Load:
    # Seconds since the start, and TFLOP/s.
    rates: list[tuple[float, float]]
    readings: list[Reading]

    def known(self, name: str) -> list[int]:
        return [reading[name] for reading in self.readings if reading[name] is not None]

    @property
    def throttles(self) -> list[str] | None:
        """Those that most readings show: a card also reports a slowdown while its clock changes."""
        told = [
            reading["throttles"] for reading in self.readings if reading["throttles"] is not None
        ]
        counts = Counter(name for names in told for name in names)
        return [name for name in counts if 2 * counts[name] > len(told)] if told else None


def put_under_load(
    worker: Worker,
    monitor: Monitor,
    gpu: Gpu | None,
    seconds: float,
    progress: ProgressCallback,
) -> Load:
    """Raises if one value of the product changes."""
    # On the smallest cards, the larger product would come near a display's watchdog.
    size = 1024 if gpu is None or (gpu.multiprocessors or 8) < 8 else 4096
    round_s = min(seconds / _FEWEST_ROUNDS, _LONGEST_ROUND_S)
    worker.run(health.repeat_product, size, round_s)
    monitor.take()
    load, start, told = Load([], []), time.monotonic(), 0.0
    while (elapsed := time.monotonic() - start) < seconds or len(load.rates) < _FEWEST_ROUNDS:
        if elapsed - told > _PROGRESS_EVERY_S:
            progress(
                f"soaking {worker.target}: {elapsed:.0f} of {seconds:.0f} s", elapsed / seconds
            )
            told = elapsed
        load.rates.append((round(elapsed, 2), worker.run(health.repeat_product, size, round_s)))
        load.readings.extend(monitor.take(own=(worker.pid,)))
    return load
