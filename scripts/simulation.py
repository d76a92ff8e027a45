"""Made-up samples and reports, for the measuring scripts and the tests."""

import random
from collections.abc import Sequence
from typing import Any

from tfverify.report.samples import Benchmark

Samples = Sequence[Sequence[float]]


def quiet_samples(rng: random.Random, factor: float = 1.0, processes: int = 5) -> Samples:
    """1% noise between and within processes. One sample in fifty is 1.2 to 3 times slower."""

    def sample(level: float) -> float:
        outlier = rng.uniform(1.2, 3) if rng.random() < 0.02 else 1
        return float(f"{level * rng.gauss(1, 0.01) * outlier:.6g}")

    levels = (0.01 * factor * rng.gauss(1, 0.01) for _ in range(processes))
    return [[sample(level) for _ in range(20)] for level in levels]


def noisy_samples(
    rng: random.Random,
    noise: float,
    factor: float = 1.0,
    processes: int = 5,
    within: float | None = None,
) -> Samples:
    """This much noise between processes, and as much within them unless `within` is given."""
    levels = (0.01 * factor * rng.gauss(1, noise) for _ in range(processes))
    return [[level * rng.gauss(1, within or noise) for _ in range(20)] for level in levels]


def benchmark(samples: Samples, id: str = "mnist-train-step", **fields: Any) -> Benchmark:
    defaults = {"workload_version": 1, "batch": 64, "precision": "float32", "gpu": 0}
    return Benchmark(id=id, samples=tuple(map(tuple, samples)), **{**defaults, **fields})
