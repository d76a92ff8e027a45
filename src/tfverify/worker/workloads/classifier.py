"""What image classifiers share as workloads: batches on the device, and logits to match."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from tfverify.worker import placement

_MOST_BATCHES = 4
# Timing keeps TensorFlow's defaults. TF32 rounds each factor to 2^-11, which some fifty layers
# can grow to about 3e-3 of the largest logit. Two different photos differ by far more.
_TOLERANCE = 2e-2


class Classifying:
    def __init__(self, network: Callable[[Any], Any], images: Any, expected: Any, batch: int):
        self._rows = [(np.arange(batch) + start) % len(images) for start in range(_MOST_BATCHES)]
        self._batches = [placement.put(images[rows]) for rows in self._rows]
        self._expected = expected
        self._predict = placement.compiled(network)

    def step(self, index: int) -> Any:
        return self._predict(self._batches[index % _MOST_BATCHES])

    def check(self, index: int, output: Any) -> None:
        expected = self._expected[self._rows[index % _MOST_BATCHES]]
        error = np.abs(output - expected).max() / np.abs(expected).max()
        if not error <= _TOLERANCE:
            raise placement.WrongResult(
                f"the logits are off by {error:.2g} of the largest; allowed: {_TOLERANCE:g}"
            )
