"""cuDNN's LSTM and GRU: one layer, in one direction or both, over sequences of any lengths.

The weights are each direction's input and recurrent matrices, and then each direction's two sets
of biases. An LSTM's gates are input, forget, cell and output; a GRU's are reset, update and new.
Keras lays them out so for real cards, and a test holds this file to Keras's own layers.
"""

from dataclasses import dataclass

import numpy as np

from tests.software_gpu.libraries import calls
from tests.software_gpu.libraries.calls import entry, objects, require, support
from tests.software_gpu.libraries.memory import (
    CUDNN_CODES,
    DTYPES,
    WORKSPACE_BYTES,
    array,
    asks_for_a_workspace,
    host_array,
    operand,
    put,
    require_workspace,
    store,
)
from tests.software_gpu.process import compiles_only, has_tf32

# For each direction and step, the reserve space keeps these, each with room for four gates.
_FROM_INPUT, _FROM_STATE, _BEFORE, _TO_INPUT, _TO_STATE, _KEPT = range(6)
_PADDED_IO_ENABLED = 1
# For each reserve space, the last call that filled it.
_filled_by = {}

calls.creates_a_descriptor(
    "cudnnCreateDropoutDescriptor cudnnCreateRNNDescriptor cudnnCreateRNNDataDescriptor"
)
calls.destroys(
    "cudnnDestroyDropoutDescriptor cudnnDestroyRNNDescriptor cudnnDestroyRNNDataDescriptor"
)
asks_for_a_workspace("cudnnDropoutGetStatesSize")


def _sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def _lstm(a, b, h, c):
    """The new states, and a function from their gradients to those of all four arguments."""
    (i, f, _, o), g = _sigmoid(a + b), np.tanh(a[2] + b[2])
    cell = f * c + i * g
    squashed = np.tanh(cell)

    def back(dh, dc):
        dc = dc + dh * o * (1 - squashed**2)
        gates = dc * g * i * (1 - i), dc * c * f * (1 - f), dc * i * (1 - g**2)
        sums = np.stack([*gates, dh * squashed * o * (1 - o)])
        return sums, sums, 0, dc * f

    return o * squashed, cell, back


def _gru(a, b, h, c):
    r, z = _sigmoid(a[:2] + b[:2])
    new = np.tanh(a[2] + r * b[2])

    def back(dh, dc):
        inner = dh * (1 - z) * (1 - new**2)
        gates = inner * b[2] * r * (1 - r), dh * (h - new) * z * (1 - z)
        return np.stack([*gates, inner]), np.stack([*gates, inner * r]), dh * z, dc

    return (1 - z) * new + z * h, c, back


@dataclass(frozen=True)
class _Layer:
    gates: int
    directions: int
    inputs: int
    width: int
    dtype: type
    tf32: bool
    padded_io: bool

    def cell(self, kept):
        a, b = kept[_FROM_INPUT, : self.gates], kept[_FROM_STATE, : self.gates]
        return (_lstm if self.gates == 4 else _gru)(a, b, *kept[_BEFORE, :2])

    def rounded(self, values):
        return operand(np.ascontiguousarray(values, self.dtype), self.tf32)

    def weights(self, address):
        """For each direction: the input matrices, the recurrent ones and both sets of biases."""
        matrices = [(self.gates, self.width, size) for size in (self.inputs, self.width)]
        parts = []
        for shape in matrices * self.directions + [(2, self.gates, self.width)] * self.directions:
            parts.append(host_array(address, shape, self.dtype))
            address += parts[-1].nbytes
        biases = parts[2 * self.directions :]
        return [(*parts[2 * way : 2 * way + 2], biases[way]) for way in range(self.directions)]

    @property
    def weight_bytes(self):
        return sum(part.nbytes for direction in self.weights(4096) for part in direction)

    def states(self, address, batch):
        """A null pointer stands for zeros, or for a result that is not wanted."""
        shape = self.directions, batch, self.width
        return array(address, shape, self.dtype) if address else np.zeros(shape, self.dtype)


@entry("cudnnSetDropoutDescriptor")
def describe_dropout(call):
    assert call.dropout == 0, "no dropout"


@entry("cudnnSetRNNDescriptor_v8")
def describe(call):
    calls.ask_nvidia()
    assert call.numLayers == 1 and call.projSize == call.hiddenSize, "one layer, no projection"
    assert (call.biasMode, call.inputMode) == ("CUDNN_RNN_DOUBLE_BIAS", "CUDNN_LINEAR_INPUT")
    objects[call.rnnDesc]["layer"] = _Layer(
        {"CUDNN_LSTM": 4, "CUDNN_GRU": 3}[call.cellMode],
        2 if call.dirMode == "CUDNN_BIDIRECTIONAL" else 1,
        call.inputSize,
        call.hiddenSize,
        DTYPES[call.dataType],
        has_tf32() and call.mathType != "CUDNN_FMA_MATH",
        bool(call.auxFlags & _PADDED_IO_ENABLED),
    )


