"""Reads NVML, under tfverify's own Python. A query that the card refuses gives None."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import pynvml

_T = TypeVar("_T")

# nvmlMemoryErrorType_t in nvml.h.
_CORRECTED, _UNCORRECTED = 0, 1
_VGPU = 2  # nvmlGpuVirtualizationMode_t


def unless_refused(query: Callable[[], _T]) -> _T | None:
    """Besides NVML's own errors: a name that is not text."""
    try:
        return query()
    except Exception:
        return None


def pci_id(handle: Any) -> str:
    """NVML pads the domain to eight digits, libcuda and /sys to four."""
    domain, _, rest = pynvml.nvmlDeviceGetPciInfo(handle).busId.lower().partition(":")
    return f"{int(domain or '0', 16):04x}:{rest}"


def users(handle: Any) -> list[dict[str, Any]]:
    found = []
    for user in unless_refused(lambda: pynvml.nvmlDeviceGetComputeRunningProcesses(handle)) or []:
        name = ""
        # The short name only: a command line may hold secrets.
        with contextlib.suppress(OSError):
            name = Path(f"/proc/{user.pid}/comm").read_text(errors="replace").strip()
        memory_mib = user.usedGpuMemory >> 20 if user.usedGpuMemory else None
        found.append({"pid": user.pid, "name": name, "memory_mib": memory_mib})
    return found


def _mig_slices(handle: Any) -> dict[str, Any]:
    slices = []
    for place in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        with contextlib.suppress(pynvml.NVMLError_NotFound):
            slices.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, place))
    uuids = (unless_refused(functools.partial(pynvml.nvmlDeviceGetUUID, piece)) for piece in slices)
    return {"mig_slices": len(slices), "slice_uuids": list(filter(None, uuids))}


def _ecc_errors(handle: Any, kind: int) -> int | None:
    since_loading = 0  # NVML_VOLATILE_ECC
    return unless_refused(lambda: pynvml.nvmlDeviceGetTotalEccErrors(handle, kind, since_loading))


def _remapped_rows(handle: Any) -> dict[str, Any]:
    corrected, uncorrected, pending, failed = pynvml.nvmlDeviceGetRemappedRows(handle)
    state = {"repair_pending": bool(pending), "repair_failed": bool(failed)}
    return {"repairs": corrected + uncorrected, **state}


def _retired_pages(handle: Any) -> dict[str, Any]:
    causes = range(pynvml.NVML_PAGE_RETIREMENT_CAUSE_COUNT)
    return {
        "repairs": sum(len(pynvml.nvmlDeviceGetRetiredPages(handle, cause)) for cause in causes),
        "repair_pending": bool(pynvml.nvmlDeviceGetRetiredPagesPendingStatus(handle)),
    }


def _health(handle: Any) -> dict[str, Any]:
    repairs = unless_refused(lambda: _remapped_rows(handle))
    return {
        "ecc_corrected": _ecc_errors(handle, _CORRECTED),
        "ecc_uncorrected": _ecc_errors(handle, _UNCORRECTED),
        "most_link_width": unless_refused(lambda: pynvml.nvmlDeviceGetMaxPcieLinkWidth(handle)),
        "link_width": unless_refused(lambda: pynvml.nvmlDeviceGetCurrPcieLinkWidth(handle)),
        **(repairs or unless_refused(lambda: _retired_pages(handle)) or {}),
    }


def _describe(handle: Any) -> dict[str, Any]:
    memory = unless_refused(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle))
    mig = unless_refused(lambda: bool(pynvml.nvmlDeviceGetMigMode(handle)[0]))
    return {
        "name": unless_refused(lambda: pynvml.nvmlDeviceGetName(handle)),
        "uuid": unless_refused(lambda: pynvml.nvmlDeviceGetUUID(handle)),
        "pci_id": unless_refused(lambda: pci_id(handle)),
        "memory_mib": memory.total >> 20 if memory else None,
        "free_mib": memory.free >> 20 if memory else None,
        "power_limit_w": unless_refused(
            lambda: pynvml.nvmlDeviceGetPowerManagementLimit(handle) / 1000
        ),
        "default_power_limit_w": unless_refused(
            lambda: pynvml.nvmlDeviceGetPowerManagementDefaultLimit(handle) / 1000
        ),
        "bus_bits": unless_refused(lambda: pynvml.nvmlDeviceGetMemoryBusWidth(handle)),
        "virtual": unless_refused(lambda: pynvml.nvmlDeviceGetVirtualizationMode(handle) == _VGPU),
        "mig": mig,
        **((mig and unless_refused(lambda: _mig_slices(handle))) or {}),
        "users": users(handle),
        **_health(handle),
    }


def handles() -> list[Any]:
    found = []
    for index in range(unless_refused(pynvml.nvmlDeviceGetCount) or 0):
        with contextlib.suppress(pynvml.NVMLError):
            found.append(pynvml.nvmlDeviceGetHandleByIndex(index))
    return found


def start() -> dict[str, Any]:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return {"code": error.value, "error": f"nvmlInit returned {error.value} ({error})"}
    return {"code": 0, "driver_version": unless_refused(pynvml.nvmlSystemGetDriverVersion)}


def cards() -> list[dict[str, Any]]:
    return [_describe(handle) for handle in handles()]
