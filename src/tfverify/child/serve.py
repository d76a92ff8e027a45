"""The script that every child runs: call the functions that the parent names, until it leaves.

It runs under the checked Python (3.8 or later), which need not have tfverify installed.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import signal
import sys
import traceback
import types

_PR_SET_PDEATHSIG = 1


def _expose_own_package() -> None:
    """Make tfverify importable without the packages beside it, which would mask the user's."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
    package = types.ModuleType("tfverify")
    package.__path__ = [os.path.dirname(here)]
    sys.modules["tfverify"] = package


def _leave_nothing_behind() -> None:
    """Write no core file, and die with the parent even while stuck in a driver call."""
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def _serve() -> None:
    from tfverify.child import wire

    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    while True:
        try:
            target, args, kwargs = wire.read(requests)
        except EOFError:
            os._exit(0)  # a broken driver can hang in its exit handlers
        module, _, function = target.rpartition(".")
        try:
            call = getattr(importlib.import_module("tfverify." + module), function)
            reply = {"result": call(*args, **kwargs)}
        except Exception as error:
            reply = {"error": [type(error).__name__, str(error), traceback.format_exc()]}
        wire.write(replies, reply)


if __name__ == "__main__":
    _expose_own_package()
    _leave_nothing_behind()
    _serve()
