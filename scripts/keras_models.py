"""Our models as Keras's users would write them, with our seeded weights."""

import re
from typing import Any

import tensorflow as tf

from tfverify.inputs import text
from tfverify.worker.workloads import inception, mnist, ptb, resnet

keras = tf.keras
layers = keras.layers


def _in_order_of_creation(model: Any, kind: str) -> list[Any]:
    found = [layer for layer in model.layers if type(layer).__name__ == kind]
    return sorted(found, key=lambda layer: int(re.sub(r".*?(_(\d+))?$", r"\2", layer.name) or 0))


def _seeded(model: Any, module: Any) -> Any:
    convolutions = _in_order_of_creation(model, "Conv2D")
    norms = _in_order_of_creation(model, "BatchNormalization")
    for index, (convolution, norm) in enumerate(zip(convolutions, norms, strict=True)):
        kernel, *statistics = module.seeded_layer(index, *convolution.kernel.shape)
        convolution.set_weights([kernel])
        norm.set_weights(statistics[0 if norm.scale else 1 :])
    dense = model.layers[-1]
    dense.set_weights(module.seeded_layer(len(convolutions), *dense.kernel.shape))
    return model


def inception_v3() -> Any:
    model = keras.applications.InceptionV3(weights=None, classifier_activation=None)
    return _seeded(model, inception)


def resnet_50() -> Any:
    """Version 1.5. The ResNet50 that Keras ships has its strides elsewhere."""

    def conv(x: Any, filters: int, size: int, stride: int = 1) -> Any:
        padded = stride > 1 and size > 1
        x = layers.ZeroPadding2D(size // 2)(x) if padded else x
        x = layers.Conv2D(filters, size, stride, "valid" if padded else "same", use_bias=False)(x)
        return layers.BatchNormalization(epsilon=1e-5)(x)

    images = keras.Input((224, 224, 3))
    x = layers.MaxPool2D(3, 2)(layers.ZeroPadding2D(1)(layers.ReLU()(conv(images, 64, 7, 2))))
    for stage, (width, blocks) in enumerate(resnet.STAGES):
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            shortcut = x if block else conv(x, 4 * width, 1, stride)
            y = layers.ReLU()(conv(layers.ReLU()(conv(x, width, 1)), width, 3, stride))
            x = layers.ReLU()(layers.Add()([conv(y, 4 * width, 1), shortcut]))
    logits = layers.Dense(1000)(layers.GlobalAveragePooling2D()(x))
    return _seeded(keras.Model(images, logits), resnet)


def mnist_model(xla: bool) -> Any:
    l2 = keras.regularizers.L2(5e-4 / 2)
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
    model.compile(keras.optimizers.SGD(0.01, momentum=0.9), loss, jit_compile=xla)
    return model


def ptb_model(xla: bool = False) -> Any:
    model = keras.Sequential([keras.Input(batch_shape=(text.BATCH, text.STEPS), dtype="int64")])
    model.add(layers.Embedding(text.VOCABULARY, ptb.WIDTH))
    for _ in range(ptb.LAYERS):
        model.add(layers.LSTM(ptb.WIDTH, return_sequences=True, stateful=True))
    model.add(layers.Dense(text.VOCABULARY))
    embedding, *gates, kernel, bias = ptb.initial_weights(text.VOCABULARY)
    model.layers[0].set_weights([embedding])
    for layer, both, gate_bias in zip(model.layers[1:-1], gates[::2], gates[1::2], strict=True):
        layer.set_weights([both[: ptb.WIDTH], both[ptb.WIDTH :], gate_bias])
    model.layers[-1].set_weights([kernel, bias])
    # Keras averages the loss over time too, which the rate and the clip make up for.
    optimizer = keras.optimizers.SGD(float(text.STEPS), global_clipnorm=5 / text.STEPS)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, jit_compile=xla)
    return model


def kernel_model(op: str, item: list[int], weights: list[int]) -> Any:
    plain = {"padding": "same", "use_bias": False}
    layer = {
        "matmul": lambda: layers.Dense(weights[-1], use_bias=False),
        "conv2d": lambda: layers.Conv2D(weights[-1], 3, **plain),
        "depthwise-conv2d": lambda: layers.DepthwiseConv2D(3, **plain),
        "conv3d": lambda: layers.Conv3D(weights[-1], 3, **plain),
    }[op]()
    return keras.Sequential([keras.Input(item, dtype=layer.compute_dtype), layer])
