"""The files that can be downloaded, and the folder that keeps them."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

_GOOGLE = "https://storage.googleapis.com/tensorflow"
_HUGGING_FACE = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")


@dataclass(frozen=True)
class Asset:
    name: str
    file: str
    url: str
    # As its publisher gives it: the algorithm, a colon and the digest.
    checksum: str


ASSETS = {
    asset.name: asset
    for asset in (
        Asset(
            "inception-v3",
            "inception-v3.safetensors",
            f"{_HUGGING_FACE}/timm/inception_v3.tv_in1k/resolve/main/model.safetensors",
            "sha256:9c452c63a67fd03a38a78c401ba12d4be0e926df63c93403de3a29f6df20fefb",
        ),
        Asset(
            "resnet-50",
            "resnet-50.safetensors",
            f"{_HUGGING_FACE}/microsoft/resnet-50/resolve/34c2154c194f829b11125337b98c8f5f9965ff19"
            "/model.safetensors",
            "sha256:9c6061af1f450bb0847e529fd742aa5066017be379c71bbf5546b198e5b13a1e",
        ),
        Asset(
            "mnist",
            "mnist.npz",
            f"{_GOOGLE}/tf-keras-datasets/mnist.npz",
            "sha256:731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1",
        ),
    )
}


def cache_folder(given: Path | None) -> Path:
    named = os.environ.get("TFVERIFY_CACHE")
    try:
        return given or Path(named or platformdirs.user_cache_dir("tfverify")).expanduser()
    except RuntimeError:  # a container's user may have no home
        return Path(".cache/tfverify")


def _checksum_matches(asset: Asset, folder: Path) -> bool:
    algorithm, _, digest = asset.checksum.partition(":")
    found = hashlib.new(algorithm, usedforsecurity=False)
    try:
        with (folder / asset.file).open("rb") as file:
            while block := file.read(1 << 20):
                found.update(block)
    except OSError:
        return False
    return found.hexdigest() == digest


def cached(asset: Asset, folder: Path) -> Path | None:
    """The asset's file, if it is there with the right checksum."""
    return folder / asset.file if _checksum_matches(asset, folder) else None
