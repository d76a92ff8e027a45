"""The table of layers in a run's summary."""

from collections.abc import Callable, Iterator

from tfverify import layers
from tfverify.diagnosis.rules.limits import GPU_UNDERPERFORMS
from tfverify.layers import Layer
from tfverify.machine.facts import Machine
from tfverify.report.format import Check, Report

_STATUSES = {"failed": "FAILED", "blocked": "blocked", "passed": "ok", "skipped": "skipped"}


def _driver(machine: Machine, checks: list[Check]) -> Iterator[str]:
    if machine.driver and machine.driver.cuda:
        yield f"{machine.driver_version or 'version unknown'}, CUDA {machine.driver.cuda}"


def _device(machine: Machine, checks: list[Check]) -> Iterator[str]:
    for gpu in machine.gpus:
        memory = gpu.memory or "memory unknown"
        yield f"GPU {gpu.index}: {gpu.name}, capability {gpu.capability or 'unknown'}, {memory}"
    lacking = (c.detail.partition(": ")[2] for c in checks if c.reason == "not-supported")
    if unsupported := "; ".join(dict.fromkeys(lacking)):
        yield f"not supported: {unsupported}"


def _libraries(machine: Machine, checks: list[Check]) -> Iterator[str]:
    loaded = [
        f"{library.name} {library.version}" for library in machine.libraries if library.version
    ]
    if any(library.required for library in machine.libraries):
        yield f"{len(loaded)} of {len(machine.libraries)} load: {', '.join(loaded)}"
    elif machine.libraries:
        yield "no installed TensorFlow needs them"


def _tensorflow(machine: Machine, checks: list[Check]) -> Iterator[str]:
    runtime, build = machine.runtime, machine.build
    state = f"{machine.tensorflow_version} {'imports' if runtime else 'is installed'}"
    if build is None or (runtime and runtime.import_error):
        yield machine.tensorflow_version
    elif _worst_outcome(checks) == "blocked":
        yield f"{state}; its GPU checks need the layers above"
    else:
        yield state + (f", built for CUDA {build.cuda}" if build.cuda else "")
    yield from (c.detail for c in checks if c.id.startswith("c-api/") and c.outcome == "passed")


_FACTS: dict[Layer, Callable[[Machine, list[Check]], Iterator[str]]] = {
    layers.DRIVER: _driver,
    layers.DEVICE: _device,
    layers.LIBRARIES: _libraries,
    layers.TENSORFLOW: _tensorflow,
}


def _details(layer: Layer, checks: list[Check], machine: Machine | None) -> Iterator[str]:
    ran = [check for check in checks if check.outcome in ("passed", "failed")]
    if layer.counts_checks and ran:
        places = dict.fromkeys("the CPU" if c.gpu is None else f"GPU {c.gpu}" for c in ran)
        where = f" on {', '.join(places)}" if layer.needs > layers.Needs.FACTS else ""
        text = f"{sum(check.outcome == 'passed' for check in ran)} of {len(ran)} checks pass{where}"
        skipped = sum(check.reason in ("not-supported", "known-bug") for check in checks)
        yield f"{text}; {skipped} skipped" if skipped else text
    if layer == layers.TRAINING and ran and ran[0].gpu is None:
        yield "compared with this CPU at higher precision; a fault in both would not show"
    if layer.lists_details:
        yield from (
            c.detail
            for c in checks
            if c.outcome == "passed" or c.reason in ("not-supported", "not-compared")
        )
    if machine and layer in _FACTS:
        yield from _FACTS[layer](machine, checks)


def _worst_outcome(checks: list[Check]) -> str:
    outcomes = {str(check.outcome) for check in checks}
    return next((word for outcome, word in _STATUSES.items() if outcome in outcomes), "")


def _status(layer: Layer, checks: list[Check], report: Report) -> str:
    status = _worst_outcome(checks)
    libraries = report.machine.libraries if report.machine else ()
    if status in ("ok", "skipped") and any(check.reason == "accepted" for check in checks):
        return "accepted"
    if (layer, status) == (layers.LIBRARIES, "ok") and not any(lib.required for lib in libraries):
        return "skipped"
    slow = [finding for finding in report.findings if finding.id == GPU_UNDERPERFORMS.id]
    if (layer, status) == (layers.LIMITS, "ok") and slow:
        return "accepted" if all(finding.accepted for finding in slow) else "warning"
    return status


def layer_rows(report: Report) -> list[tuple[str, str, str]]:
    """Each layer's name and status, and a row for each of its details."""
    rows = []
    for layer in (layer for layer in layers.LAYERS.values() if layer != layers.SPEED):
        checks = [check for check in report.checks if check.layer == layer.name]
        status = _status(layer, checks, report)
        if status and not (status == "skipped" and report.device in layer.optional_on):
            details = list(filter(None, dict.fromkeys(_details(layer, checks, report.machine))))
            if status == "skipped" and not (layer == layers.LIBRARIES and details):
                details = [checks[0].detail]
            first, *rest = details or [""]
            rows += [(layer.name, status, first), *(("", "", detail) for detail in rest)]
    return rows
