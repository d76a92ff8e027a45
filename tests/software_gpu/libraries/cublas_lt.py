"""cuBLASLt. A descriptor is a dictionary of its attributes, which go by the end of their names."""

import ctypes

import numpy as np

from tests.software_gpu.libraries import calls
from tests.software_gpu.libraries.calls import entry, objects, require, support
from tests.software_gpu.libraries.cublas import require_types
from tests.software_gpu.libraries.memory import (
    DTYPES,
    WORKSPACE_BYTES,
    XLA_ALIGNMENT,
    array,
    operand,
    put,
    require_workspace,
    scalar,
    store,
)
from tests.software_gpu.process import compiles_only, has_tf32

_PLAIN, _RELU, _BIAS = 1, 2, 4  # cublasLtEpilogue_t
_MOST_MATRICES = 65535


class _Offer(ctypes.Structure):
    """cublasLtMatmulHeuristicResult_t. Our algorithm holds the size of its workspace."""

    _fields_ = (
        ("algorithm", ctypes.c_uint64 * 8),
        ("workspace_bytes", ctypes.c_size_t),
        ("rest", ctypes.c_int * 6),
    )


calls.creates_a_handle("cublasLtCreate")
calls.creates_a_descriptor("cublasLtMatmulPreferenceCreate")
calls.destroys(
    "cublasLtDestroy cublasLtMatmulDescDestroy cublasLtMatrixLayoutDestroy "
    "cublasLtMatmulPreferenceDestroy"
)


@entry("cublasLtMatmulDescCreate")
def create_product(call):
    calls.new_descriptor(call.matmulDesc, compute=call.computeType, EPILOGUE=_PLAIN)


@entry("cublasLtMatrixLayoutCreate")
def create_layout(call):
    code = calls.value_in("cudaDataType", call.type)
    sizes = {"ROWS": call.rows, "COLS": call.cols, "LD": call.ld, "BATCH_COUNT": 1}
    calls.new_descriptor(call.matLayout, TYPE=code, **sizes)


def _attribute(call):
    descriptor = list(vars(call).values())[1]
    return objects[descriptor], call.attr.split("_", 3)[3]


@entry(
    "cublasLtMatmulDescSetAttribute cublasLtMatrixLayoutSetAttribute",
    "cublasLtMatmulPreferenceSetAttribute",
)
def set_attribute(call):
    calls.ask_nvidia()
    fields, key = _attribute(call)
    fields[key] = int.from_bytes(ctypes.string_at(call.buf, call.sizeInBytes), "little")


@entry("cublasLtMatmulDescGetAttribute cublasLtMatrixLayoutGetAttribute")
def get_attribute(call):
    calls.ask_nvidia()


def _shape(layout, transposed=False):
    inner = layout["COLS"] if layout.get("ORDER") else layout["ROWS"]
    require(layout["LD"] >= inner, f"a leading dimension of {inner}, not {layout['LD']}")
    return (layout["COLS"], layout["ROWS"]) if transposed else (layout["ROWS"], layout["COLS"])


def _check_layouts(call, plan):
    a, b, c, d = layouts = [objects[getattr(call, f"{name}desc")] for name in "ABCD"]
    (m, k), (inner, n) = _shape(a, plan.get("TRANSA")), _shape(b, plan.get("TRANSB"))
    require(k == inner and _shape(c) == _shape(d) == (m, n), "shapes that can be multiplied")
    require(len({each["BATCH_COUNT"] for each in layouts}) == 1, "one batch count")
    support(d["BATCH_COUNT"] <= _MOST_MATRICES, f"at most {_MOST_MATRICES} matrices")
    support(c["TYPE"] == d["TYPE"], "C and D of one type")
    require_types(*(calls.name_in("cudaDataType", each["TYPE"]) for each in (a, b, d)))
    support(plan["EPILOGUE"] == _PLAIN or not d.get("ORDER"), "a column-major D, for an epilogue")


@entry("cublasLtMatmulAlgoGetHeuristic")
def offer_one_algorithm(call):
    require(call.requestedAlgoCount > 0, "room for an algorithm")
    _check_layouts(call, objects[call.operationDesc])
    size = min(WORKSPACE_BYTES, objects[call.preference].get("MAX_WORKSPACE_BYTES", 0))
    offer = _Offer((size,), size)
    ctypes.memmove(call.heuristicResultsArray, ctypes.byref(offer), ctypes.sizeof(offer))
    put(call.returnAlgoCount, 1)


def _batch(address, handle, transposed=False):
    layout = objects[handle]
    strides = (layout["LD"], 1) if layout.get("ORDER") else (1, layout["LD"])
    shape = (layout["BATCH_COUNT"], layout["ROWS"], layout["COLS"])
    dtype = DTYPES[calls.name_in("cudaDataType", layout["TYPE"])]
    values = array(address, shape, dtype, (layout.get("STRIDED_BATCH_OFFSET", 0), *strides))
    return values.swapaxes(1, 2) if transposed else values


@entry("cublasLtMatmul")
def product_with_epilogue(call):
    plan = objects[call.computeDesc]
    _check_layouts(call, plan)
    needed = ctypes.c_uint64.from_address(call.algo).value if call.algo else 0
    require_workspace(call.workspace, call.workspaceSizeInBytes, needed, alignment=XLA_ALIGNMENT)
    a = _batch(call.A, call.Adesc, plan.get("TRANSA"))
    b = _batch(call.B, call.Bdesc, plan.get("TRANSB"))
    output, beta = _batch(call.D, call.Ddesc), scalar(call.beta)
    addend = _batch(call.C, call.Cdesc) if beta else None
    bias = None
    if plan["EPILOGUE"] & _BIAS:
        bias = array(plan.get("BIAS_POINTER", 0), (output.shape[1], 1), output.dtype)
    if compiles_only():
        return
    assert plan["EPILOGUE"] in (_PLAIN, _RELU, _BIAS, _RELU | _BIAS), plan["EPILOGUE"]
    tf32 = has_tf32() and plan["compute"].endswith("TF32")
    result = scalar(call.alpha) * (operand(a, tf32) @ operand(b, tf32))
    if addend is not None:
        result += beta * operand(addend)
    if bias is not None:
        result += operand(bias)
    if plan["EPILOGUE"] & _RELU:
        result = np.maximum(result, 0)
    store(call.function, output, result, tf32=tf32)
