"""cuDNN's older API, which TensorFlow uses for pooling and batch norm."""

import functools

import numpy as np

from tests.software_gpu.libraries import calls
from tests.software_gpu.libraries.calls import entry, objects, require, support
from tests.software_gpu.libraries.convolution import Geometry
from tests.software_gpu.libraries.memory import (
    CUDNN_CODES,
    DTYPES,
    array,
    asks_for_a_workspace,
    integers,
    operand,
    put,
    require_workspace,
    scalar,
    store,
)
from tests.software_gpu.process import compiles_only

calls.creates_a_descriptor(
    "cudnnCreateTensorDescriptor cudnnCreatePoolingDescriptor cudnnCreateActivationDescriptor"
)
calls.destroys(
    "cudnnDestroyTensorDescriptor cudnnDestroyPoolingDescriptor cudnnDestroyActivationDescriptor"
)
asks_for_a_workspace(
    "cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize "
    "cudnnGetBatchNormalizationTrainingExReserveSpaceSize "
    "cudnnGetBatchNormalizationBackwardExWorkspaceSize"
)


@entry("cudnnSetTensorNdDescriptor")
def describe_tensor(call):
    calls.ask_nvidia()
    shape, strides = integers(call.nbDims, call.dimA, call.strideA)
    objects[call.tensorDesc].update(shape=shape, dtype=DTYPES[call.dataType], strides=strides)


@entry("cudnnGetTensorNdDescriptor")
def tell_tensor(call):
    described = objects[call.tensorDesc]
    put(call.dataType, CUDNN_CODES[described["dtype"]])
    put(call.nbDims, len(described["shape"]))
    put(call.dimA, described["shape"])
    put(call.strideA, described["strides"])


def tensor(call, name):
    """With its channels last. The ...Ex functions call the pointer xData rather than x."""
    given = vars(call)
    described = objects.get(given[f"{name}Desc"])
    require(described, f"a descriptor of {name} that has been set")
    values = array(given.get(name, given.get(f"{name}Data")), **described)
    return np.moveaxis(values, 1, -1)


@entry("cudnnSetPoolingNdDescriptor")
def describe_pooling(call):
    calls.ask_nvidia()
    window, padding, strides = integers(call.nbDims, call.windowDimA, call.paddingA, call.strideA)
    kind = "max" if "MAX" in call.mode else "average"
    assert kind == "max" or call.mode.endswith("EXCLUDE_PADDING"), call.mode
    # The last windows may reach past the padding.
    geometry = Geometry(padding, window, strides, [1] * len(window))
    objects[call.poolingDesc].update(kind=kind, window=window, geometry=geometry)


def _taps(pooling, x, y, fill):
    """`x` inside a padded copy, and for each place in the window a view of it shaped like `y`."""
    inside, windows = pooling["geometry"].windows(x, pooling["window"], fill)
    windows = windows[(slice(None), *map(slice, y.shape[1:-1]))]
    return inside, [windows[(..., *tap, slice(None))] for tap in np.ndindex(*pooling["window"])]


def _counts(pooling, x, y):
    return sum(_taps(pooling, np.ones((1, *x.shape[1:-1], 1), np.float32), y, 0)[1])


def _check_pooling(pooling, x, y):
    require((x.shape[0], x.shape[-1]) == (y.shape[0], y.shape[-1]), "one batch and depth")
    require(x.dtype == y.dtype, "an input and an output of one type")
    support(x.ndim == y.ndim == len(pooling["window"]) + 2, "a window for each spatial axis")
    support(x.ndim in (4, 5), "tensors of four or five dimensions")
    padding = zip(pooling["geometry"].before, pooling["window"], strict=True)
    support(all(margin < size for margin, size in padding), "padding smaller than the window")


def _alike(a, b):
    return (a.shape, a.strides, a.dtype) == (b.shape, b.strides, b.dtype)


@entry("cudnnPoolingForward")
def pool(call):
    pooling, x, y = objects[call.poolingDesc], tensor(call, "x"), tensor(call, "y")
    _check_pooling(pooling, x, y)
    if compiles_only():
        return
    x = operand(x)
    if pooling["kind"] == "max":
        result = functools.reduce(np.maximum, _taps(pooling, x, y, -np.inf)[1])
    else:
        result = sum(_taps(pooling, x, y, 0)[1]) / _counts(pooling, x, y)
    store(f"{call.function} {pooling['kind']}", y, result, scalar(call.alpha), scalar(call.beta))


