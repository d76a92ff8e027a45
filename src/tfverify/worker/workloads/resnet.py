"""ResNet-50 v1.5 (He et al., 2015, with the stride in each block's 3x3), in plain ops."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfverify.worker.workloads import classifier

STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))
EPSILON = 1e-5

_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


def seeded_layer(index: int, *shape: int) -> list[Any]:
    """The layers that feed a block's sum are damped, or sixteen sums would overflow float16."""
    kernel, *rest = classifier.seeded_layer(index, *shape)
    widens = len(shape) == 4 and shape[0] == 1 and shape[3] == 4 * shape[2]
    return [kernel, 0.5 * rest[0], *rest[1:]] if widens else [kernel, *rest]


def _padding(size: int) -> list[list[int]]:
    return [[0, 0], [size // 2] * 2, [size // 2] * 2, [0, 0]]


def features(x: Any, supply: classifier.Supply) -> Any:
    """Asks for each block's shortcut, if it has one, and then for its three layers."""

    def conv(x: Any, filters: int, size: int, stride: int = 1) -> Any:
        # At stride 2, SAME pads one side only; the published weights were trained with both.
        padding = _padding(size) if stride > 1 and size > 1 else "SAME"
        layer = supply(size, size, x.shape[-1], filters)
        return classifier.convolved(x, layer, stride, padding, EPSILON)

    # After a ReLU, zeros are as good a border for a maximum as minus infinity.
    x = tf.nn.max_pool2d(tf.pad(tf.nn.relu(conv(x, 64, 7, 2)), _padding(3)), 3, 2, "VALID")
    for width, blocks in STAGES:
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            shortcut = x if block else conv(x, 4 * width, 1, stride)
            y = tf.nn.relu(conv(tf.nn.relu(conv(x, width, 1)), width, 3, stride))
            x = tf.nn.relu(conv(y, 4 * width, 1) + shortcut)
    return x


def scaled(photos: Any) -> Any:
    return (photos.astype(np.float32) / 255 - _MEAN) / _DEVIATION
