"""Reads NVML, under tfverify's own Python. A query that the card does not support gives None."""

import contextlib
import ctypes
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import pynvml

_T = TypeVar("_T")

# nvmlMemoryErrorType_t in nvml.h.
_CORRECTED, _UNCORRECTED = 0, 1
_SINCE_LOADING, _EVER = 0, 1  # nvmlEccCounterType_t
_VGPU = 2  # nvmlGpuVirtualizationMode_t
_BATTERY = 1  # nvmlPowerSource_t
_RECOVERY_ACTION_FIELD, _MOST_NVLINKS, _FABRIC_COMPLETED = 230, 36, 3
# nvmlReturn_t: no power cable, a failed interrupt, the card is lost, and it needs a reset.
_FAULTS = (8, 11, 15, 16)
_UNKNOWN = 999
_CLEARING_S = 3.0
# nvmlClocksEventReasons, without the bit that only says "idle".
_THROTTLES = {
    0x2: "application clocks",
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x10: "sync boost",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
    0x100: "display clocks",
    0x200: "board limit",
    0x400: "reliability limit",
}

# Those that queries have met since the last card was described.
_faults: set[int] = set()
# When this process started the driver.
_started = 0.0


def unless_refused(query: Callable[[], _T]) -> _T | None:
    """Besides NVML's own errors: a name that is not text."""
    try:
        return query()
    except Exception as error:
        _faults.update(code for code in _FAULTS if code == getattr(error, "value", None))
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


def throttle_reasons(handle: Any) -> list[str] | None:
    bits = unless_refused(lambda: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle))
    if bits is None:  # later drivers have only this name
        bits = unless_refused(lambda: pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle))
    return None if bits is None else [name for bit, name in _THROTTLES.items() if bits & bit]


def _mig_slices(handle: Any) -> dict[str, Any]:
    slices = []
    for place in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        with contextlib.suppress(pynvml.NVMLError_NotFound):
            slices.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, place))
    uuids = (unless_refused(functools.partial(pynvml.nvmlDeviceGetUUID, piece)) for piece in slices)
    return {"mig_slices": len(slices), "slice_uuids": list(filter(None, uuids))}


def _ecc_errors(handle: Any, kind: int, since: int = _SINCE_LOADING) -> int | None:
    return unless_refused(lambda: pynvml.nvmlDeviceGetTotalEccErrors(handle, kind, since))


def _recovery_action(handle: Any) -> int | None:
    [field] = pynvml.nvmlDeviceGetFieldValues(handle, [_RECOVERY_ACTION_FIELD])
    if field.nvmlReturn:
        raise pynvml.NVMLError(field.nvmlReturn)
    return int(field.value.uiVal)


# NVML's two structures for the fabric. Many releases of nvidia-ml-py lack one or misstate it.
_FABRIC_FIELDS = (
    ("clusterUuid", ctypes.c_ubyte * 16),
    ("status", ctypes.c_uint),
    ("cliqueId", ctypes.c_uint),
    ("state", ctypes.c_ubyte),
)


class _Fabric(ctypes.Structure):
    _fields_ = _FABRIC_FIELDS


class _FabricWithHealth(ctypes.Structure):
    _fields_ = (("version", ctypes.c_uint), *_FABRIC_FIELDS, ("healthMask", ctypes.c_uint))


def _filled_in(function: str, handle: Any, structure: ctypes.Structure) -> Any:
    if status := getattr(pynvml.nvmlLib, function)(handle, ctypes.byref(structure)):
        raise pynvml.NVMLError(status)
    return structure


def _fabric(handle: Any) -> dict[str, Any] | None:
    newer = _FabricWithHealth(version=2 << 24 | ctypes.sizeof(_FabricWithHealth))
    fabric = unless_refused(lambda: _filled_in("nvmlDeviceGetGpuFabricInfoV", handle, newer))
    if fabric is None:  # before driver 550
        fabric = _filled_in("nvmlDeviceGetGpuFabricInfo", handle, _Fabric())
    state, mask = fabric.state, getattr(fabric, "healthMask", 0)
    # Two bits each, where 1 means yes: for a degraded bandwidth, and for an unhealthy route.
    degraded = 1 in (mask & 3, mask >> 4 & 3)
    facts = {"completed": state == _FABRIC_COMPLETED, "status": fabric.status, "degraded": degraded}
    return facts if state else None


