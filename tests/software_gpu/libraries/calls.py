"""Entry points, their arguments, their refusals, and the handles that they are given.

An entry point takes one object, whose attributes are the parameters in NVIDIA's header. A
pointer is an integer, and an enumeration's value is its name. Returning None means success.
"""

import ctypes
import functools
import itertools
import json
import threading
from collections import Counter
from types import SimpleNamespace

import numpy as np

from tests.software_gpu.libraries import nvidia
from tests.software_gpu.process import built, driver

ENTRY_POINTS = {}
# What each handle or descriptor stands for.
objects = {}
# Each call that wrote a result; scripts/count_calls.py reads it.
computed = Counter()
_call = threading.local()
# Odd, so that none is the address of a descriptor that NVIDIA's library made.
_handles = itertools.count(0x10001, 16)

_C_TYPES = {
    **dict.fromkeys(("int", "int32_t", "uint32_t", "cufftHandle"), ctypes.c_int),
    "double": ctypes.c_double,
    "float": ctypes.c_float,
}
# Each of these belongs to the card that was current when it was made.
_HANDLES = ("cudnnHandle_t", "cublasHandle_t", "cublasLtHandle_t", "cusolverDnHandle_t")
_HANDLES += ("cusparseHandle_t", "cufftHandle")
# For each library: the type of its statuses, and their names for a wrong and an unsupported call.
_STATUSES = {
    "cudnn": ("cudnnStatus_t", "CUDNN_STATUS_BAD_PARAM", "CUDNN_STATUS_NOT_SUPPORTED"),
    "cublas": ("cublasStatus_t", "CUBLAS_STATUS_INVALID_VALUE", "CUBLAS_STATUS_NOT_SUPPORTED"),
    "cufft": ("cufftResult", "CUFFT_INVALID_VALUE", "CUFFT_NOT_SUPPORTED"),
    "cusolver": ("cusolverStatus_t", "CUSOLVER_STATUS_INVALID_VALUE", None),
    "cusparse": ("cusparseStatus_t", "CUSPARSE_STATUS_INVALID_VALUE", None),
    "nccl": ("ncclResult_t", "ncclInvalidArgument", "ncclInvalidUsage"),
}
_TEXT = ctypes.create_string_buffer(b"software GPU error")


class Refused(Exception):
    def __init__(self, why, status):
        self.why, self.status = why, status


@functools.cache
def _interface():
    return json.loads((built() / "interface.json").read_text())


def name_in(enumeration, value):
    return _interface()["enumerations"][enumeration][str(value)]


def value_in(enumeration, name):
    names = _interface()["enumerations"][enumeration]
    return next(int(value) for value in names if names[value] == name)


def _statuses():
    return next(each for prefix, each in _STATUSES.items() if _call.function.startswith(prefix))


def require(condition, what):
    """Refuses the call as a wrong one, unless it has what NVIDIA's documents require."""
    if not condition:
        enumeration, invalid, _ = _statuses()
        raise Refused(f"it needs {what}", value_in(enumeration, invalid))


def support(condition, what):
    """Refuses a call that is well formed, but that the library or the card cannot do."""
    if not condition:
        enumeration, _, unsupported = _statuses()
        raise Refused(f"it is supported only with {what}", value_in(enumeration, unsupported))


def ask_nvidia():
    """Makes the current call in NVIDIA's own library too, and refuses it if that does."""
    if status := nvidia.status_of(_call.function, _call.values):
        raise Refused(f"NVIDIA's library answers {name_in(_statuses()[0], status)}", status)


def _check_handle(kind, name, handle):
    if kind in _HANDLES:
        require(handle in objects, f"{name} to be a handle that exists")
        require(objects[handle]["card"] == driver().current_card(), f"{name}'s card to be current")
    elif kind.endswith(("Descriptor_t", "Desc_t", "MatrixLayout_t", "Comm_t")):
        require(not handle or handle in objects, f"{name} to be one that exists")


def answer(function, addresses):
    enumerations = _interface()["enumerations"]
    _call.function, _call.values, _call.stored = function, [], False
    call = SimpleNamespace(function=function)
    try:
        for index, (kind, name) in enumerate(_interface()["functions"][function]):
            c_type = ctypes.c_int if kind in enumerations else _C_TYPES.get(kind, ctypes.c_int64)
            _call.values.append(c_type.from_address(addresses[index]))
            value = _call.values[-1].value
            if "Destroy" not in function:
                _check_handle(kind, name, value)
            setattr(call, name, name_in(kind, value) if kind in enumerations else value)
        with np.errstate(all="ignore"):  # a card overflows in silence, which loss scaling needs
            status = ENTRY_POINTS[function](call)
    except Refused as refusal:
        return driver().refuse(function.encode(), refusal.why.encode(), refusal.status)
    computed[function] += _call.stored
    return status or 0


def note_a_result():
    _call.stored = True


def entry(*names):
    def register(function):
        twice = ENTRY_POINTS.keys() & " ".join(names).split()
        assert not twice, f"{twice} is defined twice"
        ENTRY_POINTS.update(dict.fromkeys(" ".join(names).split(), function))
        return function

    return register


def does_nothing(names):
    entry(names)(lambda call: None)


def gives_an_error_text(names):
    entry(names)(lambda call: ctypes.addressof(_TEXT))


def _last_argument(call):
    return list(vars(call).values())[-1]


def creates_a_handle(names):
    """For functions whose one parameter receives a library's handle."""
    entry(names)(lambda call: new(_last_argument(call)))


def creates_a_descriptor(names):
    """For functions whose one parameter receives a descriptor."""
    entry(names)(lambda call: new_descriptor(_last_argument(call)))


def destroys(names):
    """For functions whose one parameter is a handle. Keeping it would look like a leak."""

    @entry(names)
    def destroy(call):
        if objects.pop(_last_argument(call), None) is not None and is_nvidias(_last_argument(call)):
            ask_nvidia()


def sets_the_stream(names):
    """For functions whose parameters are a handle and a stream."""
    entry(names)(lambda call: require_own_stream(_last_argument(call)))


def require_own_stream(stream):
    card = driver().card_of(ctypes.c_void_p(stream))
    require(card == driver().current_card(), "a stream of the current card")


def new(address, c_type=ctypes.c_int64, /, **fields):
    handle = c_type.from_address(address).value = next(_handles)
    objects[handle] = {"card": driver().current_card(), **fields}


def new_descriptor(address, /, **fields):
    """NVIDIA's library makes it where it can, so that it can be asked about what is set later."""
    handle = ctypes.c_int64.from_address(address)
    handle.value = next(_handles)
    ask_nvidia()
    objects[handle.value] = fields


def is_nvidias(handle):
    return handle % 2 == 0
