"""Dotted numbers: driver versions, library versions and compute capabilities."""

import re


def numbers(version: str | None) -> tuple[int, ...]:
    """The leading numbers of a version: (2, 22, 0) for "2.22.0rc1", and () for none."""
    found = re.match(r"\d+(\.\d+)*", version or "")
    return tuple(int(part) for part in found[0].split(".")) if found else ()


def release(version: str) -> str:
    """Major and minor: "2.22" for "2.22.0"."""
    return ".".join(map(str, numbers(version)[:2]))
