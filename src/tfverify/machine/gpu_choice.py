"""The GPUs that --gpu names."""

import os
import re
from collections.abc import Sequence

from tfverify.errors import UsageError
from tfverify.machine.facts import Gpu


def chosen(gpus: Sequence[Gpu], names: Sequence[str]) -> tuple[Gpu, ...]:
    """A name is an index among the visible GPUs, or the start of a UUID. No name means all."""
    indices = set()
    for name in names if gpus else ():
        by_uuid = [gpu for gpu in gpus if gpu.uuid.lower().startswith(name.lower())]
        found = [gpu for gpu in gpus if gpu.index == int(name)] if name.isdecimal() else by_uuid
        if len(found) != 1:
            raise UsageError(
                f"--gpu {name}: names {len(found) or 'none'} of the {len(gpus)} visible GPUs, "
                "which are numbered from 0"
            )
        indices.add(found[0].index)
    return tuple(gpu for gpu in gpus if gpu.index in indices or not names)


def show_slices(names: Sequence[str]) -> None:
    """CUDA may show a process only the first MIG slice, unless it is told of another."""
    if names and all(re.fullmatch(r"MIG-[0-9a-f-]{36}", name) for name in names):
        os.environ.setdefault("CUDA_VISIBLE_DEVICES", ",".join(names))