def _layer(call):
    return objects[call.rnnDesc]["layer"]


@entry("cudnnGetRNNDescriptor_v8")
def tell(call):
    layer = _layer(call)
    for address in (call.algo, call.inputMode, call.mathPrec):
        put(address, 0)
    put(call.dataType, CUDNN_CODES[layer.dtype])
    put(call.dirMode, layer.directions - 1)
    put(call.cellMode, 2 if layer.gates == 4 else 3)
    put(call.numLayers, 1)
    put(call.hiddenSize, layer.width)
    put(call.projSize, layer.width)


@entry("cudnnGetRNNWeightSpaceSize")
def weights_size(call):
    put(call.weightSpaceSize, _layer(call).weight_bytes, np.int64)


@entry("cudnnGetRNNWeightParams")
def locate_weights(call):
    start = call.weightSpace or 4096  # TensorFlow passes a null pointer, to learn the offsets
    layer = _layer(call)
    require(0 <= call.pseudoLayer < layer.directions, "a layer that exists")
    require(0 <= call.linLayerID < 2 * layer.gates, "a matrix that exists")
    for_input, recurrent, biases = layer.weights(start)[call.pseudoLayer]
    matrix = [*for_input, *recurrent][call.linLayerID]
    bias = biases.reshape(-1, layer.width, 1)[call.linLayerID]
    for part, descriptor, where in (
        (matrix, call.mDesc, call.mAddr),
        (bias, call.bDesc, call.bAddr),
    ):
        strides = [part.size, part.shape[1], 1]
        objects[descriptor].update(shape=[1, *part.shape], dtype=layer.dtype, strides=strides)
        put(where, part.ctypes.data - start + call.weightSpace, np.int64)


@entry("cudnnSetRNNDataDescriptor")
def describe_sequences(call):
    calls.ask_nvidia()
    steps, batch, width = shape = call.maxSeqLength, call.batchSize, call.vectorSize
    lengths = host_array(call.seqLengthArray, batch, np.int32).copy()
    is_whole, batch_major = (lengths == steps).all(), "BATCH_MAJOR" in call.layout
    assert call.layout.endswith("UNPACKED") or is_whole, "no packed sequences"
    strides = (width, steps * width, 1) if batch_major else None
    objects[call.rnnDataDesc].update(
        layout={"shape": shape, "strides": strides, "dtype": DTYPES[call.dataType]},
        lengths=lengths.tolist(),
        live=np.arange(steps)[:, None, None] < lengths[:, None],
        # Whole sequences in the order of time lie just as packed ones do.
        is_padded=batch_major or not is_whole,
        order=call.layout,
    )


def _reserve_shape(call):
    steps, batch, _ = objects[call.xDesc]["layout"]["shape"]
    return _layer(call).directions, steps, _KEPT, 4, batch, _layer(call).width


@entry("cudnnGetRNNTempSpaceSizes")
def space_sizes(call):
    put(call.workSpaceSize, WORKSPACE_BYTES, np.int64)
    training = call.fwdMode.endswith("TRAINING")
    put(call.reserveSpaceSize, 4 * np.prod(_reserve_shape(call)) * training, np.int64)


def _check(call):
    layer, x, y, given = _layer(call), objects[call.xDesc], objects[call.yDesc], vars(call)
    require(layer.padded_io or not x["is_padded"], "CUDNN_RNN_PADDED_IO_ENABLED, for this layout")
    require((x["order"], x["lengths"]) == (y["order"], y["lengths"]), "x and y laid out alike")
    steps, batch, _ = x["layout"]["shape"]
    for name, each, width in (("x", x, layer.inputs), ("y", y, layer.directions * layer.width)):
        require(each["layout"]["shape"] == (steps, batch, width), f"vectors of {width} in {name}")
        require(each["layout"]["dtype"] == layer.dtype, f"{name} to be of the layer's type")
    shape = [layer.directions, batch, layer.width]
    packed = {
        "shape": shape,
        "dtype": layer.dtype,
        "strides": [batch * layer.width, layer.width, 1],
    }
    states = ["hDesc", "cDesc"] if layer.gates == 4 and "cDesc" in given else ["hDesc"]
    for name in states:
        require(objects.get(given[name]) == packed, f"{name} to be packed, of shape {shape}")
    if call.devSeqLengths:
        copy = array(call.devSeqLengths, batch, np.int32).tolist()
        require(copy == x["lengths"], "devSeqLengths to be a copy of the descriptor's lengths")
    weights = given.get("weightSpace", given.get("dweightSpace"))
    require_workspace(weights, call.weightSpaceSize, layer.weight_bytes, "the weight space")
    require_workspace(call.workSpace, call.workSpaceSize)
    if given.get("fwdMode") != "CUDNN_FWD_MODE_INFERENCE":
        _check_training(call, x["lengths"])


