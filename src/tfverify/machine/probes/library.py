"""Loads one CUDA library and asks it for its version."""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Any


class _SymbolInfo(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("symbol", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def open_library(soname: str, path: str) -> ctypes.CDLL:
    if sys.platform == "win32":
        return ctypes.CDLL(path or soname, winmode=0)  # the classic search, which includes PATH
    try:
        # The loader reuses a library of this name that another one has already pulled in.
        return ctypes.CDLL(soname, mode=os.RTLD_NOLOAD)
    except OSError:
        return ctypes.CDLL(path or soname)


def file_of(function: Any, fallback: str) -> str:
    """The real path of the library that holds `function`."""
    if sys.platform == "linux":
        info = _SymbolInfo()
        if ctypes.CDLL(None).dladdr(ctypes.cast(function, ctypes.c_void_p), ctypes.byref(info)):
            return os.path.realpath(os.fsdecode(info.file))
    return os.path.realpath(fallback)


def _ask(function: Any, *arguments: int) -> int:
    value = ctypes.c_int()
    status = function(*arguments, ctypes.byref(value))
    if status and not value.value:
        raise OSError(f"{function.__name__} failed with status {status}")
    return value.value


def cuda_version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def load(name: str, soname: str, path: str) -> dict[str, str]:
    library = open_library(soname, path)
    if name == "cudart":
        function = library.cudaRuntimeGetVersion
        try:
            version = cuda_version(_ask(function))
        except OSError:  # CUDA 11 answers only where there is a driver
            version = soname.rpartition(".so.")[2] or "unknown"
    else:
        function = getattr(library, name + "GetProperty")
        version = ".".join(str(_ask(function, part)) for part in range(3))
    return {"path": file_of(function, path), "version": version}
