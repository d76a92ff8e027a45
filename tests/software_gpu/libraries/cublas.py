"""cuBLAS. Its matrices are column-major."""

import numpy as np

from tests.software_gpu.libraries import calls
from tests.software_gpu.libraries.calls import entry, objects, require, support
from tests.software_gpu.libraries.memory import (
    DTYPES,
    XLA_ALIGNMENT,
    array,
    operand,
    put,
    require_on_the_card,
    scalar,
    store,
)
from tests.software_gpu.process import compiles_only, has_tf32

calls.creates_a_handle("cublasCreate_v2")
calls.destroys("cublasDestroy_v2")
calls.sets_the_stream("cublasSetStream_v2")
calls.gives_an_error_text("cublasGetStatusString")


@entry("cublasSetWorkspace_v2")
def set_workspace(call):
    require_on_the_card(call.workspace, call.workspaceSizeInBytes, "the workspace", XLA_ALIGNMENT)


def _mode_type(call):
    return "cublasMath_t" if "Math" in call.function else "cublasPointerMode_t"


@entry("cublasSetMathMode cublasSetPointerMode_v2")
def set_mode(call):
    objects[call.handle][_mode_type(call)] = call.mode


@entry("cublasGetMathMode cublasGetPointerMode_v2")
def get_mode(call):
    mode = objects[call.handle].get(_mode_type(call))
    put(call.mode, calls.value_in(_mode_type(call), mode) if mode else 0)


def _scales(call):
    if objects[call.handle].get("cublasPointerMode_t") == "CUBLAS_POINTER_MODE_DEVICE":
        require_on_the_card(call.alpha, 4, "alpha, in this pointer mode")
        require_on_the_card(call.beta, 4, "beta, in this pointer mode")
    return scalar(call.alpha), scalar(call.beta)


def _strides(rows, columns, leading, operation):
    require(min(rows, columns) >= 0, "sizes that are not negative")
    stored_rows = rows if operation == "CUBLAS_OP_N" else columns
    require(leading >= max(1, stored_rows), f"a leading dimension of {stored_rows}, not {leading}")
    return (1, leading) if operation == "CUBLAS_OP_N" else (leading, 1)


def matrix(address, rows, columns, leading, operation="CUBLAS_OP_N", dtype=np.float32):
    return array(address, (rows, columns), dtype, _strides(rows, columns, leading, operation))


def _pointer_alignment(call, tf32):
    """What the documents of the batched products ask of each matrix in an array of pointers."""
    if call.function.endswith("Ex"):
        return 16 if call.k % 8 == 0 else 4 if call.k % 2 == 0 else 1
    return 16 if tf32 and call.k % 4 == 0 else 1


def _matrices(call, name, rows, columns, operation, tf32):
    """Each matrix of the batch."""
    given, count = vars(call), getattr(call, "batchCount", 1)
    require(count >= 0, "a batch count that is not negative")
    dtype, leading = DTYPES[given.get(f"{name}type", "CUDA_R_32F")], given[f"ld{name.lower()}"]
    if f"{name}array" in given:
        pointers, alignment = (
            array(given[f"{name}array"], count, np.int64),
            _pointer_alignment(call, tf32),
        )
        require(not (pointers % alignment).any(), f"each {name} to be aligned to {alignment} bytes")
        return [matrix(at, rows, columns, leading, operation, dtype) for at in pointers.tolist()]
    strides = given.get(f"stride{name}", 0), *_strides(rows, columns, leading, operation)
    require(name != "C" or count < 2 or strides[0], "results that do not overlap")
    return array(given[name], (count, rows, columns), dtype, strides)


def require_types(a, b, c):
    """The rows for 32-bit sums in the table of types, which cuBLASLt shares."""
    support(a == b, "factors of one type")
    support(c in (a, "CUDA_R_32F"), "a result of the factors' type, or of float32")


@entry(
    "cublasSgemm_v2 cublasSgemmEx cublasGemmEx cublasSgemmBatched cublasGemmBatchedEx",
    "cublasSgemmStridedBatched cublasGemmStridedBatchedEx",
)
def gemm(call):
    compute = getattr(call, "computeType", "CUBLAS_COMPUTE_32F")
    assert "32F" in compute, compute
    types = [getattr(call, f"{name}type", "CUDA_R_32F") for name in "ABC"]
    require_types(*types)
    support("FAST" not in compute or types[0] == "CUDA_R_32F", f"float32 factors, for {compute}")
    tf32_mode = objects[call.handle].get("cublasMath_t") == "CUBLAS_TF32_TENSOR_OP_MATH"
    tf32 = has_tf32() and (tf32_mode or compute.endswith("TF32"))
    a = _matrices(call, "A", call.m, call.k, call.transa, tf32)
    b = _matrices(call, "B", call.k, call.n, call.transb, tf32)
    c = _matrices(call, "C", call.m, call.n, "CUBLAS_OP_N", tf32)
    scales = _scales(call)
    if compiles_only() or len(c) == 0:
        return
    # Transposed, these are in NumPy's own order.
    a, b, output = (np.asarray(each).swapaxes(1, 2) for each in (a, b, c))
    product, single = operand(b, tf32) @ operand(a, tf32), 0 if len(output) == 1 else ...
    place = f"{call.function} {call.transa[-1]}{call.transb[-1]}"
    store(place, output[single], product[single], *scales, tf32)
    if isinstance(c, list):  # the matrices behind an array of pointers were copied
        for target, result in zip(c, output, strict=True):
            target[...] = result.T


@entry("cublasSgemv_v2")
def gemv(call):
    require(call.incx and call.incy, "increments that are not zero")
    a = matrix(call.A, call.m, call.n, call.lda)
    a = a if call.trans == "CUBLAS_OP_N" else a.T
    x = array(call.x, a.shape[1], strides=[call.incx])
    y = array(call.y, a.shape[0], strides=[call.incy])
    if not compiles_only():
        store(call.function, y, a @ x, *_scales(call))


@entry("cublasSgeam")
def add_matrices(call):
    alpha, beta = _scales(call)
    in_place = call.lda == call.ldc and call.transa == "CUBLAS_OP_N"
    require(call.A != call.C or in_place, "A to be laid out as C is, to work in place")
    total = alpha * matrix(call.A, call.m, call.n, call.lda, call.transa)
    if beta:
        total += beta * matrix(call.B, call.m, call.n, call.ldb, call.transb)
    store(call.function, matrix(call.C, call.m, call.n, call.ldc), total)
