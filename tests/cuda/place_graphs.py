"""Replays a run's calls on real TensorFlow. Each graph goes through the placer and is not run.

Prints, as JSON, the ops that were placed on a GPU and the calls that could not be placed.
"""

import ctypes
import importlib
import json
import pickle
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfverify.worker import placement, timing

placed, refused = set(), {}


def place(graph_def):
    with tf.Graph().as_default() as graph, placement.scope():
        tf.graph_util.import_graph_def(graph_def, name="")
        nothing = tf.no_op()
    config = tf.compat.v1.ConfigProto(allow_soft_placement=False)
    config.gpu_options.allow_growth = True
    with tf.compat.v1.Session(graph=graph, config=config) as session:
        session.run(nothing)  # the whole graph is placed before any of it runs
    assert all("GPU" in op.device for op in graph.get_operations())
    placed.update(op.type for op in graph.get_operations())


def ones(tensor):
    with tf.device(tensor.device or placement.name()):
        return tf.identity(tf.constant(np.ones(tensor.shape, tensor.dtype.as_numpy_dtype)))


def only_placed(function, xla=False):
    traced, seen = tf.function(function, autograph=False), set()

    def call(*arguments):
        concrete = traced.get_concrete_function(*arguments)
        if concrete not in seen:
            seen.add(concrete)
            place(concrete.graph.as_graph_def())
        return tf.nest.map_structure(ones, concrete.structured_outputs, expand_composites=True)

    return call


def attempt(name, *args, **kwargs):
    module, _, function = f"tfverify.worker.{name}".rpartition(".")
    try:
        getattr(importlib.import_module(module), function)(*args, **kwargs)
    except placement.WrongResult:
        pass  # nothing is computed here
    except Exception as error:
        refused[f"{name} {kwargs.get('workload', '')}".strip()] = str(error)[:900]


def bytes_copied(source, destination):
    from tfverify.worker.workloads import transfer

    counters = [
        ctypes.c_size_t.in_dll(ctypes.CDLL("libcuda.so.1"), f"standin_bytes_{way}")
        for way in ("in", "out")
    ]
    with placement.scope():
        copying = transfer.build(1, source, destination)
        before = [counter.value for counter in counters]
        for index in range(6):
            placement.fetch(copying.step(index))
    return [(counter.value - was) >> 20 for counter, was in zip(counters, before, strict=True)]


def main():
    placement.use("GPU", exact=False, count=2)
    placement.compiled, placement.expect_close = only_placed, lambda *_: None
    timing.SAMPLE_S = timing._WARM_UP_S = 0
    for call in pickle.loads(Path(sys.argv[1]).read_bytes()):
        attempt(call["name"], *call["args"], **call["kwargs"])
    image = np.ones((1, 4, 4, 1), np.float32)
    attempt("placement.run", lambda x: tf.image.resize(x, (8, 8), "bicubic"), image)
    copies = [bytes_copied("host", "device"), bytes_copied("device", "host")]
    print(json.dumps({"placed": sorted(placed), "refused": refused, "copies": copies}))


main()
