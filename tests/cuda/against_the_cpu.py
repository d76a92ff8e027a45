"""Runs ops on the GPU and on TensorFlow's CPU kernels, and prints their distances as JSON."""

import json

import numpy as np
import tensorflow as tf

rng = np.random.RandomState(0)


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


def lstm(x, kernel, recurrent, bias):
    """Keras's own, through cuDNN on a GPU and in plain ops on the CPU."""
    from keras.src.backend.tensorflow import rnn

    h = c = x[:, 0, :4] / 2
    if "GPU" in x.device:
        return rnn._cudnn_lstm(x, h, c, kernel, recurrent, bias, None, False, False, True)[1]
    cell = tf.keras.layers.LSTMCell(4)
    cell.built, cell.kernel, cell.recurrent_kernel, cell.bias = True, kernel, recurrent, bias
    states, outputs = [h, c], []
    for step in tf.unstack(x, axis=1):
        output, states = cell.call(step, states)
        outputs.append(output)
    return tf.stack(outputs, axis=1)


def gru(x, kernel, recurrent, bias):
    from keras.src.backend.tensorflow import rnn

    h = x[:, 0, :4] / 2
    if "GPU" in x.device:
        return rnn._cudnn_gru(x, h, kernel, recurrent, bias, None, False, False, True)[1]
    cell, outputs = tf.keras.layers.GRUCell(4), []
    cell.built, cell.kernel, cell.recurrent_kernel, cell.bias = True, kernel, recurrent, bias
    for step in tf.unstack(x, axis=1):
        outputs.append(h := cell.call(step, [h])[0])
    return tf.stack(outputs, axis=1)


def batch_norm(x, scale, offset, training=True):
    statistics = () if training else (offset, tf.exp(offset))
    y, *moments = tf.compat.v1.nn.fused_batch_norm(
        x, scale, offset, *statistics, is_training=training
    )
    return y + tf.stop_gradient(moments[0] + moments[1]) if training else y


IMAGES = normal(2, 9, 10, 5)
WITH_GRADIENTS = {
    "matmul": (lambda a, b: tf.matmul(a, b, transpose_b=True), normal(9, 33), normal(7, 33)),
    "batched": (tf.matmul, normal(3, 5, 7), normal(3, 7, 4)),
    "broadcast": (tf.matmul, normal(2, 3, 5, 7), normal(3, 7, 4)),
    "conv2d": (lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), IMAGES, normal(3, 3, 5, 6)),
    "strided": (lambda x, w: tf.nn.conv2d(x, w, (2, 3), "VALID"), IMAGES, normal(2, 4, 5, 6)),
    "conv3d": (
        lambda x, w: tf.nn.conv3d(x, w, [1] * 5, "SAME"),
        IMAGES[None],
        normal(2, 3, 3, 5, 2),
    ),
    "max-pool": (lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"), IMAGES),
    "average-pool": (lambda x: tf.nn.avg_pool2d(x, 3, 1, "SAME"), IMAGES),
    "batch-norm": (batch_norm, IMAGES, normal(5), normal(5)),
    "lstm": (lstm, normal(3, 6, 5), normal(5, 16), normal(4, 16), normal(16)),
    "gru": (gru, normal(3, 6, 5), normal(5, 12), normal(4, 12), normal(2, 12)),
    "softmax": (tf.nn.log_softmax, normal(9, 700)),
    "transpose": (lambda x: tf.transpose(x, [0, 2, 1]), normal(3, 70, 50)),
}
FORWARD = {
    "dilated": (
        lambda x, w: tf.nn.conv2d(x, w, 1, "SAME", dilations=2),
        IMAGES,
        normal(3, 3, 5, 6),
    ),
    "inference": (
        lambda *inputs: batch_norm(*inputs, training=False),
        IMAGES,
        normal(5),
        normal(5),
    ),
    "fft": (
        lambda x: tf.math.imag(tf.signal.fft2d(tf.complex(x, x * x))),
        normal(8, 32),
    ),
    "cholesky": (lambda a: tf.linalg.cholesky(a @ tf.transpose(a) + tf.eye(9)), normal(9, 9)),
    "tridiagonal": (
        tf.linalg.tridiagonal_solve,
        # cuSPARSE wants zeros where a diagonal lies outside the matrix.
        np.float32([[*normal(8), 0], normal(9) + 6, [0, *normal(8)]]),
        normal(9, 2),
    ),
}


def results(device, function, arrays, with_gradients):
    with tf.device(device):
        inputs = [tf.identity(array) for array in arrays]
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            output = function(*inputs)
        assert output.backing_device.endswith(device[1:])
        upstream = tf.constant(np.random.RandomState(1).normal(size=output.shape), tf.float32)
        return [output, *(tape.gradient(output, inputs, upstream) if with_gradients else ())]


def distance(function, *arrays, with_gradients=False):
    sides = (results(device, function, arrays, with_gradients) for device in ("/GPU:0", "/CPU:0"))
    pairs = [(a.numpy(), b.numpy()) for a, b in zip(*sides, strict=True)]
    return max(float(np.abs(a - b).max() / np.abs(b).max()) for a, b in pairs)


tf.config.set_soft_device_placement(False)
with_tf32 = {
    "matmul": distance(tf.matmul, normal(9, 99), normal(99, 9)),
    "conv2d": distance(lambda x, w: tf.nn.conv2d(x, w, 2, "SAME"), IMAGES, normal(3, 3, 5, 7)),
}
tf.config.experimental.enable_tensor_float_32_execution(False)
exact = {name: distance(*case, with_gradients=True) for name, case in WITH_GRADIENTS.items()}
exact |= {name: distance(*case) for name, case in FORWARD.items()}
print(json.dumps({"exact": exact, "tf32": with_tf32}))
