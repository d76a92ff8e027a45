"""What the Python half knows of the process that it serves."""

import ctypes
import functools
import os
from pathlib import Path

from tests.software_gpu.machine import described


def built():
    return Path(os.environ["SOFTWARE_GPU_BUILT"])


@functools.cache
def driver():
    """The libcuda that is loaded already. Kernels link to its barriers, so it is made global."""
    return ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD | os.RTLD_GLOBAL)


def current_card():
    return described(driver().current_card())


def capability():
    card = current_card()
    return int(card["major"]), int(card["minor"])


def has_tf32():
    return capability() >= (8, 0)


def compiles_only():
    return described()["compiles_only"] == "1"
