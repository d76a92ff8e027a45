"""The driver loads what a card's would, and refuses the rest with the same status."""

import struct
import subprocess
import sys

import pytest

from tests.software_gpu.machine import Card
from tests.software_gpu.ptx.images import INVALID_PTX, NO_BINARY_FOR_GPU, UNSUPPORTED_PTX_VERSION

# In a process of its own, since a driver reads its machine once.
LOAD = """
import ctypes, sys
cuda, module = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
context = ctypes.c_void_p()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
cuda.cuCtxSetCurrent(context)
print(cuda.cuModuleLoadData(ctypes.byref(module), sys.stdin.buffer.read()))
"""


def ptx(target, version="8.0"):
    header = f".version {version}\n.target {target}\n.address_size 64\n"
    return f"{header}.entry nothing() {{ ret; }}\n".encode()


def fatbin(machine_code, text):
    """As TensorFlow's generated kernels have it: the entry claims 9.0, whatever the PTX says."""
    parts = [*((2, capability, b"") for capability in machine_code), (1, 90, text)]
    entries = b"".join(
        struct.pack("<H2xIQ12xI32x", kind, 64, len(payload), capability) + payload
        for kind, capability, payload in parts
    )
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def status_of(image):
    return int(subprocess.check_output([sys.executable, "-c", LOAD], input=image))


@pytest.mark.parametrize(
    ("image", "capability", "status"),
    [
        (ptx("sm_90"), "12.0", 0),
        (ptx("sm_90"), "8.9", INVALID_PTX),
        (ptx("sm_90a"), "9.0", 0),
        (ptx("sm_90a"), "10.0", INVALID_PTX),
        (ptx("sm_50"), "3.5", INVALID_PTX),
        (fatbin([60, 80], ptx("sm_90")), "12.0", 0),
        (fatbin([60, 80], ptx("sm_90a")), "8.6", 0),
        (fatbin([60, 80], ptx("sm_90a")), "9.0", 0),
        (fatbin([60, 80], ptx("sm_90a")), "12.0", INVALID_PTX),
        (fatbin([60, 80], ptx("sm_90")), "7.5", NO_BINARY_FOR_GPU),
        (fatbin([86], ptx("sm_90")), "8.0", NO_BINARY_FOR_GPU),
    ],
    ids=lambda value: "image" if isinstance(value, bytes) else None,
)
def test_code_is_held_to_the_card(software_gpu, image, capability, status):
    software_gpu(Card(capability=capability))

    assert status_of(image) == status


@pytest.mark.parametrize(
    ("target", "capability", "status"),
    [("sm_80", "8.6", 0), ("sm_80", "9.0", NO_BINARY_FOR_GPU), ("sm_120", "12.0", 0)],
)
def test_so_is_a_cubin(software_gpu, software_gpu_folder, tmp_path, target, capability, status):
    software_gpu(Card(capability=capability))
    source, cubin = tmp_path / "kernel.ptx", tmp_path / "kernel.cubin"
    source.write_bytes(ptx("sm_80"))
    ptxas = software_gpu_folder / "toolkit/bin/ptxas"
    subprocess.run([ptxas, f"--gpu-name={target}", source, "-o", cubin], check=True)

    assert status_of(cubin.read_bytes()) == status


@pytest.mark.parametrize(
    ("capability", "cuda", "status"),
    [("9.0", 12040, UNSUPPORTED_PTX_VERSION), ("9.0", 12050, 0), ("8.0", 12040, 0)],
)
def test_ptx_is_held_to_the_driver_unless_machine_code_fits(software_gpu, capability, cuda, status):
    software_gpu(Card(capability=capability), cuda=cuda)

    assert status_of(fatbin([80], ptx("sm_90", version="8.5"))) == status
