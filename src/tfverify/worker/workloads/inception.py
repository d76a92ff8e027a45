"""Inception v3 (Szegedy et al., 2015), in plain ops.

Keras is left out because its backend, data format and precision follow the user's settings.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfverify.worker.workloads import classifier
from tfverify.worker.workloads.classifier import Supply

EPSILON = 1e-3
seeded_layer = classifier.seeded_layer


class _Network:
    """Asks `supply` for each layer's weights, in the order in which Keras creates its layers."""

    def __init__(self, supply: Supply, pools_count_padding: bool) -> None:
        self._supply = supply
        self._pools_count_padding = pools_count_padding

    def averaged(self, x: Any) -> Any:
        if not self._pools_count_padding:
            return tf.nn.avg_pool2d(x, 3, 1, "SAME")
        return tf.nn.avg_pool2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 1, "VALID")

    def conv(self, x: Any, filters: int, size: Any, stride: int = 1, padding: str = "SAME") -> Any:
        rows, columns = size if isinstance(size, tuple) else (size, size)
        layer = self._supply(rows, columns, x.shape[-1], filters)
        return tf.nn.relu(classifier.convolved(x, layer, stride, padding, EPSILON))

    def chain(self, x: Any, *layers: tuple[Any, ...]) -> Any:
        for layer in layers:
            x = self.conv(x, *layer)
        return x

    def mixed(self, x: Any, pooled: int, *branches: list[tuple[Any, ...]]) -> Any:
        outputs = [self.chain(x, *branch) for branch in branches]
        return tf.concat([*outputs, self.conv(self.averaged(x), pooled, 1)], 3)

    def halved(self, x: Any, *branches: list[tuple[Any, ...]]) -> Any:
        outputs = [self.chain(x, *branch[:-1], (*branch[-1], 2, "VALID")) for branch in branches]
        return tf.concat([*outputs, tf.nn.max_pool2d(x, 3, 2, "VALID")], 3)

    def forked(self, x: Any) -> Any:
        outputs = [self.conv(x, 320, 1)]
        for stem in ([(384, 1)], [(448, 1), (384, 3)]):
            y = self.chain(x, *stem)
            outputs += [self.conv(y, 384, (1, 3)), self.conv(y, 384, (3, 1))]
        return tf.concat([*outputs, self.conv(self.averaged(x), 192, 1)], 3)

    def features(self, x: Any) -> Any:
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
        return self.forked(self.forked(x))


def features(images: Any, supply: Supply, pools_count_padding: bool = False) -> Any:
    return _Network(supply, pools_count_padding).features(images)


def scaled(photos: Any) -> Any:
    return photos.astype(np.float32) / 127.5 - 1
