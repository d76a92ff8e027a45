"""The compatibility tables in tables/, as records."""

import functools
from importlib import resources
from typing import TypeVar

import msgspec

from tfverify.machine.facts import Build, Record
from tfverify.versions import numbers, release

_T = TypeVar("_T")
LAST_FOR_WINDOWS = "2.10.1"


class Release(Record, frozen=True):
    version: str
    latest: str
    python: tuple[str, str]
    cuda: str
    cudnn: str
    code: tuple[str, ...]
    bazel: str = ""
    compiler: str = ""
    pins: tuple[str, ...] = ()
    unsearched: tuple[str, ...] = ()

    def runs_python(self, version: str) -> bool:
        return numbers(self.python[0]) <= numbers(version)[:2] <= numbers(self.python[1])


class Toolkit(Record, frozen=True):
    major: int
    linux_driver: str
    windows_driver: str
    lowest: str
    highest: str = ""

    def lowest_driver(self, windows: bool) -> str:
        return self.windows_driver if windows else self.linux_driver


class LastBranch(Record, frozen=True):
    below: str
    branch: int
    below_device_id: int


class CudnnDrop(Record, frozen=True):
    cudnn: str
    below: str


class Cuda(Record, frozen=True):
    toolkits: tuple[Toolkit, ...]
    last_branches: tuple[LastBranch, ...]
    cudnn_drops: tuple[CudnnDrop, ...]
    first_drivers: dict[str, str]


def read_table(name: str, kind: type[_T]) -> _T:
    data = (resources.files("tfverify.diagnosis") / "tables" / f"{name}.toml").read_bytes()
    return msgspec.toml.decode(data, type=kind)


@functools.cache
def releases() -> tuple[Release, ...]:
    """Newest first."""
    return read_table("releases", dict[str, tuple[Release, ...]])["releases"]


@functools.cache
def cuda() -> Cuda:
    return read_table("cuda", Cuda)


def release_of(version: str) -> Release | None:
    return next((row for row in releases() if row.version == release(version)), None)


def looks_official(build: Build) -> bool:
    """NVIDIA's builds have a local version, and home-made ones mostly have another CUDA."""
    row = release_of(build.version)
    same_cuda = row is None or release(build.cuda) in ("", row.cuda)
    return same_cuda and "+" not in build.version


def toolkit_of(cuda_version: str) -> Toolkit | None:
    return next((row for row in cuda().toolkits if (row.major,) == numbers(cuda_version)[:1]), None)


def first_driver(capability: str) -> str:
    return cuda().first_drivers.get(capability, "")


def last_branch(capability: str) -> int | None:
    """The last driver branch for this capability, if later ones have dropped it."""
    lasts = (row for row in cuda().last_branches if () < numbers(capability) < numbers(row.below))
    return min((row.branch for row in lasts), default=None)


def cudnn_limit(capability: str) -> str:
    """The first cuDNN that no longer runs on this capability, or ""."""
    drops = (row for row in cuda().cudnn_drops if numbers(capability) < numbers(row.below))
    return min((row.cudnn for row in drops), key=numbers, default="") if capability else ""


def has_machine_code(code: tuple[str, ...], capability: str) -> bool:
    """Machine code for X.y runs on X.z when z >= y."""
    card = numbers(capability)
    return any(numbers(target)[:1] == card[:1] and numbers(target) <= card for target in code)


def has_code(machine_code: tuple[str, ...], ptx: tuple[str, ...], capability: str) -> bool:
    """PTX runs on its own capability and every later one."""
    has_ptx = any(numbers(target) <= numbers(capability) for target in ptx)
    return has_ptx or has_machine_code(machine_code, capability)


def runs_on(row: Release, capability: str) -> bool:
    toolkit = toolkit_of(row.cuda)
    too_new = toolkit and toolkit.highest and numbers(capability) > numbers(toolkit.highest)
    return not too_new and has_code(row.code, row.code[-1:], capability)
