"""Inception v3 (Szegedy et al., 2015), in plain ops.

Keras is left out because its backend, data format and precision follow the user's settings.
"""

from __future__ import annotations

import functools
from typing import Any, Callable

import numpy as np
import tensorflow as tf

from tfverify.worker import placement
from tfverify.worker.workloads.classifier import Classifying

SIZE, CLASSES = 299, 1000

# Takes a kernel's shape. Gives the kernel and batch norm's offset, mean and variance, or for the
# last layer the kernel and the bias.
Supply = Callable[..., "list[Any]"]


class _Network:
    """Asks `supply` for each layer's weights, in the order in which Keras creates its layers."""

    def __init__(self, supply: Supply) -> None:
        self._supply = supply

    def conv(self, x: Any, filters: int, size: Any, stride: int = 1, padding: str = "SAME") -> Any:
        rows, columns = size if isinstance(size, tuple) else (size, size)
        kernel, offset, mean, variance = self._supply(rows, columns, x.shape[-1], filters)
        x = tf.nn.conv2d(x, kernel, stride, padding)
        x, _, _ = tf.compat.v1.nn.fused_batch_norm(
            x, np.ones(filters, np.float32), offset, mean, variance, 1e-3, is_training=False
        )
        return tf.nn.relu(x)

    def chain(self, x: Any, *layers: tuple[Any, ...]) -> Any:
        for layer in layers:
            x = self.conv(x, *layer)
        return x

    def mixed(self, x: Any, pooled: int, *branches: list[tuple[Any, ...]]) -> Any:
        outputs = [self.chain(x, *branch) for branch in branches]
        return tf.concat([*outputs, self.conv(tf.nn.avg_pool2d(x, 3, 1, "SAME"), pooled, 1)], 3)

    def halved(self, x: Any, *branches: list[tuple[Any, ...]]) -> Any:
        outputs = [self.chain(x, *branch[:-1], (*branch[-1], 2, "VALID")) for branch in branches]
        return tf.concat([*outputs, tf.nn.max_pool2d(x, 3, 2, "VALID")], 3)

    def forked(self, x: Any) -> Any:
        outputs = [self.conv(x, 320, 1)]
        for stem in ([(384, 1)], [(448, 1), (384, 3)]):
            y = self.chain(x, *stem)
            outputs += [self.conv(y, 384, (1, 3)), self.conv(y, 384, (3, 1))]
        return tf.concat([*outputs, self.conv(tf.nn.avg_pool2d(x, 3, 1, "SAME"), 192, 1)], 3)

    def logits(self, x: Any) -> Any:
        wide, tall = (1, 7), (7, 1)
        x = self.chain(x, (32, 3, 2, "VALID"), (32, 3, 1, "VALID"), (64, 3))
        x = self.chain(tf.nn.max_pool2d(x, 3, 2, "VALID"), (80, 1), (192, 3, 1, "VALID"))
        x = tf.nn.max_pool2d(x, 3, 2, "VALID")
        for pooled in (32, 64, 64):
            x = self.mixed(x, pooled, [(64, 1)], [(48, 1), (64, 5)], [(64, 1), (96, 3), (96, 3)])
        x = self.halved(x, [(384, 3)], [(64, 1), (96, 3), (96, 3)])
        for n in (128, 160, 160, 192):
            single = [(n, 1), (n, wide), (192, tall)]
            double = [(n, 1), (n, tall), (n, wide), (n, tall), (192, wide)]
            x = self.mixed(x, 192, [(192, 1)], single, double)
        x = self.halved(x, [(192, 1), (320, 3)], [(192, 1), (192, wide), (192, tall), (192, 3)])
        x = tf.reduce_mean(self.forked(self.forked(x)), axis=[1, 2])
        kernel, bias = self._supply(x.shape[-1], CLASSES)
        return tf.nn.bias_add(tf.matmul(x, kernel), bias)


@functools.lru_cache(maxsize=None)
def seeded_layer(index: int, *shape: int) -> list[Any]:
    """Weights that keep the signal alive, so that the logits depend on the image.

    RandomState's streams are frozen across NumPy's releases.
    """
    random = np.random.RandomState(index)
    limit = np.sqrt(6 / np.prod(shape[:-1]))
    kernel = random.uniform(-limit, limit, shape)
    # Filters that sum to zero pass on the image's features and not the mean that ReLU adds.
    kernel -= kernel.mean(axis=tuple(range(len(shape) - 1)))
    small = [random.uniform(-0.01, 0.01, shape[-1]) for _ in range(2)]
    rest = [*small, random.uniform(0.8, 1.2, shape[-1])] if len(shape) == 4 else small[:1]
    return [array.astype(np.float32) for array in (kernel, *rest)]


def network(layer_weights: Supply = seeded_layer) -> Callable[[Any], Any]:
    """Images in [-1, 1] to logits. `layer_weights` takes a layer's index and kernel shape."""

    @functools.lru_cache(maxsize=None)
    def on_device(index: int, *shape: int) -> list[Any]:
        with tf.init_scope():
            return [placement.put(array) for array in layer_weights(index, *shape)]

    def logits(images: Any) -> Any:
        order = iter(range(1000))
        return _Network(lambda *shape: on_device(next(order), *shape)).logits(images)

    return logits


def scaled(photos: Any) -> Any:
    return photos.astype(np.float32) / 127.5 - 1


def build(batch: int, photos: Any, expected: Any) -> Classifying:
    return Classifying(network(), scaled(photos), expected, batch)


def classify(photos: Any) -> Any:
    return placement.run(network(), scaled(photos))
