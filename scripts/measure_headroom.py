"""How many times smaller each tolerance could be before this machine failed it.

Prints the least for each check, and for each benchmark that is named, as JSON on the last line.
"""

import argparse
import importlib
import json
import math
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from tfverify.benchmarks.specs import SPECS
from tfverify.closeness import Tolerance, mismatch

SUITE = Path(__file__).resolve().parent.parent / "suites/gpu"

least: dict[str, float] = {}


def note(name: str, observed: Any, expected: Any, tolerance: Tolerance) -> str:
    low, high = 0.01, 1000.0
    while high > 1.02 * low:
        factor = math.sqrt(low * high)
        narrowed = Tolerance(tolerance.value / factor, tolerance.scale / factor)
        low, high = (low, factor) if mismatch(observed, expected, narrowed) else (factor, high)
    least[name] = min(least.get(name, math.inf), round(low, 1))
    return ""


def of_the_checks(device: str) -> None:
    def noted(*compared: Any) -> str:
        return note(os.environ["PYTEST_CURRENT_TEST"].split("::test_")[1].split()[0], *compared)

    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.setattr("tfverify.fixtures.reference.mismatch", noted)
        options = [f"--device={device}", f"--report={folder}/report.json", "-q"]
        if pytest.main([str(SUITE), *options, "-k", "not speed and not mnist"]):
            raise SystemExit("the run failed")


def of_the_benchmarks(device: str, ids: list[str]) -> None:
    from tfverify.worker import placement

    placement.use(device.upper(), exact=False)
    for spec in (spec for spec in SPECS if spec.id in ids):
        version = spec.for_a_gpu() if device == "gpu" else spec
        arguments = replace(version, batch=min(spec.batch, 4)).arguments()
        module = importlib.import_module(f"tfverify.worker.workloads.{arguments.pop('workload')}")
        with pytest.MonkeyPatch.context() as patch, placement.scope():
            patch.setattr(placement, "mismatch", lambda *compared, id=spec.id: note(id, *compared))
            workload = module.build(**arguments)
            workload.check(0, placement.fetch(workload.step(0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", metavar="ID")
    parser.add_argument("--device", choices=("gpu", "cpu"), default="gpu")
    options = parser.parse_args()
    of_the_checks(options.device)
    of_the_benchmarks(options.device, options.benchmarks)
    print(json.dumps(dict(sorted(least.items(), key=lambda item: item[1]))))


if __name__ == "__main__":
    main()
