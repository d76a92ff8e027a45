"""Make the reference logits of the seeded Inception v3 and ResNet-50.

They come from Keras in float64, so they check tfverify's networks as well as the device. Run it in
an environment with tfverify and TensorFlow, after changing the photos or the seeded weights, and
raise the benchmarks' `version`.
"""

from pathlib import Path

import keras_models
import numpy as np
import tensorflow as tf

from tfverify.inputs import bundled
from tfverify.worker.workloads import inception, resnet


def main() -> None:
    tf.keras.backend.set_floatx("float64")
    tf.keras.mixed_precision.set_global_policy("float64")
    for name, model, images in (
        ("inception", keras_models.inception_v3(), inception.scaled(bundled.photos(299))),
        ("resnet", keras_models.resnet_50(), resnet.scaled(bundled.photos(224))),
    ):
        logits = model(images.astype(np.float64)).numpy()
        data = Path(__file__).parent.parent / "fixtures/data"
        np.save(data / f"{name}-logits.npy", logits.astype(np.float32))
        apart = np.abs(logits[:, None] - logits).max(axis=2) / np.abs(logits).max()
        print(f"{name}: the closest two photos differ by {apart[apart > 0].min():.2g}")


if __name__ == "__main__":
    main()
