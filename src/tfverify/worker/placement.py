"""Keeps work on the chosen device, and proves that it ran there."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

HOST = "/device:CPU:0"

_device = HOST


class WrongResult(Exception):
    """The device gave an answer, and it is not the right one."""


def use(kind: str, exact: bool) -> None:
    """Choose "GPU" or "CPU". A child sees at most one GPU. `exact` turns TF32 off."""
    global _device
    _device = f"/device:{kind}:0"
    if kind == "GPU":
        gpus = tf.config.list_physical_devices("GPU")
        if not gpus:
            raise RuntimeError("TensorFlow lists no GPU")
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
    # With soft placement on, an op that the GPU cannot run moves to the CPU in silence.
    tf.config.set_soft_device_placement(False)
    if exact:
        tf.config.experimental.enable_tensor_float_32_execution(False)


def name() -> str:
    return _device


def scope() -> Any:
    """Put this around the call: XLA ignores a scope inside the function."""
    return tf.device(_device)


def put(array: Any) -> Any:
    with scope():
        return tf.identity(tf.constant(array))


def fetch(tensor: Any) -> Any:
    """Wait for a result and copy it back. `.device` only repeats what was asked for."""
    if not tensor.backing_device.endswith(_device):
        raise WrongResult(f"the result is on {tensor.backing_device}, not on {_device}")
    return np.asarray(tensor.numpy())


def compiled(function: Any, xla: bool = False) -> Any:
    """A `tf.function`. None of ours needs AutoGraph, which is slow to start."""
    if not xla:
        return tf.function(function, autograph=False)
    keyword = "experimental_compile" if tf.__version__.startswith("2.4.") else "jit_compile"
    return tf.function(function, autograph=False, **{keyword: True})


def run(function: Any, *arrays: Any, xla: bool = False) -> Any:
    """Trace `function`, run it on the device, and give its results as NumPy arrays."""
    with scope():
        return tf.nest.map_structure(fetch, compiled(function, xla)(*map(put, arrays)))
