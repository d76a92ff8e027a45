"""Names for the sides of a comparison, from what tells them apart."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from tfverify.machine.facts import Machine
from tfverify.report.format import Report
from tfverify.report.redaction import REDACTED

_LONGEST = 28


def device_name(report: Report) -> str:
    machine = report.machine or Machine()
    names = [gpu.name for gpu in machine.gpus] if report.device == "gpu" else []
    name = names[0] if names else machine.host.cpu_model or report.device.upper()
    name = re.sub(
        r"\b(NVIDIA|GeForce|Tesla)\b|\((R|TM)\)| (\d+-Core )?Processor| CPU @.*", "", name
    )
    return " ".join(name.split())


def side_names(reports: Sequence[Report], files: Sequence[str]) -> list[str]:
    """The card if that differs, and the first of host, driver, TensorFlow and file that does."""
    machines = [report.machine or Machine() for report in reports]
    cards = [device_name(report) for report in reports]
    hosts = [report.host.replace(REDACTED, "") for report in reports]

    def tell_apart(names: Sequence[str]) -> bool:
        return all(names) and len(set(names)) == len(reports)

    if tell_apart(cards) and not tell_apart(hosts):
        return cards
    candidates = (
        hosts,
        [m.driver_version and f"driver {m.driver_version}" for m in machines],
        [m.tensorflow_version and f"TensorFlow {m.tensorflow_version}" for m in machines],
        [PurePath(file).name for file in files],
        files,
        [f"run {number + 1}" for number in range(len(reports))],
    )
    apart = next(filter(tell_apart, candidates))
    apart = [name if len(name) <= _LONGEST else f"...{name[3 - _LONGEST :]}" for name in apart]
    if len(set(cards)) == 1:
        return list(apart)
    return [f"{card} ({name})" for card, name in zip(cards, apart, strict=True)]
