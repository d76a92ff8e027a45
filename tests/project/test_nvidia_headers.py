import re

from tests.software_gpu.headers import NVIDIA
from tfverify.diagnosis.logs.signs import signs


def test_each_status_of_the_driver_is_in_nvidias_header():
    header = (NVIDIA / "cuda_runtime/include/cuda.h").read_text()
    statuses = {s for sign in signs() for s in re.findall(r"CUDA_ERROR_\w+", " ".join(sign.words))}
    assert len(statuses) > 15 and [status for status in statuses if status not in header] == []
