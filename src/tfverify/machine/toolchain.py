"""The ptxas and libdevice that XLA would take, and the nvcc that people look at."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tfverify.machine.facts import Build, Environment, Toolchain
from tfverify.versions import numbers

_LIBDEVICE = "nvvm/libdevice/libdevice.10.bc"


def _output(program: str, flag: str) -> str:
    try:
        command = [program, flag]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace")


def _version(program: str) -> str:
    found = re.search(r"\bV(\d+\.\d+\.\d+)", _output(program, "--version")) if program else None
    return found[1] if found else ""


def _targets(ptxas: str) -> tuple[str, ...]:
    found = re.findall(r"'sm_(\d+)(\d)'", _output(ptxas, "--help")) if ptxas else []
    return tuple(sorted({f"{major}.{minor}" for major, minor in found}, key=numbers))


def _program(name: str, folder: str) -> str:
    return shutil.which(name, path=os.path.join(folder, "bin")) or "" if folder else ""


def read_toolchain(environment: Environment, build: Build) -> Toolchain:
    """XLA tries the folder in XLA_FLAGS, then PATH (for ptxas), a system toolkit, and the wheel."""
    flags = re.findall(
        r"--xla_gpu_cuda_data_dir=[\"']?([^\"']*?)[\"']?(?= +--|\s*$)",
        os.environ.get("XLA_FLAGS", ""),
    )
    data_dir = flags[-1] if flags else ""
    wheel = Path(build.folder).parent / "nvidia/cuda_nvcc"
    cuda = ".".join(build.cuda.split(".")[:2])
    roots = [f"/usr/local/cuda-{cuda}", "/usr/local/cuda"]
    if os.name == "nt":
        roots = [os.environ.get("CUDA_PATH", "")]
    if numbers(build.version) >= (2, 15):
        roots += [str(wheel), os.path.join(build.folder, "python/platform/../../cuda")]
    if environment.made_by == "conda":
        roots.append(environment.prefix)

    on_path = shutil.which("ptxas") or ""
    candidates = [_program("ptxas", data_dir), on_path, *(_program("ptxas", r) for r in roots)]
    working = ((path, version) for path in candidates if (version := _version(path)))
    ptxas, ptxas_version = next(working, ("", ""))
    libdevices = (os.path.join(root, _LIBDEVICE) for root in (data_dir, *roots) if root)
    wheel_ptxas = _program("ptxas", str(wheel)) if (wheel / _LIBDEVICE).is_file() else ""
    nvcc = shutil.which("nvcc") or _program("nvcc", "/usr/local/cuda")
    return Toolchain(
        data_dir=data_dir,
        data_dir_exists=bool(data_dir) and os.path.isfile(os.path.join(data_dir, _LIBDEVICE)),
        ptxas=ptxas,
        ptxas_version=ptxas_version,
        ptxas_targets=_targets(ptxas),
        libdevice=next(filter(os.path.isfile, libdevices), ""),
        wheel_dir=str(wheel),
        wheel_ptxas_version=_version(wheel_ptxas),
        wheel_targets=_targets(wheel_ptxas),
        nvcc=nvcc,
        nvcc_version=_version(nvcc),
    )
