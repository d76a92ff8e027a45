"""TensorFlow's classic convolutional MNIST model, trained with momentum."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfverify.worker import placement

_SHAPES = ((5, 5, 1, 32), (5, 5, 32, 64), (7 * 7 * 64, 512), (512, 10))
_RATE, _DECAY, _MOMENTUM, _L2, _SEED = 0.01, 0.95, 0.9, 5e-4, 66478
_EVALUATION_BATCH = 250


def _truncated_normal(random: np.random.RandomState, shape: tuple[int, ...]) -> Any:
    values = random.normal(size=shape)
    while (far := np.abs(values) > 2).any():
        values[far] = random.normal(size=far.sum())
    return (0.1 * values).astype(np.float32)


def initial_weights() -> list[Any]:
    """Kernel and bias of each layer in turn."""
    random = np.random.RandomState(_SEED)
    weights = []
    for layer, shape in enumerate(_SHAPES):
        bias = np.full(shape[-1], 0.1 if layer else 0.0, np.float32)
        weights += [_truncated_normal(random, shape), bias]
    return weights


def scaled(digits: Any) -> Any:
    return ((digits.astype(np.float32) - 127.5) / 255).reshape(-1, 28, 28, 1)


class Training:
    def __init__(self, digits: Any, labels: Any, batch: int) -> None:
        tf.random.set_seed(_SEED)
        # One-hot floats, because int32 labels would stay in host memory.
        images, targets = scaled(digits), np.eye(10, dtype=np.float32)[labels]
        self._batches = [
            (placement.put(images[i : i + batch]), placement.put(targets[i : i + batch]))
            for i in range(0, len(images) - batch + 1, batch)
        ]
        with placement.scope():
            initial = initial_weights()
            self._weights = [tf.Variable(weight) for weight in initial]
            self._velocities = [tf.Variable(np.zeros_like(weight)) for weight in initial]
        self._train = placement.compiled(self._update)
        self._predict = placement.compiled(lambda images: self._logits(images, training=False))
        self._rate: Any = None
        self._first_loss: Any = None

    def _logits(self, x: Any, training: bool) -> Any:
        w = self._weights
        for kernel, bias in (w[0:2], w[2:4]):
            x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME"), bias))
            x = tf.nn.max_pool2d(x, 2, 2, "SAME")
        x = tf.nn.relu(tf.nn.bias_add(tf.matmul(tf.reshape(x, [x.shape[0], -1]), w[4]), w[5]))
        if training:
            x = tf.nn.dropout(x, 0.5, seed=_SEED)
        return tf.nn.bias_add(tf.matmul(x, w[6]), w[7])

    def _update(self, images: Any, targets: Any, rate: Any) -> Any:
        with tf.GradientTape() as tape:
            logits = self._logits(images, training=True)
            loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(targets, logits))
            loss += _L2 * tf.add_n([tf.nn.l2_loss(weight) for weight in self._weights[4:]])
        gradients = tape.gradient(loss, self._weights)
        for weight, velocity, gradient in zip(self._weights, self._velocities, gradients):
            tf.raw_ops.ResourceApplyMomentum(
                var=weight.handle, accum=velocity.handle, lr=rate, grad=gradient, momentum=_MOMENTUM
            )
        return loss

    def rate(self, index: int) -> float:
        return _RATE * _DECAY ** (index // len(self._batches))

    def step(self, index: int) -> Any:
        place = index % len(self._batches)
        if place == 0:
            self._rate = placement.put(np.float32(self.rate(index)))
        loss = self._train(*self._batches[place], self._rate)
        if index == 0:
            self._first_loss = loss
        return loss

    def check(self, index: int, output: Any) -> None:
        # A few steps take a third off the loss, and the L2 term keeps it above 1 for ever: the
        # decaying rate cannot shrink the weights further.
        first = float(placement.fetch(self._first_loss))
        if not 1.0 < output < 0.8 * first:
            raise placement.WrongResult(
                f"the loss went from {first:.3g} to {float(output):.3g} in {index + 1} steps; "
                f"expected between 1 and {0.8 * first:.3g}"
            )

    def error(self, digits: Any, labels: Any) -> float:
        """The share of `digits` that the model gets wrong."""
        images = scaled(digits)
        chunks = (
            images[i : i + _EVALUATION_BATCH] for i in range(0, len(images), _EVALUATION_BATCH)
        )
        logits = [placement.fetch(self._predict(placement.put(chunk))) for chunk in chunks]
        return float(np.mean(np.concatenate(logits).argmax(axis=1) != labels))


def build(batch: int, digits: Any, labels: Any) -> Training:
    return Training(digits, labels, batch)


def learn(training: list[Any], held_out: list[Any], steps: int) -> float:
    """Train for `steps` batches of 64, and give the error on the held-out digits."""
    with placement.scope():
        model = Training(training[0], training[1], batch=64)
        for index in range(steps):
            model.step(index)
        return model.error(held_out[0], held_out[1])
