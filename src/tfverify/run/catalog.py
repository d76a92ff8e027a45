"""The benchmarks: what each one runs, and on which inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tfverify.run import bundled


@dataclass(frozen=True)
class Spec:
    id: str
    # Raise it with any change to the work that a step does: older figures then stop comparing.
    version: int
    workload: str
    batch: int
    inputs: Callable[[], dict[str, Any]]
    unit: str = "images"
    precision: str = "float32"
    full: bool = False

    def arguments(self) -> dict[str, Any]:
        """For the worker's `timing.start`."""
        return {"workload": self.workload, "batch": self.batch, **self.inputs()}


def _digits() -> dict[str, Any]:
    (digits, labels), _ = bundled.digits()
    return {"digits": digits, "labels": labels}


def _photos() -> dict[str, Any]:
    return {"photos": bundled.photos(), "expected": bundled.reference("inception-logits")}


SPECS = (
    Spec("mnist-train-step", 1, "mnist", 64, _digits),
    Spec("inception-v3-batch-1", 1, "inception", 1, _photos),
    Spec("inception-v3-batch-8", 1, "inception", 8, _photos),
)
