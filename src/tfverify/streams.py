"""Output that survives its reader, so that `tfverify run | head` still finishes the run."""

import io
import os
from collections.abc import Callable
from typing import Any, TextIO


class Output:
    """Never raises. After an `error`, what is written is dropped."""

    def __init__(self, stream: TextIO, before_writing: Callable[[], None] = lambda: None) -> None:
        self._before_writing = before_writing
        self._stream = stream
        self.error: OSError | None = None
        # For --redact.
        self.clean: Callable[[str], str] = str

    def write(self, text: str) -> int:
        self._before_writing()
        try:
            self._allow(text)
            self._stream.write(self.clean(text))
            self._stream.flush()
        except OSError as error:
            self.error = self.error or error
            # Else what is left in the buffer fails again when Python exits.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            self._stream.flush()
        return len(text)

    def _allow(self, text: str) -> None:
        """A fix's path must arrive whole, even if the code page lacks one of its letters."""
        stream = self._stream
        if isinstance(stream, io.TextIOWrapper) and not text.isascii():
            try:
                text.encode(stream.encoding)
            except UnicodeEncodeError:
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
