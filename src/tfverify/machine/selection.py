"""The GPUs that --gpu names."""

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
