"""NVIDIA's own libraries, whose public calls on descriptors work with no GPU."""

import ctypes
import functools
import os

from tests.software_gpu.headers import NVIDIA

# cuDNN's parts are loaded by themselves, since the software GPU has taken the name of its front.
_FILES = {
    "cudnn": ("cudnn/lib/libcudnn_cnn.so.9", "cudnn/lib/libcudnn_adv.so.9"),
    "cublasLt": ("cublas/lib/libcublasLt.so.12",),
}


@functools.cache
def _loaded(file):
    return ctypes.CDLL(NVIDIA / file, mode=os.RTLD_LOCAL | os.RTLD_DEEPBIND)


@functools.cache
def _function(name):
    """None beside cuDNN 8, whose parts start the CUDA runtime when they are loaded."""
    files = next(files for prefix, files in _FILES.items() if name.startswith(prefix))
    libraries = (_loaded(file) for file in files if (NVIDIA / file).exists())
    return next((getattr(each, name) for each in libraries if hasattr(each, name)), None)


def status_of(name, arguments):
    function = _function(name)
    return function(*arguments) if function else 0
