"""Read text as people save it, and write files that are whole or absent."""

import codecs
import os
import tempfile
import uuid
from pathlib import Path

from tfverify.errors import UsageError


def encoding_of(start: bytes) -> str:
    """Tell UTF-8 from the UTF-16 that PowerShell and Notepad write, with or without a BOM."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = start[0:16:2], start[1:16:2]
    if odd and all(even) and not any(odd):
        return "utf-16-le"
    if odd and all(odd) and not any(even):
        return "utf-16-be"
    return "utf-8-sig"


def read_bytes(path: Path, limit_mib: int) -> bytes:
    try:
        with path.open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > limit_mib << 20
            # A pipe has no size, so the read is bounded too.
            data = b"" if too_large else file.read((limit_mib << 20) + 1)
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    if too_large or len(data) > limit_mib << 20:
        raise UsageError(f"{path}: is larger than the limit of {limit_mib} MiB")
    return data


def read_text(path: Path, limit_mib: int) -> str:
    data = read_bytes(path, limit_mib)
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        # Older Windows editors save in the local code page. All that we parse is ASCII.
        text = data.decode("cp1252" if encoding == "utf-8-sig" else encoding, errors="replace")
    if "\0" in text:
        raise UsageError(f"{path}: is not a text file")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_writable(path: Path) -> None:
    """Find out now, not after the slow work, that `path` cannot be written."""
    try:
        if path.is_dir():
            raise UsageError(f"{path}: is a folder; give the name of a file")
        if not _is_stream(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.parent).close()
    except FileExistsError:
        raise UsageError(f"{path}: cannot be written: {path.parent} is not a folder") from None
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from None


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()


def write_atomically(path: Path, data: bytes) -> None:
    """After a kill or a full disk, `path` holds either what it held before or all of `data`."""
    try:
        if _is_stream(path):  # /dev/null or a pipe must not be replaced by a file
            path.write_bytes(data)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from None
