"""Where calls from the C libraries arrive. native/bridge.c imports this at the first one."""

import ctypes
import os
import sys
import traceback

from tests.software_gpu.process import driver
from tests.software_gpu.ptx import loader

_LOADER = {
    b"load_module": (loader.load_module, 2),
    b"find_global": (loader.find_global, 4),
    b"find_kernel": (loader.find_kernel, 1),
    b"load_kernel": (loader.load_kernel, 1),
}


@ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p))
def dispatch(name, arguments):
    try:
        if name in _LOADER:
            function, count = _LOADER[name]
            return function(*arguments[:count])
        # Only now, since the driver alone must work in a Python that has no NumPy.
        from tests.software_gpu.libraries import calls

        return calls.answer(name.decode(), arguments)
    except BaseException as error:
        traceback.print_exc()
        print(f"software GPU: {name.decode()} failed: {error!r}", file=sys.stderr, flush=True)
        os.abort()


slot = ctypes.c_void_p.in_dll(driver(), "python_dispatch")
slot.value = ctypes.cast(dispatch, ctypes.c_void_p).value
