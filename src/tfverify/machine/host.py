"""Facts from the operating system: /proc, /sys, /dev and the environment."""

import contextlib
import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import psutil

from tfverify.machine.environment import read_if_there
from tfverify.machine.facts import Host, Notebook, PciCard
from tfverify.machine.power import on_battery, power_mode
from tfverify.versions import numbers

# Only these reach a report. A prefix such as TF_ would let in TF_TOKEN_... and TF_VAR_password.
VARIABLES = (
    "CUDA_CACHE_DISABLE",
    "CUDA_CACHE_MAXSIZE",
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_DEVICE_ORDER",
    "CUDA_DIR",
    "CUDA_DISABLE_PTX_JIT",
    "CUDA_FORCE_PTX_JIT",
    "CUDA_HOME",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MODULE_LOADING",
    "CUDA_PATH",
    "CUDA_VISIBLE_DEVICES",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "NVIDIA_DRIVER_CAPABILITIES",
    "NVIDIA_TF32_OVERRIDE",
    "NVIDIA_VISIBLE_DEVICES",
    "OMP_NUM_THREADS",
    "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION",
    "PYTHONPATH",
    "TF_CUDNN_DETERMINISTIC",
    "TF_CUDNN_USE_AUTOTUNE",
    "TF_CUDNN_USE_FRONTEND",
    "TF_CUDNN_WORKSPACE_LIMIT_IN_MB",
    "TF_DETERMINISTIC_OPS",
    "TF_ENABLE_ONEDNN_OPTS",
    "TF_FORCE_GPU_ALLOW_GROWTH",
    "TF_GPU_ALLOCATOR",
    "TF_GPU_THREAD_MODE",
    "TF_MIN_GPU_MULTIPROCESSOR_COUNT",
    "TF_NUM_INTEROP_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_USE_LEGACY_KERAS",
    "TF_XLA_FLAGS",
    "XLA_FLAGS",
)
_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS, _SWITCH_CLASS = "0x03", "0x0680"
_MODULES = ("nvidia", "nvidia_uvm", "nouveau", "nova_core")
_SHELLS = ("bash", "sh", "dash", "zsh", "ksh", "fish", "csh", "tcsh", "pwsh")


def _read(path: Path) -> str:
    return read_if_there(path).strip()


def _field(text: str, pattern: str) -> str:
    found = re.search(pattern, text, re.MULTILINE)
    return found[1].strip() if found else ""


def _pci_devices(root: Path, pci_class: str) -> list[Path]:
    return [
        device
        for device in sorted(root.glob("sys/bus/pci/devices/*"))
        if _read(device / "vendor") == _NVIDIA_VENDOR
        and _read(device / "class").startswith(pci_class)
    ]


def _is_set_aside(root: Path, device: Path) -> bool:
    about = _read(root / "proc/driver/nvidia/gpus" / device.name / "information")
    return (
        _read(device / "driver_override") not in ("", "(null)", "nvidia")
        or (device / "physfn").is_symlink()
        or _field(about, r"^(?:GPU Excluded|Blacklisted):(.*)") == "Yes"
    )


def _slot_lanes(device: Path) -> int | None:
    """A port that cannot tell gives 0 or 255, and a virtual machine may have no port."""
    lanes = _read(device.resolve().parent / "max_link_width")
    return int(lanes) if lanes.isdecimal() and 1 <= int(lanes) <= 32 else None


def _pci_cards(root: Path) -> tuple[PciCard, ...]:
    return tuple(
        PciCard(
            address=device.name,
            device_id=int(_read(device / "device") or "0", 16),
            driver=(device / "driver").resolve().name if (device / "driver").is_symlink() else "",
            set_aside=_is_set_aside(root, device),
            slot_lanes=_slot_lanes(device),
        )
        for device in _pci_devices(root, _DISPLAY_CLASS)
    )


def _kernels_with_module(root: Path) -> tuple[str, ...]:
    return tuple(
        index.parent.name
        for index in sorted(root.glob("lib/modules/*/modules.dep"))
        if re.search(r"/nvidia(-current(-open)?)?\.ko", _read(index))
    )


def _installed_driver(root: Path) -> str:
    names = [path.name for path in root.glob("usr/src/nvidia*")]
    for folder in ("usr/lib/*-linux-gnu", "usr/lib/*-linux-gnu/nvidia/current", "usr/lib64"):
        names += [path.name for path in root.glob(f"{folder}/libcuda.so.*")]
    return max((_field(name, r"(\d{3}\.[\d.]+)$") for name in names), key=numbers, default="")


def _open_module(root: Path) -> bool | None:
    if loaded := _read(root / "proc/driver/nvidia/version"):
        return "Open Kernel Module" in loaded
    listed = "".join(map(_read, root.glob("lib/modules/*/modules.dep")))
    if re.search(r"nvidia[\w-]*-open[/.]", listed) or any(root.glob("usr/src/nvidia*/kernel-open")):
        return True
    return None


def _module_source(root: Path) -> Literal["", "dkms", "akmods", "prebuilt"]:
    if any(root.glob("usr/src/akmods/nvidia*")):
        return "akmods"
    if any(root.glob("lib/modules/*/kernel/nvidia-[0-9]*")):
        return "prebuilt"
    return "dkms" if any(root.glob("usr/src/nvidia*[0-9]")) else ""


