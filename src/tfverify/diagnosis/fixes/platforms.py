"""Advice that depends on the system and the distribution."""

from msgspec.structs import replace

from tfverify.diagnosis.findings import Finding, Fix
from tfverify.machine.facts import Machine

DRIVER_GUIDE = "https://docs.nvidia.com/datacenter/tesla/driver-installation-guide/"
_DRIVER_PAGES = {
    "arch": "https://wiki.archlinux.org/title/NVIDIA",
    "debian": "https://wiki.debian.org/NvidiaGraphicsDrivers",
    "fedora": "https://rpmfusion.org/Howto/NVIDIA",
}
ARM_BUILDS = (
    "PyPI's wheel for aarch64 is a CPU build. Use NVIDIA's container, nvcr.io/nvidia/tensorflow, "
    "or on a Jetson its wheel: https://docs.nvidia.com/deeplearning/frameworks/"
)


def worded_for(system: str, text: str) -> str:
    on_windows = text.replace("`dmesg`", "the Event Viewer's System log")
    return on_windows.replace("Reload nvidia_uvm, or r", "R") if system == "Windows" else text


def _driver_page(machine: Machine) -> str:
    family = machine.host.distributions
    if machine.host.is_windows:
        return "https://www.nvidia.com/drivers"
    return next((_DRIVER_PAGES[name] for name in family[:1] if name in _DRIVER_PAGES), DRIVER_GUIDE)


def fitted(machine: Machine, finding: Finding) -> Finding:
    """Where no command is sure, the fix names the page that has one."""
    host, summary = machine.host, finding.fix.summary
    if not finding.fix.commands and finding.severity != "info":
        if finding.id in ("driver-missing", "driver-too-old") and not (host.wsl or host.container):
            summary += f" See {_driver_page(machine)}"
        needs_a_build = finding.id in ("tensorflow-missing", "tensorflow-cpu-build")
        if needs_a_build and host.architecture == "aarch64":
            summary = ARM_BUILDS
    return replace(finding, fix=Fix(worded_for(host.system, summary), finding.fix.commands))
