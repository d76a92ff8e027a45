"""Watches one card through NVML while it is being timed. Runs under tfverify's own Python."""

import threading
import time
from typing import Any

import pynvml

from tfverify.machine.probes.nvml import handles, pci_id, unless_refused, users

_PERIOD_S = 0.2
# nvmlClocksEventReasons in nvml.h, without the bit that only says "idle".
_THROTTLES = {
    0x2: "application clocks",
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x10: "sync boost",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
    0x100: "display clocks",
}

_card: Any = None
_readings: list[dict[str, Any]] = []


def _read() -> dict[str, Any]:
    def ask(query: str, *arguments: int) -> Any:
        return unless_refused(lambda: getattr(pynvml, query)(_card, *arguments))

    bits = ask("nvmlDeviceGetCurrentClocksThrottleReasons")
    if bits is None:  # later drivers have only this name
        bits = ask("nvmlDeviceGetCurrentClocksEventReasons")
    return {
        "clock_mhz": ask("nvmlDeviceGetClockInfo", pynvml.NVML_CLOCK_SM),
        "memory_clock_mhz": ask("nvmlDeviceGetClockInfo", pynvml.NVML_CLOCK_MEM),
        "celsius": ask("nvmlDeviceGetTemperature", pynvml.NVML_TEMPERATURE_GPU),
        "throttles": None if bits is None else [n for bit, n in _THROTTLES.items() if bits & bit],
        "link_width": ask("nvmlDeviceGetCurrPcieLinkWidth"),
        "users": users(_card),
    }


def _watch() -> None:
    while True:
        time.sleep(_PERIOD_S)
        _readings.append(_read())


def start(bus: str) -> None:
    global _card
    pynvml.nvmlInit()
    _card = next(handle for handle in handles() if unless_refused(lambda: pci_id(handle)) == bus)  # noqa: B023
    threading.Thread(target=_watch, daemon=True).start()


def take() -> list[dict[str, Any]]:
    """The readings since the last call, and one from now."""
    taken, _readings[:] = [*_readings, _read()], []
    return taken
