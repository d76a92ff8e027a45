"""Makes calls that break one of NVIDIA's rules each, and prints why each was refused, as JSON.

Each case makes a right call when its argument is false, and the wrong one when it is true.
"""

import ctypes
import json
import math
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
from pathlib import Path

cuda, cublas = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libcublas.so.12")
cudnn, cufft = ctypes.CDLL("libcudnn.so.9"), ctypes.CDLL("libcufft.so.11")
ONE, ZERO = byref(c_float(1)), byref(c_float(0))
FLOAT, MAX_POOLING, C2C = 0, 0, 0x29
PTX = b".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry nothing()\n{\nret;\n}\n"


def made(create, *arguments):
    handle = c_void_p()
    assert create(byref(handle), *arguments) == 0
    return handle


def memory(size=4096):
    return made(cuda.cuMemAlloc_v2, c_size_t(size))


def integers(*values):
    return (c_int * len(values))(*values)


def tensor(*shape):
    descriptor = made(cudnn.cudnnCreateTensorDescriptor)
    strides = integers(*(math.prod(shape[axis + 1 :]) for axis in range(4)))
    assert cudnn.cudnnSetTensorNdDescriptor(descriptor, FLOAT, 4, integers(*shape), strides) == 0
    return descriptor


def launch(grid=(1, 1, 1), block=(1, 1, 1), shared_bytes=0):
    kernel = made(cuda.cuModuleGetFunction, made(cuda.cuModuleLoadData, PTX), b"nothing")
    return cuda.cuLaunchKernel(kernel, *grid, *block, shared_bytes, None, None, None)


def product(a=None, leading=8):
    sizes, b, c = (0, 0, 8, 8, 8), memory(), memory()
    handle = made(cublas.cublasCreate_v2)
    return cublas.cublasSgemm_v2(handle, *sizes, ONE, a or memory(), leading, b, 8, ZERO, c, 8)


def pooling(depth):
    pool, window = made(cudnn.cudnnCreatePoolingDescriptor), integers(2, 2)
    cudnn.cudnnSetPoolingNdDescriptor(pool, MAX_POOLING, 0, 2, window, integers(0, 0), window)
    x, y = (tensor(1, 3, 4, 4), memory()), (tensor(1, depth, 2, 2), memory())
    return cudnn.cudnnPoolingForward(made(cudnn.cudnnCreate), pool, ONE, *x, ZERO, *y)


def group_count(count):
    return cudnn.cudnnSetConvolutionGroupCount(made(cudnn.cudnnCreateConvolutionDescriptor), count)


def transform(size):
    plan, sizes, work = c_int(), (ctypes.c_longlong * 1)(size), byref(c_size_t())
    cufft.cufftCreate(byref(plan))
    layout = None, c_size_t(1), c_size_t(0)
    return cufft.cufftMakePlanMany64(plan, 1, sizes, *layout, *layout, C2C, c_size_t(1), work)


CASES = {
    "grid": lambda wrong: launch(grid=(1, 65535 + wrong, 1)),
    "block": lambda wrong: launch(block=(1024, 1 + wrong, 1)),
    "shared memory": lambda wrong: launch(shared_bytes=(48 << 10) + wrong),
    "copy": lambda wrong: cuda.cuMemcpyHtoD_v2(memory(8), bytes(16), c_size_t(8 + wrong)),
    "leading dimension": lambda wrong: product(leading=8 - wrong),
    "extent": lambda wrong: product(memory(256 - 4 * wrong)),
    "alignment": lambda wrong: product(c_void_p(memory().value + 4 + wrong)),
    "shapes": lambda wrong: pooling(depth=3 + wrong),
    "descriptor": lambda wrong: group_count(-1 if wrong else 2),
    "plan": lambda wrong: transform(0 if wrong else 8),
}

cuda.cuInit(0)
cuda.cuCtxSetCurrent(made(cuda.cuDevicePrimaryCtxRetain, 0))
answers, log = {}, Path("ledger.refused")
for name, case in CASES.items():
    assert case(False) == 0 and not log.exists(), name
    assert case(True) != 0, name
    answers[name] = log.read_text()
    log.unlink()
print(json.dumps(answers))
