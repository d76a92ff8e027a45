"""Our step time over that of a bare TensorFlow loop and of Keras, on the same models.

The contenders take turns in one process, in a shuffled order, with XLA off for all of them. Each
ratio has a one-sided 95% upper bound from the paired rounds. Run it on an otherwise idle machine.
"""

import argparse
import math
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from make_reference_logits import seeded_keras_model

from tfverify.gate import student
from tfverify.run import bundled
from tfverify.run.catalog import SPECS, Spec
from tfverify.worker import placement, timing
from tfverify.worker.workloads import inception, mnist

keras = tf.keras
Sampler = Callable[[], float]


def sampler(step: Callable[[int], Any]) -> Sampler:
    """Seconds per step over at least 50 ms, as ours are."""

    def sample() -> float:
        start, steps = time.perf_counter(), 0
        while time.perf_counter() - start < timing.SAMPLE_S:
            output, steps = step(steps), steps + 1
        np.asarray(output)
        return (time.perf_counter() - start) / steps

    return sample


def fit_sampler(model: Any, batches: Any, steps: int = 3) -> Sampler:
    """Only the steps count: what `fit` does before its first and after its last is left out."""
    marks: list[float] = []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_: marks.append(time.perf_counter())
    )

    def sample() -> float:
        marks.clear()
        model.fit(batches, steps_per_epoch=steps + 1, verbose=0, callbacks=[clock])
        return (max(marks) - min(marks)) / steps

    return sample


def keras_mnist() -> Any:
    layers, l2 = keras.layers, keras.regularizers.L2(5e-4 / 2)
    model = keras.Sequential([keras.Input((28, 28, 1))])
    for filters in (32, 64):
        model.add(layers.Conv2D(filters, 5, padding="same", activation="relu"))
        model.add(layers.MaxPool2D(padding="same"))
    model.add(layers.Flatten())
    model.add(layers.Dense(512, "relu", kernel_regularizer=l2, bias_regularizer=l2))
    model.add(layers.Dropout(0.5))
    model.add(layers.Dense(10, kernel_regularizer=l2, bias_regularizer=l2))
    model.set_weights(mnist.initial_weights())
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.01, momentum=0.9), loss, jit_compile=False)
    return model


def training_rivals(make: Callable[[], Any], batches: list[tuple[Any, Any]]) -> dict[str, Sampler]:
    model = make()

    def bare(x: Any, y: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.add_n([model.loss(y, model(x, training=True)), *model.losses])
        weights = model.trainable_variables
        model.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return loss

    step, tensors = tf.function(bare), tf.nest.map_structure(tf.constant, batches)
    dataset = tf.data.Dataset.from_tensor_slices(tuple(map(np.stack, zip(*batches, strict=True))))
    return {
        "bare loop": sampler(lambda i: step(*tensors[i % len(tensors)])),
        "Keras fit": fit_sampler(make(), dataset.cache().repeat()),
    }


def mnist_rivals(spec: Spec) -> dict[str, Sampler]:
    (digits, labels), _ = bundled.digits()
    images, targets = mnist.scaled(digits), np.eye(10, dtype=np.float32)[labels]
    starts = range(0, 16 * spec.batch, spec.batch)
    return training_rivals(
        keras_mnist, [(images[i : i + spec.batch], targets[i : i + spec.batch]) for i in starts]
    )


def inference_rivals(model: Any, images: Any, batch: int) -> dict[str, Sampler]:
    model.compile(jit_compile=False)
    batches = [tf.constant(images[(np.arange(batch) + i) % len(images)]) for i in range(4)]
    predict = tf.function(lambda x: model(x, training=False))
    return {
        "bare loop": sampler(lambda i: predict(batches[i % 4])),
        "Keras predict_on_batch": sampler(lambda i: model.predict_on_batch(batches[i % 4])),
    }


def inception_rivals(spec: Spec) -> dict[str, Sampler]:
    return inference_rivals(seeded_keras_model(), inception.scaled(bundled.photos()), spec.batch)


RIVALS = {"mnist": mnist_rivals, "inception": inception_rivals}


def race(spec: Spec, rounds: int) -> None:
    timing.start(**spec.arguments())
    samplers = {"ours": timing.sample, **RIVALS[spec.workload](spec)}
    times: dict[str, list[float]] = {name: [] for name in samplers}
    for _ in range(2 + rounds):
        for name in random.sample(list(samplers), len(samplers)):
            times[name].append(samplers[name]())
    timing.finish()
    ours = times.pop("ours")[2:]
    for name, theirs in times.items():
        logs = [math.log(a / b) for a, b in zip(ours, theirs[2:], strict=True)]
        mean, error = statistics.fmean(logs), statistics.stdev(logs) / math.sqrt(rounds)
        bound = math.exp(mean + student.quantile(0.05, rounds - 1) * error)
        print(
            f"{spec.id:<32} over {name:<23} {math.exp(mean):.3f}, upper bound {bound:.3f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", help="benchmarks to run (default: all)")
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()
    placement.use("GPU" if tf.config.list_physical_devices("GPU") else "CPU", exact=False)
    tf.config.set_soft_device_placement(True)  # Keras's input pipeline needs it
    for spec in SPECS:
        if spec.id in options.ids or not options.ids:
            race(spec, options.rounds)


if __name__ == "__main__":
    main()
