"""The model that --workload names: its kind, and a fingerprint that changes when it does."""

import ast
import contextlib
import hashlib
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tfverify.errors import UsageError
from tfverify.files import read_bytes


@dataclass(frozen=True)
class OwnModel:
    id: str
    path: Path
    kind: str
    fingerprint: int


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while block := file.read(1 << 20):
            yield block


def _keras(path: Path) -> Iterator[bytes]:
    """Without metadata.json, which holds the time of saving."""
    try:
        with zipfile.ZipFile(path) as archive:
            archive.getinfo("config.json")
            for name in sorted(set(archive.namelist()) - {"metadata.json"}):
                yield from _blocks(archive.open(name))
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError):
        raise UsageError(f"--workload {path}: is cut off, or is not a Keras model") from None


def _saved(path: Path) -> Iterator[bytes]:
    graphs = sorted(path.glob("saved_model.pb*"))
    if not graphs:
        raise UsageError(f"--workload {path}: this folder has no saved_model.pb")
    for file in (*graphs, *sorted(path.glob("variables/*"))):
        yield from _blocks(file.open("rb"))


def _imported_names(file: Path, top: Path) -> Iterator[Path]:
    """Each import as a path without its ending, whether or not anything is there."""
    with contextlib.suppress(SyntaxError, ValueError):  # which running the model reports
        for node in ast.walk(ast.parse(read_bytes(file, limit_mib=8))):
            if isinstance(node, ast.Import):
                yield from (top.joinpath(*each.name.split(".")) for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                start = file.parent.joinpath(*[".."] * (node.level - 1)) if node.level else top
                package = start.joinpath(*(node.module or "").split("."))
                yield from (package / each.name for each in node.names)


def _modules_beside(path: Path) -> list[Path]:
    """Those that the file imports from its own folder, directly or through each other."""
    top, files = path.parent.resolve(), [path.resolve()]
    for file in files:
        for name in map(Path.resolve, _imported_names(file, top)):
            inside = (place for place in (name, *name.parents) if top in place.parents)
            found = (f for place in inside for f in (Path(f"{place}.py"), place / "__init__.py"))
            files += [module for module in found if module.is_file() and module not in files]
    return sorted(files[1:])


def _python(path: Path) -> Iterator[bytes]:
    source = read_bytes(path, limit_mib=8)
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise UsageError(f"--workload {path}: is not valid Python: {error}") from None
    names = (
        getattr(node, key, None) for node in ast.walk(tree) for key in ("name", "asname", "id")
    )
    if "build" not in names:
        raise UsageError(f"--workload {path}: defines no build() to give the model and its input")
    for text in (source, *(read_bytes(file, limit_mib=8) for file in _modules_beside(path))):
        yield b"\n".join(text.removeprefix(b"\xef\xbb\xbf").splitlines()).strip()


def read_own_model(path: Path) -> OwnModel:
    path = path.parent if path.name == "saved_model.pb" and path.exists() else path
    if not path.exists():
        raise UsageError(f"--workload {path}: no such file or folder")
    kind = "saved" if path.is_dir() else {".keras": "keras", ".py": "python"}.get(path.suffix)
    if kind is None:
        raise UsageError(f"--workload {path}: must be a .keras file, a SavedModel or a .py file")
    digest = hashlib.sha256()
    try:
        for block in {"keras": _keras, "saved": _saved, "python": _python}[kind](path):
            digest.update(block)
    except OSError as error:
        raise UsageError(f"--workload {path}: cannot be read: {error.strerror}") from None
    whole = path.absolute()
    name = re.sub(r"[^\w.]+", "-", whole.resolve().name if kind == "saved" else whole.stem)
    return OwnModel(f"own-{name.strip('-')}", whole, kind, int(digest.hexdigest()[:12], 16))
