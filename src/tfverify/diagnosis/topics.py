"""What findings are about. A topic belongs to a layer, and one check answers for it."""

from collections.abc import Collection, Iterable
from enum import Enum

from tfverify.diagnosis.findings import Finding
from tfverify.machine.known_names import LIBRARIES


class Topic(str, Enum):
    """In the order in which their rules run."""

    layer: str

    def __new__(cls, id: str, layer: str = "") -> "Topic":
        topic = str.__new__(cls, id)
        topic._value_, topic.layer = id, layer
        return topic

    DRIVER = "driver", "driver"
    NVML = "nvml", "driver"
    EXPECTED_GPU = "expected-gpu", "device"
    FIT = "fit", "device"
    ECC = "ecc", "device"
    XID = "xid", "device"
    COPY = "copy", "device"
    KERNEL = "kernel", "device"
    CUDART = "library-cudart", "libraries"
    CUDNN = "library-cudnn", "libraries"
    CUBLAS = "library-cublas", "libraries"
    CUBLASLT = "library-cublasLt", "libraries"
    CUFFT = "library-cufft", "libraries"
    CURAND = "library-curand", "libraries"
    CUSOLVER = "library-cusolver", "libraries"
    CUSPARSE = "library-cusparse", "libraries"
    PACKAGES = "packages", "libraries"
    IMPORT = "import", "tensorflow"
    KERAS = "keras", "tensorflow"
    EXPECTED_SOFTWARE = "expected-software", "tensorflow"
    CUDA_BUILD = "cuda-build", "tensorflow"
    CODE = "code", "tensorflow"
    CUDNN_SUPPORT = "cudnn-support", "tensorflow"
    XLA = "xla", "tensorflow"
    LISTING = "listing", "tensorflow"
    MAPPED = "mapped", "tensorflow"

    @staticmethod
    def library(name: str) -> "Topic":
        return Topic(f"library-{name}")


LIBRARY_TOPICS = tuple(map(Topic.library, LIBRARIES))
# Without these, TensorFlow cannot be expected to list a GPU.
LISTING_NEEDS = (Topic.DRIVER, Topic.NVML, *LIBRARY_TOPICS, Topic.IMPORT, Topic.CUDA_BUILD)
# And without these, to compute on it.
COMPUTE_NEEDS = (*LISTING_NEEDS, Topic.FIT, Topic.COPY, Topic.KERNEL, Topic.CODE, Topic.LISTING)


def first_error(
    findings: Iterable[Finding], topics: Collection[Topic], gpu: int | None = None
) -> Finding | None:
    errors = (finding for finding in findings if finding.is_error and finding.concerns(gpu))
    return next((error for error in errors if set(error.topics) & set(topics)), None)
