"""The digits, photos and reference values that ship with tfverify."""

import functools
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")

_DATA = resources.files("tfverify.fixtures") / "data"
_HELD_OUT = 1000

Labelled = tuple[NDArray[np.uint8], NDArray[np.uint8]]


@functools.cache
def digits() -> tuple[Labelled, Labelled]:
    """Digits and labels: 4,000 to train on, and 1,000 held out."""
    with (_DATA / "digits.npz").open("rb") as file, np.load(file) as data:
        images, labels = data["digits"], data["labels"]
    return (images[_HELD_OUT:], labels[_HELD_OUT:]), (images[:_HELD_OUT], labels[:_HELD_OUT])


@functools.cache
def photos() -> NDArray[np.uint8]:
    """The photos at 299 x 299. They are PNGs, so every decoder gives the same pixels."""
    pixels = []
    for name in PHOTOS:
        with (_DATA / "photos" / f"{name}.png").open("rb") as file:
            pixels.append(np.asarray(Image.open(file)))
    return np.stack(pixels)


def reference(name: str) -> Any:
    with (_DATA / f"{name}.npy").open("rb") as file:
        return np.load(file)
