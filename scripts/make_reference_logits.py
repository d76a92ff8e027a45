"""Make the reference logits of the seeded Inception v3.

They come from Keras's own InceptionV3 in float64, so they check tfverify's network as well as the
device. Run it in an environment with tfverify and TensorFlow, after changing the photos or the
seeded weights, and raise the benchmarks' `version`.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfverify.run import bundled
from tfverify.worker.workloads import inception


def _in_order_of_creation(model: Any, kind: str) -> list[Any]:
    layers = [layer for layer in model.layers if type(layer).__name__ == kind]
    return sorted(layers, key=lambda layer: int(re.sub(r".*?(_(\d+))?$", r"\2", layer.name) or 0))


def seeded_keras_model() -> Any:
    model = tf.keras.applications.InceptionV3(weights=None, classifier_activation=None)
    convolutions = _in_order_of_creation(model, "Conv2D")
    norms = _in_order_of_creation(model, "BatchNormalization")
    for index, (convolution, norm) in enumerate(zip(convolutions, norms, strict=True)):
        kernel, *statistics = inception.seeded_layer(index, *convolution.kernel.shape)
        convolution.set_weights([kernel])
        norm.set_weights(statistics)
    dense = model.layers[-1]
    dense.set_weights(inception.seeded_layer(len(convolutions), *dense.kernel.shape))
    return model


def main() -> None:
    tf.keras.backend.set_floatx("float64")
    tf.keras.mixed_precision.set_global_policy("float64")
    logits = seeded_keras_model()(inception.scaled(bundled.photos()).astype(np.float64)).numpy()
    data = Path(__file__).parent.parent / "fixtures/data"
    np.save(data / "inception-logits.npy", logits.astype(np.float32))
    apart = np.abs(logits[:, None] - logits).max(axis=2) / np.abs(logits).max()
    print(f"{logits.dtype}; the closest two photos differ by {apart[apart > 0].min():.2g}")


if __name__ == "__main__":
    main()
