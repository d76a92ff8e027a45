"""How the host is powered, which may hold a healthy card back."""

import re
import sys
from pathlib import Path

import psutil

from tfverify.machine.environment import read_if_there


def on_battery(root: Path) -> bool | None:
    """None where there is no battery."""
    if sys.platform == "win32":
        battery = psutil.sensors_battery()
        return None if battery is None else battery.power_plugged is False
    supplies = [
        {
            name: read_if_there(supply / name).strip()
            for name in ("type", "scope", "status", "online")
        }
        for supply in root.glob("sys/class/power_supply/*")
    ]
    # A wireless mouse has a battery too, whose scope is "Device".
    batteries = [s for s in supplies if s["type"] == "Battery" and s["scope"] != "Device"]
    if not batteries:
        return None
    plugged_in = any(s["online"] == "1" and s["type"] != "Battery" for s in supplies)
    return not plugged_in and any(battery["status"] == "Discharging" for battery in batteries)


def power_mode(root: Path) -> str:
    if chosen := re.search(r"pmode:0*(\d+)", read_if_there(root / "var/lib/nvpmodel/status")):
        modes = read_if_there(root / "etc/nvpmodel.conf")
        named = re.search(rf"POWER_MODEL +ID={chosen[1]} +NAME=(\w+)", modes)
        return named[1] if named else chosen[1]
    return read_if_there(root / "sys/firmware/acpi/platform_profile").strip()
