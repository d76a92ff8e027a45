"""A finding: one cause, its evidence and its fix."""

from typing import Literal

from tfverify.machine.facts import Record

Severity = Literal["error", "warning", "info"]


class Topic:
    """What a finding is about. Each check answers for a topic, and needs some others."""

    DRIVER = "driver"
    NVML = "nvml"
    EXPECTED_GPU = "expected-gpu"
    EXPECTED_SOFTWARE = "expected-software"
    FIT = "fit"
    COPY = "copy"
    KERNEL = "kernel"
    PACKAGES = "packages"
    IMPORT = "import"
    CUDA_BUILD = "cuda-build"
    CODE = "code"
    CUDNN_SUPPORT = "cudnn-support"
    XLA = "xla"
    LISTING = "listing"
    MAPPED = "mapped"

    @staticmethod
    def library(name: str) -> str:
        return f"library-{name}"


class Fix(Record, frozen=True):
    summary: str = ""
    commands: tuple[str, ...] = ()


class Finding(Record, frozen=True):
    id: str
    severity: Severity = "error"
    summary: str = ""
    evidence: tuple[str, ...] = ()
    fix: Fix = Fix()
    # The checks of `topics` fail; those of `blocks` are only its symptoms.
    topics: tuple[str, ...] = ()
    blocks: tuple[str, ...] = ()
    gpu: int | None = None
    # For a prediction: the real op that would put it to the test.
    trial: str = ""

    @property
    def is_error(self) -> bool:
        return self.severity == "error"

    def concerns(self, gpu: int | None) -> bool:
        return gpu is None or self.gpu is None or self.gpu == gpu
