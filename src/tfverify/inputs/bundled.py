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
def photos(size: int = 299) -> NDArray[np.uint8]:
    """The photos' centres. They are PNGs and are not resized, so the pixels never vary."""
    pixels = []
    for name in PHOTOS:
        with (_DATA / "photos" / f"{name}.png").open("rb") as file:
            pixels.append(np.asarray(Image.open(file)))
    middle = slice((299 - size) // 2, (299 + size) // 2)
    return np.stack(pixels)[:, middle, middle]


@functools.cache
def labels() -> list[str]:
    """ImageNet's classes, in the order of the logits."""
    return (_DATA / "imagenet-labels.txt").read_text().splitlines()


def reference(name: str) -> Any:
    with (_DATA / f"{name}.npy").open("rb") as file:
        return np.load(file)
