"""Finds each CUDA library as TensorFlow would, and loads it in a child."""

import os
import re
from collections.abc import Iterator

from msgspec.structs import replace

from tfverify.child.process import Child, ChildError, ChildRaised, Children
from tfverify.machine.build import known_sonames, search_paths
from tfverify.machine.elf import Elf, read_elf
from tfverify.machine.facts import Build, Environment, Library, LibraryFile
from tfverify.machine.known_names import LIBRARIES
from tfverify.machine.loader import Loader, environment_folders
from tfverify.machine.probe_failures import failure_of
from tfverify.machine.probes.api import library as library_probe

# cuDNN opens these only when an op needs them, so loading it shows nothing about them.
_CUDNN_PARTS = {
    "8": ("ops_infer", "ops_train", "cnn_infer", "cnn_train", "adv_infer", "adv_train"),
    "9": (
        "graph",
        "ops",
        "cnn",
        "adv",
        "heuristic",
        "engines_precompiled",
        "engines_runtime_compiled",
    ),
}
# These come with the system or with Python, and the loader's own message covers them.
_OURS = ("libcu", "libnv", "cu", "nv", "zlibwapi")
_DRIVER = ("libcuda.so.1", "nvcuda.dll")


def _needed(soname: str, elf: Elf) -> list[str]:
    cudnn = re.fullmatch(r"(libcudnn|cudnn)(\.so\.(\d+)|64_(\d+)\.dll)", soname)
    parts = _CUDNN_PARTS.get(cudnn[3] or cudnn[4], ()) if cudnn else ()
    needed = [*elf.needed, *(f"{cudnn[1]}_{part}{cudnn[2]}" for part in parts if cudnn)]
    return [name for name in needed if name.startswith(_OURS) and name not in _DRIVER]


def _dependencies(
    loader: Loader, file: LibraryFile, loaded: dict[str, LibraryFile], seen: set[str]
) -> Iterator[LibraryFile]:
    if not file.path or file.damage:
        return
    elf = read_elf(os.path.join(file.folder, file.soname))
    direct = [name for name in _needed(file.soname, elf) if name not in seen]
    seen.update(direct)
    for soname in direct:
        dependency = _resolve(loader, soname, elf, loaded)
        yield dependency
        yield from _dependencies(loader, dependency, loaded, seen)


def _resolve(
    loader: Loader, soname: str, caller: Elf, loaded: dict[str, LibraryFile]
) -> LibraryFile:
    """The loader looks for a name only once: whoever asks later gets the same file."""
    file = loaded.get(soname) or loader.resolve(soname, caller)
    if file.path:
        loaded[soname] = file
    return file


def _any_release(loader: Loader, name: str, caller: Elf, system: str) -> str:
    """With no build to say which, take the name found earliest on the path."""
    names = known_sonames(name, system)
    folders = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *caller.runpath]
    near = (name for folder in folders for name in names if os.path.isfile(f"{folder}/{name}"))
    anywhere = (name for name in names if loader.resolve(name, caller).path)
    return next(near, None) or next(anywhere, names[0])


def find_libraries(
    loader: Loader, environment: Environment, build: Build | None, system: str
) -> tuple[Library, ...]:
    sonames = build.sonames if build else {}
    caller = search_paths(build)
    anywhere = Elf(rpath=caller.rpath, runpath=(*caller.runpath, *environment_folders(environment)))
    loaded: dict[str, LibraryFile] = {}
    libraries = []
    for name in LIBRARIES:
        soname = sonames.get(name) or _any_release(loader, name, anywhere, system)
        required = build is not None and name in sonames and name not in build.optional
        # TensorFlow never opens a library that it can do without, so any copy will serve.
        file = _resolve(loader, soname, caller if required else anywhere, loaded)
        library = Library(
            name=name,
            file=file,
            required=required,
            dependencies=tuple(_dependencies(loader, file, loaded, {soname})),
            other_majors=() if file.path else loader.other_majors(soname),
        )
        libraries.append(library)
    return tuple(libraries)


def _load(child: Child, library: Library, deadline_s: float) -> Library:
    file = library.file
    path = os.path.join(file.folder, file.soname)
    try:
        found = child.call(deadline_s, library_probe.load, library.name, file.soname, path)
    except ChildError as error:
        last_words = ": ".join([str(error), *error.log.strip().splitlines()[-1:]])
        message = error.message if isinstance(error, ChildRaised) else last_words
        return replace(library, error=message, failure=failure_of(error))
    return replace(library, file=replace(file, path=found["path"]), version=found["version"])


def load_libraries(
    children: Children, python: str, libraries: tuple[Library, ...], deadline_s: float
) -> tuple[Library, ...]:
    """One child loads them all, in TensorFlow's order; another takes over if it dies."""
    results = []
    child = None
    for library in libraries:
        if library.file.path:
            child = child if child and child.alive else children.start(python)
            library = _load(child, library, deadline_s)
        results.append(library)
    if child:
        child.close()
    return tuple(results)
