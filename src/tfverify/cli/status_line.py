"""The progress of the command that is running, on the standard error."""

from typing import TextIO

from tfverify.progress import Progress
from tfverify.render.terminal import plain

_current: list[Progress] = []


def begin(stream: TextIO) -> Progress:
    _current[:] = [Progress(stream)]
    return _current[0]


def progress(message: str, share: float | None = None, *, keep: bool = False) -> None:
    _current[0](plain(message), share, keep=keep)
