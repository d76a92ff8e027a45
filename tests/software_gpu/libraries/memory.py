"""The memory that a library's call refers to, as arrays."""

import ctypes
import math

import ml_dtypes
import numpy as np

from tests.software_gpu import faults
from tests.software_gpu.libraries import calls
from tests.software_gpu.libraries.calls import require, support
from tests.software_gpu.process import capability, driver

DTYPES = {
    **dict.fromkeys(("CUDA_R_32F", "CUDNN_DATA_FLOAT", "ncclFloat32"), np.float32),
    **dict.fromkeys(("CUDA_R_16F", "CUDNN_DATA_HALF"), np.float16),
    **dict.fromkeys(("CUDA_R_16BF", "CUDNN_DATA_BFLOAT16"), ml_dtypes.bfloat16),
}
CUDNN_CODES = {np.float32: 0, np.float16: 2, ml_dtypes.bfloat16: 9}
# What each call that may ask for a workspace asks for, so that one that is left out shows.
WORKSPACE_BYTES = 256
# cuBLAS's manual asks for 256 bytes in a workspace. TensorFlow 2.16 to 2.19 give it 128, and work.
XLA_ALIGNMENT = 128


def _strides_and_bytes(shape, dtype, strides):
    itemsize = np.dtype(dtype).itemsize
    if strides is None:
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    count = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return [stride * itemsize for stride in strides], count * itemsize if all(shape) else 0


def host_array(address, shape, dtype=np.float32, strides=None):
    """Memory as an array, with no copy. `strides` are in elements."""
    shape = np.atleast_1d(shape).tolist()
    strides, size = _strides_and_bytes(shape, dtype, strides)
    return np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(address), strides=strides)


def require_on_the_card(address, size, what, alignment=1):
    reachable = driver().is_reachable(ctypes.c_uint64(address), ctypes.c_size_t(size))
    require(reachable, f"all {size} bytes of {what} to be in one allocation on a card")
    require(address % alignment == 0, f"{what} to be aligned to {alignment} bytes")


def require_workspace(address, size, needed=WORKSPACE_BYTES, what="the workspace", alignment=16):
    require(size >= needed, f"{what} to have the {needed} bytes that were asked for, not {size}")
    require_on_the_card(address, size, what, alignment)


def array(address, shape, dtype=np.float32, strides=None):
    """As `host_array`, for memory that the card itself reads or writes."""
    support(dtype != ml_dtypes.bfloat16 or capability() >= (8, 0), "capability 8.0, for bfloat16")
    _, size = _strides_and_bytes(np.atleast_1d(shape).tolist(), dtype, strides)
    require_on_the_card(address, size, f"an array of shape {shape}", np.dtype(dtype).itemsize)
    return host_array(address, shape, dtype, strides)


def integers(count, *addresses):
    return [host_array(address, count, np.int32).tolist() for address in addresses]


def put(address, values, dtype=np.int32):
    if address:
        host_array(address, np.size(values), dtype)[:] = values


def asks_for_a_workspace(names):
    """For functions whose last parameter receives a size."""
    calls.entry(names)(lambda call: put(list(vars(call).values())[-1], WORKSPACE_BYTES, np.int64))


def scalar(address):
    require(address, "a scaling factor, not a null pointer")
    return ctypes.c_float.from_address(address).value


def operand(values, tf32=False):
    """As a tensor core reads it: TF32 keeps ten bits of the mantissa."""
    if not tf32 or values.dtype != np.float32:
        return values.astype(np.float32, copy=False)
    return ((values.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def store(place, output, values, alpha=1.0, beta=0.0, tf32=False):
    """Every result is written by this, so every result can be given a fault."""
    calls.note_a_result()
    precision = "tf32" if tf32 and output.dtype == np.float32 else output.dtype.name
    if effect := faults.effect_at(f"{place} {precision}"):
        values = faults.EFFECTS[effect](values)
    values = values if alpha == 1 else alpha * values
    output[...] = values + beta * operand(output) if beta else values
