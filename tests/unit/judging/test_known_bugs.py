import pytest

from tests.support import report
from tfverify.diagnosis.rules.run import known_bug
from tfverify.judging.verdict import decided
from tfverify.known_bugs import MIRRORED_LOSS, STALE_SEGMENT_GRADIENT
from tfverify.report.format import Check, Policy

PASSED = Check("op-table/bags[gpu1-float32]", "passed", "training")
MET = Check("op-table/bags[gpu0-float32]", "skipped", "training", 0, "a known bug", "known-bug")
WARNING = known_bug(MIRRORED_LOSS, "keras 3.9.2", "seen")


def with_check(check, **fields):
    return report(checks=(*report().checks, check), **fields)


@pytest.mark.parametrize(("earlier", "status"), [(MET, 0), (PASSED, 1)])
def test_a_gate_fails_only_if_the_bug_is_new(gate, earlier, status):
    done = gate(with_check(earlier), with_check(MET, seed=1, findings=(WARNING,)))

    assert done.status == status and ("passed in the baseline" in done.out) == bool(status)
    assert "known-bug (warning)" in done.out


def test_a_bug_that_no_upgrade_cures_is_no_warning():
    assert known_bug(STALE_SEGMENT_GRADIENT, "tensorflow 2.22.0", "seen").severity == "info"


def test_strict_lets_it_pass():
    run = with_check(MET, findings=(WARNING,), policy=Policy(strict=True))

    assert decided(run).verdict == "passed"


def test_a_bug_is_known_only_in_its_releases():
    releases = (2, 15, 0), (3, 0, 5), (3, 9, 2), (3, 10, 0)

    assert list(map(MIRRORED_LOSS.is_in, releases)) == [False, True, True, False]