def _secure_boot(root: Path) -> bool | None:
    for variable in root.glob("sys/firmware/efi/efivars/SecureBoot-*"):
        return _read(variable).endswith("\x01")
    return None


def _refuses(node: Path) -> bool:
    """A container's device rules refuse the open itself, whatever the file's mode says."""
    if node.name != "nvidiactl":  # opening a card's own node would wake the card
        return not os.access(node, os.R_OK | os.W_OK)
    try:
        os.close(os.open(node, os.O_RDWR))
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _fabric_manager(root: Path) -> str | None:
    """Its version, "" where that is unknown, or None where it is not installed."""
    if not (root / "usr/bin/nv-fabricmanager").exists():
        return None
    packages = _read(root / "var/lib/dpkg/status")
    installed = r"^Package: nvidia-fabricmanager.*\nStatus: install ok.*\n(?:.+\n)*?"
    return _field(packages, installed + r"Version: ([\d.]+)")


def _ancestors(root: Path) -> Iterator[Path]:
    pid = str(os.getppid())
    while status := _read(root / "proc" / pid / "status"):
        yield root / "proc" / pid
        pid = _field(status, r"^PPid:(.*)") or "0"


def _shell(root: Path) -> str:
    """The nearest shell above this process, since $SHELL names only the login shell."""
    if sys.platform == "win32":
        with contextlib.suppress(psutil.Error, OSError, IndexError):
            for parent in psutil.Process().parents():
                # From the command line, since Wine cannot give a process's name.
                name = Path(parent.cmdline()[0]).stem.lower()
                if name in ("cmd", "powershell", "pwsh"):
                    return "cmd" if name == "cmd" else "pwsh"
        return "pwsh"
    names = (_field(_read(process / "status"), r"^Name:(.*)") for process in _ancestors(root))
    return next((name for name in names if name in _SHELLS), "sh")


def _notebook(root: Path) -> Notebook | None:
    for process in _ancestors(root):
        if re.search(
            r"\0(ipykernel|colab_kernel)(_launcher)?\0", _read(process / "cmdline") + "\0"
        ):
            return Notebook(int(process.name), uses_gpu="/dev/nvidia" in _read(process / "maps"))
    return None


def _cpu_count() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 0


def read_host(root: Path = Path("/")) -> Host:
    cpu = _read(root / "proc/cpuinfo")
    flags = _field(cpu, r"^flags\s*:(.*)").split()
    arm_part = _field(cpu, r"^CPU part\s*:(.*)")
    kernel = _read(root / "proc/sys/kernel/osrelease") or platform.release()
    memory_kib = _field(_read(root / "proc/meminfo"), r"^MemTotal:\s*(\d+)")
    os_release = _read(root / "etc/os-release")
    modules = [line.split()[0] for line in _read(root / "proc/modules").splitlines()]
    nodes = sorted(path for path in root.glob("dev/nvidia*") if not path.is_dir())
    nodes += root.glob("dev/dxg")
    cards = _pci_cards(root)
    fabric_manager = _fabric_manager(root)
    container_marks = (".dockerenv", "run/.containerenv", ".singularity.d")
    variables = VARIABLES + (("PATH",) if sys.platform == "win32" else ())
    return Host(
        system=platform.system(),
        distributions=tuple(
            " ".join(re.findall(r'(?m)^ID(?:_LIKE)?="?([^"\n]*)', os_release)).split()
        ),
        kernel=kernel,
        architecture=platform.machine(),
        cpu_model=_field(cpu, r"^model name\s*:(.*)")
        or (f"Arm part {arm_part}" if arm_part else platform.processor()),
        cpu_count=_cpu_count(),
        avx="avx" in flags if flags else None,
        virtual="hypervisor" in flags,
        memory_mib=int(memory_kib) >> 10 if memory_kib else None,
        wsl="microsoft" in kernel.lower() or (root / "dev/dxg").exists(),
        tegra=(root / "etc/nv_tegra_release").exists()
        or "nvidia,tegra" in _read(root / "proc/device-tree/compatible"),
        container=any((root / mark).exists() for mark in container_marks)
        or "KUBERNETES_SERVICE_HOST" in os.environ,
        is_root=sys.platform != "win32" and os.geteuid() == 0,
        shell=_shell(root),
        notebook=_notebook(root),
        pci_cards=cards,
        module_version=_field(
            _read(root / "proc/driver/nvidia/version"), r"^NVRM.*?\s(\d{3}\.\d+(?:\.\d+)?)\s"
        ),
        loaded_modules=tuple(name for name in _MODULES if name in modules),
        kernels_with_module=_kernels_with_module(root) if cards else (),
        installed_driver=_installed_driver(root) if cards else "",
        open_module=_open_module(root) if cards else None,
        module_source=_module_source(root) if cards else "",
        slurm_job="SLURM_JOB_ID" in os.environ,
        secure_boot=_secure_boot(root),
        device_nodes=tuple(f"/dev/{node.name}" for node in nodes),
        refused_nodes=tuple(f"/dev/{node.name}" for node in nodes if _refuses(node)),
        fabric_manager=fabric_manager,
        fabric_manager_running=fabric_manager is not None
        and any(_read(name).startswith("nv-fabricmanage") for name in root.glob("proc/*/comm")),
        nvswitches=len(_pci_devices(root, _SWITCH_CLASS)) if cards else 0,
        on_battery=on_battery(root),
        power_mode=power_mode(root),
        variables={name: os.environ[name] for name in variables if name in os.environ},
    )