def _check_training(call, lengths):
    needed = 4 * np.prod(_reserve_shape(call))
    require_workspace(call.reserveSpace, call.reserveSpaceSize, needed, "the reserve space")
    if "Backward" in call.function:
        # The descriptor takes an empty sequence. Keras's makers report that training fails on it.
        support(all(lengths), "no empty sequence")
        require(call.reserveSpace in _filled_by, "the reserve space of a forward pass")
    if "Weights" in call.function:
        support(call.addGrad == "CUDNN_WGRAD_MODE_ADD", "CUDNN_WGRAD_MODE_ADD")
        require("Backward" in _filled_by[call.reserveSpace], "cudnnRNNBackwardData_v8 first")
    _filled_by[call.reserveSpace] = call.function


def _arrays(call, x, y):
    """One like the input, one like the output, the reserve, and which steps are no padding."""
    _check(call)
    x, y = array(x, **objects[call.xDesc]["layout"]), array(y, **objects[call.yDesc]["layout"])
    shape = _reserve_shape(call)
    kept = array(call.reserveSpace, shape) if call.reserveSpaceSize else np.empty(shape, np.float32)
    return x, y, kept, objects[call.xDesc]["live"]


@entry("cudnnRNNForward")
def forward(call):
    layer, (x, y, kept, live) = _layer(call), _arrays(call, call.x, call.y)
    if compiles_only():
        return
    h, c = (np.float32(layer.states(at, x.shape[1])).copy() for at in (call.hx, call.cx))
    outputs = np.zeros((layer.directions, len(x), *h.shape[1:]), np.float32)
    for way, (*matrices, biases) in enumerate(layer.weights(call.weightSpace)):
        for_input, recurrent = (layer.rounded(matrix).swapaxes(1, 2) for matrix in matrices)
        for t in range(len(x))[:: -1 if way else 1]:
            step = kept[way, t]
            step[_FROM_INPUT, : layer.gates] = layer.rounded(x[t]) @ for_input
            step[_FROM_STATE, : layer.gates] = layer.rounded(h[way]) @ recurrent
            step[:_BEFORE, : layer.gates] += biases[:, :, None]
            step[_BEFORE, :2] = h[way], c[way]
            h[way], c[way] = np.where(live[t], layer.cell(step)[:2], step[_BEFORE, :2])
            outputs[way, t] = live[t] * h[way]
    store(f"{call.function} y", y, np.concatenate(outputs, axis=-1))
    store(f"{call.function} hy", layer.states(call.hy, x.shape[1]), h)
    store(f"{call.function} cy", layer.states(call.cy, x.shape[1]), c)


@entry("cudnnRNNBackwardData_v8")
def backward_data(call):
    layer, (dx, dy, kept, live) = _layer(call), _arrays(call, call.dx, call.dy)
    if compiles_only():
        return
    dh, dc = (np.float32(layer.states(at, dx.shape[1])).copy() for at in (call.dhy, call.dcy))
    upstream, total = np.split(operand(dy), layer.directions, axis=-1), 0
    for way, (for_input, recurrent, _) in enumerate(layer.weights(call.weightSpace)):
        to_input, to_state = (kept[way, :, part, : layer.gates] for part in (_TO_INPUT, _TO_STATE))
        for t in range(len(dx))[:: 1 if way else -1]:
            a, b, h, c = layer.cell(kept[way, t])[2](dh[way] + upstream[way][t], dc[way])
            to_input[t], to_state[t] = live[t] * a, live[t] * b
            h = h + (layer.rounded(b) @ layer.rounded(recurrent)).sum(axis=0)
            dh[way], dc[way] = np.where(live[t], (h, c), (dh[way], dc[way]))
        total = total + (layer.rounded(to_input) @ layer.rounded(for_input)).sum(axis=1)
    store(f"{call.function} dx", dx, total)
    store(f"{call.function} dhx", layer.states(call.dhx, dx.shape[1]), dh)
    store(f"{call.function} dcx", layer.states(call.dcx, dx.shape[1]), dc)


@entry("cudnnRNNBackwardWeights_v8")
def backward_weights(call):
    layer, (x, _, kept, _) = _layer(call), _arrays(call, call.x, call.y)
    if compiles_only():
        return
    for way, (*matrices, biases) in enumerate(layer.weights(call.dweightSpace)):
        sums = kept[way, :, _TO_INPUT:, : layer.gates].swapaxes(0, 1)
        for output, each, inputs in zip(matrices, sums, (x, kept[way, :, _BEFORE, 0]), strict=True):
            product = np.tensordot(layer.rounded(each), layer.rounded(inputs), ([0, 2], [0, 1]))
            store(call.function, output, product, beta=1)
        store(call.function, biases, sums.sum(axis=(1, 3)), beta=1)
