"""A model for `tfverify run --workload own_model.py`."""

from __future__ import annotations

import numpy as np
import tensorflow as tf


def build() -> tuple[tf.keras.Model, np.ndarray]:
    """The model and one batch. tfverify has seeded Python, NumPy and TensorFlow by now."""
    model = tf.keras.Sequential(
        [
            tf.keras.Input((64, 64, 3)),
            tf.keras.layers.Conv2D(32, 3, activation="relu"),
            tf.keras.layers.GlobalAveragePooling2D(),
            tf.keras.layers.Dense(10),
        ]
    )
    return model, np.random.rand(32, 64, 64, 3).astype("float32")