@entry("cudnnPoolingBackward")
def pool_backward(call):
    pooling, dx, dy = objects[call.poolingDesc], tensor(call, "dx"), tensor(call, "dy")
    _check_pooling(pooling, dx, dy)
    if pooling["kind"] == "max":
        x, y = tensor(call, "x"), tensor(call, "y")
        require(_alike(x, dx) and _alike(y, dy), "each gradient to be laid out as its tensor is")
    if compiles_only():
        return
    dy = dy.astype(np.float32)
    result, targets = _taps(pooling, np.zeros(dx.shape, np.float32), dy, 0)
    if pooling["kind"] == "max":
        x, y = operand(x), operand(y)
        for tap, target in zip(_taps(pooling, x, y, -np.inf)[1], targets, strict=True):
            share = dy * (tap == y)
            target += share
            dy -= share  # of equal values, the first gets it all
    else:
        dy /= _counts(pooling, dx, dy)
        for target in targets:
            target += dy
    store(f"{call.function} {pooling['kind']}", dx, result, scalar(call.alpha), scalar(call.beta))


def _per_channel(x, *addresses):
    return [array(address, x.shape[-1]) for address in addresses]


def _normalised_tensors(call, *names):
    """The tensors of a batch norm, once their shapes, the parameters' and the spaces are right."""
    x, *others = tensors = [tensor(call, name) for name in names]
    require(x.ndim in (4, 5), "tensors of four or five dimensions")
    alike = all((each.shape, each.dtype) == (x.shape, x.dtype) for each in others)
    require(alike, "tensors of one shape and type")
    assert "SPATIAL" in call.mode, call.mode
    given = vars(call)
    parameters = objects[given.get("bnScaleBiasMeanVarDesc") or given["dBnScaleBiasDesc"]]
    shape = [1, x.shape[-1], *[1] * (x.ndim - 2)]
    require(parameters["shape"] == shape, f"parameters of shape {shape}")
    require(parameters["dtype"] == np.float32, "parameters of float32")
    require(call.epsilon >= 0, "an epsilon that is not negative")
    if call.function.endswith("Ex"):
        assert call.bnOps.endswith("_BN"), "no activation is fused"
        require_workspace(given.get("workspace", given.get("workSpace")), call.workSpaceSizeInBytes)
        require_workspace(call.reserveSpace, call.reserveSpaceSizeInBytes, what="the reserve space")
    return tensors


def _channel_mean(values):
    return values.reshape(-1, values.shape[-1]).mean(axis=0, dtype=np.float64)


@entry("cudnnBatchNormalizationForwardInference")
def normalise(call):
    x, y = _normalised_tensors(call, "x", "y")
    addresses = call.bnScale, call.bnBias, call.estimatedMean, call.estimatedVariance
    scale, bias, mean, variance = _per_channel(x, *addresses)
    if compiles_only():
        return
    result = (operand(x) - mean) * (scale / np.sqrt(variance + call.epsilon)) + bias
    store(call.function, y, result, scalar(call.alpha), scalar(call.beta))


@entry("cudnnBatchNormalizationForwardTraining cudnnBatchNormalizationForwardTrainingEx")
def normalise_in_training(call):
    x, y = _normalised_tensors(call, "x", "y")
    scale, bias = _per_channel(x, call.bnScale, call.bnBias)
    running = call.resultRunningMean, call.resultRunningVariance
    for pair in (running, (call.resultSaveMean, call.resultSaveInvVariance)):
        require(all(pair) or not any(pair), "both a mean and a variance, or neither")
    if compiles_only():
        return
    x = operand(x)
    mean = _channel_mean(x)
    variance = _channel_mean((x - mean) ** 2)
    inverse = 1 / np.sqrt(variance + call.epsilon)
    count, share = x.size // x.shape[-1], call.exponentialAverageFactor
    result = (x - mean) * inverse * scale + bias
    store(f"{call.function} y", y, result, scalar(call.alpha), scalar(call.beta))
    for name, values, alpha in (
        ("resultRunningMean", mean, share),
        ("resultRunningVariance", variance * count / (count - 1), share),
        ("resultSaveMean", mean, 1),
        ("resultSaveInvVariance", inverse, 1),
    ):
        if address := vars(call)[name]:
            store(f"{call.function} {name}", *_per_channel(x, address), values, alpha, 1 - alpha)


@entry("cudnnBatchNormalizationBackward cudnnBatchNormalizationBackwardEx")
def normalise_backward(call):
    x, dy, dx = _normalised_tensors(call, "x", "dy", "dx")
    if call.function.endswith("Ex"):
        addresses = call.bnScaleData, call.dBnScaleData, call.dBnBiasData
    else:
        addresses = call.bnScale, call.dBnScaleResult, call.dBnBiasResult
    scale, for_scale, for_bias = _per_channel(x, *addresses)
    mean, inverse = _per_channel(x, call.savedMean, call.savedInvVariance)
    if compiles_only():
        return
    x, dy = operand(x), operand(dy)
    normalised, count = (x - mean) * inverse, x.size // x.shape[-1]
    along, level = _channel_mean(dy * normalised), _channel_mean(dy)
    store(f"{call.function} dx", dx, scale * inverse * (dy - level - normalised * along))
    store(f"{call.function} dScale", for_scale, count * along)
    store(f"{call.function} dBias", for_bias, count * level)