def _nvlinks(handle: Any) -> dict[str, int]:
    ask = functools.partial(pynvml.nvmlDeviceGetNvLinkState, handle)
    answers = (unless_refused(functools.partial(ask, link)) for link in range(_MOST_NVLINKS))
    states = [state for state in answers if state is not None]
    return {"nvlinks": len(states), "nvlinks_up": sum(map(bool, states))} if states else {}


def _licensed(handle: Any) -> bool | None:
    found = pynvml.nvmlDeviceGetGridLicensableFeatures(handle)
    features = found.gridLicensableFeatures[: found.licensableFeaturesCount]
    return any(f.featureState for f in features) if found.isGridLicenseSupported else None


def _busy_percent(handle: Any) -> int:
    """A card with ECC looks busy while a driver that has just started clears its memory."""
    has_ecc = _ecc_errors(handle, _UNCORRECTED) is not None
    may_be_clearing = has_ecc and not unless_refused(
        lambda: pynvml.nvmlDeviceGetPersistenceMode(handle)
    )
    while (busy := pynvml.nvmlDeviceGetUtilizationRates(handle).gpu) and may_be_clearing:
        if time.monotonic() > _started + _CLEARING_S:
            break
        time.sleep(0.2)
    return int(busy)


def _at_rest(handle: Any) -> dict[str, Any]:
    return {
        "on_battery": unless_refused(lambda: pynvml.nvmlDeviceGetPowerSource(handle) == _BATTERY),
        "busy_percent": unless_refused(lambda: _busy_percent(handle)),
        "clock_mhz": unless_refused(
            lambda: pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)
        ),
        "throttle_reasons": throttle_reasons(handle) or [],
    }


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
        "ecc_uncorrected_ever": _ecc_errors(handle, _UNCORRECTED, _EVER),
        "recovery_action": unless_refused(lambda: _recovery_action(handle)),
        "fabric": unless_refused(lambda: _fabric(handle)),
        **_nvlinks(handle),
        "most_link_width": unless_refused(lambda: pynvml.nvmlDeviceGetMaxPcieLinkWidth(handle)),
        "link_width": unless_refused(lambda: pynvml.nvmlDeviceGetCurrPcieLinkWidth(handle)),
        **(repairs or unless_refused(lambda: _retired_pages(handle)) or {}),
    }


def _describe(handle: Any) -> dict[str, Any]:
    memory = unless_refused(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle))
    mig = unless_refused(lambda: bool(pynvml.nvmlDeviceGetMigMode(handle)[0]))
    virtual = unless_refused(lambda: pynvml.nvmlDeviceGetVirtualizationMode(handle) == _VGPU)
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
        "virtual": virtual,
        "licensed": unless_refused(lambda: _licensed(handle)) if virtual else None,
        "mig": mig,
        **((mig and unless_refused(lambda: _mig_slices(handle))) or {}),
        "users": users(handle),
        **_health(handle),
        **_at_rest(handle),
    }


def handles() -> list[Any]:
    found = []
    for index in range(unless_refused(pynvml.nvmlDeviceGetCount) or 0):
        with contextlib.suppress(pynvml.NVMLError):
            found.append(pynvml.nvmlDeviceGetHandleByIndex(index))
    return found


def start() -> dict[str, Any]:
    global _started
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return {"code": error.value, "error": f"nvmlInit returned {error.value} ({error})"}
    _started = time.monotonic()
    return {"code": 0, "driver_version": unless_refused(pynvml.nvmlSystemGetDriverVersion)}


def _card(index: int) -> dict[str, Any] | None:
    """None for one that this process may not use. A card that is lost may have no handle."""
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    except pynvml.NVMLError as error:
        return {"fault": error.value} if error.value in (*_FAULTS, _UNKNOWN) else None
    _faults.clear()
    facts = _describe(handle)
    return {**facts, "fault": min(_faults, default=None)}


def cards() -> list[dict[str, Any]]:
    return list(filter(None, map(_card, range(unless_refused(pynvml.nvmlDeviceGetCount) or 0))))


def hold() -> None:
    """Keeps each card started while this process lives, as persistence mode would."""
    pynvml.nvmlInit()
    handles()
