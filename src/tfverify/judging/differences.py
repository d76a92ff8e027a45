"""How two machines differ."""

import re

from tfverify.machine.facts import Machine, Package
from tfverify.report.format import Change, Report
from tfverify.report.redaction import REDACTED, redact

ABSENT = "(none)"
# Beside TensorFlow itself, the packages whose version can change what training does.
_FOR_TRAINING = re.compile(
    r"numpy|ml-dtypes|protobuf|h5py|optree|pillow|scipy|nvidia-nccl-.*|(tf-)?keras(-.*)?"
    r"|tensorflow-(addons|datasets|hub|io|probability|text)"
)


def training_packages(machine: Machine) -> tuple[Package, ...]:
    return tuple(p for p in machine.environment.packages if _FOR_TRAINING.fullmatch(p.name))


def software(machine: Machine | None) -> dict[str, str]:
    """All that an upgrade or a setting can change, and that can change speed."""
    if machine is None:
        return {}
    cards, names = map(machine.card, machine.gpus), {"numpy": "NumPy", "keras": "Keras"}
    facts = {
        "driver": machine.driver_version,
        "driver's CUDA": machine.driver.cuda if machine.driver else "",
        "TensorFlow": machine.tensorflow_version,
        "TensorFlow's package": machine.build.distribution if machine.build else "",
        **{library.name: library.version for library in machine.libraries},
        "ptxas": machine.toolchain.ptxas_version if machine.toolchain else "",
        "Python": machine.environment.version,
        **{names.get(p.name, p.name): p.version for p in training_packages(machine)},
        "kernel": machine.host.kernel,
        "power limit": ", ".join(f"{c.power_limit_w:g} W" for c in cards if c and c.power_limit_w),
        **{f"${name}": value or '""' for name, value in machine.host.variables.items()},
    }
    return {what: value for what, value in facts.items() if value}


def _equipment(machine: Machine | None) -> dict[str, str]:
    if machine is None:
        return {}
    facts = {"CPU": machine.host.cpu_model, "cores": str(machine.host.cpu_count or "")}
    for gpu in machine.gpus:
        facts[f"GPU {gpu.index}"] = gpu.name
        facts[f"GPU {gpu.index} capability"] = gpu.capability
        facts[f"GPU {gpu.index} memory"] = gpu.memory
    return {what: value for what, value in facts.items() if value}


def _machines(*reports: Report) -> list[Machine | None]:
    """Beside a redacted report, such as a baseline, the other's paths are redacted too."""
    is_any_redacted = any(report.host == REDACTED for report in reports)
    return [(redact(r) if is_any_redacted and r.host != REDACTED else r).machine for r in reports]


def has_same_software(one: Report, other: Report) -> bool:
    first, second = map(software, _machines(one, other))
    return first == second


def changes(before: Report, after: Report) -> tuple[Change, ...]:
    was, now = ({**_equipment(each), **software(each)} for each in _machines(before, after))
    return tuple(
        Change(what=what, before=was.get(what, ABSENT), after=now.get(what, ABSENT))
        for what in {**was, **now}
        if was.get(what) != now.get(what)
    )
