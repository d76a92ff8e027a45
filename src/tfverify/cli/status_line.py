"""The progress of the command that is running, on the standard error."""

from typing import TextIO, cast

from tfverify.progress import Progress
from tfverify.render.terminal import plain
from tfverify.streams import Output

_current: list[tuple[Progress, Output]] = []


def begin(output: Output) -> Progress:
    _current[:] = [(Progress(cast(TextIO, output)), output)]
    return _current[0][0]


def stream() -> Output:
    return _current[0][1]


def progress(message: str, share: float | None = None, *, keep: bool = False) -> None:
    _current[0][0](plain(message), share, keep=keep)
