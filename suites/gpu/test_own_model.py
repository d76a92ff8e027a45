import pytest

from tfverify.fixtures.checks import NotApplicable, Notes
from tfverify.judging.model_outputs import changed_outputs
from tfverify.report.samples import Benchmark
from tfverify.run.gate import Gate

pytestmark = [
    pytest.mark.layer("workloads"),
    pytest.mark.asked_by("own_specs"),
    pytest.mark.specs("own_specs"),
]


def test_outputs_match_the_baseline(gate: Gate, benchmarked: Benchmark, notes: Notes) -> None:
    """The user's model gives the outputs that it gave in the baseline."""
    earlier, now = gate.earlier_benchmarks(), benchmarked
    if not any((before.key, before.workload) == (now.key, now.workload) for before in earlier):
        raise NotApplicable("not compared: no baseline has this model")

    changed = changed_outputs(earlier, [now])

    if changed and not gate.enforces("failed"):
        raise NotApplicable(f"a new baseline is being recorded; {changed}")
    assert not changed, changed
    notes.detail = f"{now.id} gives the baseline's outputs"
