import pytest

from tfverify.benchmarks.own_model import steps_of
from tfverify.benchmarks.specs import Spec
from tfverify.child.process import ChildError
from tfverify.fixtures.checks import Covered, NotApplicable, NotCompared, Notes
from tfverify.judging.model_outputs import agreements
from tfverify.judging.model_steps import Agreement, agreement
from tfverify.machine.facts import Machine
from tfverify.report.samples import Benchmark
from tfverify.run.devices import DevicePool
from tfverify.run.failures import describe_failure
from tfverify.run.gate import Gate
from tfverify.worker.api import own_steps

pytestmark = [
    pytest.mark.layer("workloads"),
    pytest.mark.asked_by("own_specs"),
    pytest.mark.specs("own_specs"),
]


def _with_the_baseline(gate: Gate, now: Benchmark) -> Agreement | None:
    return next(agreements(gate.earlier_benchmarks(), [now]), None)


def test_outputs_match_the_baseline(gate: Gate, benchmarked: Benchmark, notes: Notes) -> None:
    """Over several calls, the user's model gives the baseline's outputs and trains as it did."""
    found = _with_the_baseline(gate, benchmarked)

    if found is None:
        raise NotApplicable("not compared: no baseline has this model")
    if found.differs and not gate.enforces("failed"):
        raise NotApplicable(f"a new baseline is being recorded; {found.differs}")
    assert not found.differs, found.differs
    if found.why_not_compared:
        raise NotCompared(found.why_not_compared)
    notes.detail = f"{benchmarked.id} gives the baseline's outputs"


@pytest.mark.gpu_only
def test_outputs_match_the_cpu(
    machine: Machine, pool: DevicePool, gate: Gate, spec: Spec, benchmarked: Benchmark, notes: Notes
) -> None:
    """Where no baseline vouches for the user's model, it does what it does on the CPU."""
    assert benchmarked.steps
    if _with_the_baseline(gate, benchmarked) == Agreement() and gate.enforces("failed"):
        raise Covered("the baseline is its reference")
    not_compared = f"{spec.id} was not compared with the CPU"
    if 3 * max(benchmarked.peak_memory_mib, default=0) > (machine.host.memory_mib or float("inf")):
        raise NotCompared(f"{not_compared}: it might not fit in the host's memory")

    try:
        on_the_cpu = steps_of(pool.references.begin(own_steps.examine, **spec.options).result())
    except ChildError as error:
        raise NotCompared(f"{not_compared}, where it fails: {describe_failure(error)}") from None
    finally:
        pool.references.release()  # the user's code may have changed TensorFlow's settings there
    found = agreement(on_the_cpu, benchmarked.steps, with_the_cpu=True)

    assert not found.differs, f"{spec.id} does not do what it does on the CPU: {found.differs}"
    if found.why_not_compared:
        raise NotCompared(f"{not_compared}: {found.why_not_compared}")
    notes.detail = f"{spec.id} does what it does on the CPU, over five calls"
