from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.machines import HEALTHY
from tests.support import report
from tfverify import known_bugs
from tfverify.child.process import ChildDied, ChildHung
from tfverify.diagnosis.rules.run import known_bug
from tfverify.fixtures.checks import Notes
from tfverify.fixtures.training import Comparing, MetKnownBug
from tfverify.judging.verdict import decided
from tfverify.known_bugs import MIRRORED_LOSS, STALE_SEGMENT_GRADIENT, KnownBug
from tfverify.machine.facts import Environment, Package
from tfverify.report.format import Policy


@pytest.mark.parametrize(
    ("error", "ends_as"),
    [
        (AssertionError("the loss is off by 9%"), MetKnownBug),
        (AssertionError("the change of weight 1 is off by 9%"), AssertionError),
        (ChildHung("the process hung while it gathered the loss"), ChildHung),
        (ChildDied("the process died while it gathered the loss"), ChildDied),
    ],
)
def test_a_bug_excuses_only_its_own_symptom(error, ends_as):
    machine = replace(HEALTHY, environment=Environment(packages=(Package("keras", "3.9.2"),)))
    comparing = Comparing(SimpleNamespace(inspection=SimpleNamespace(machine=machine)), Notes())

    with pytest.raises(ends_as), comparing.excusing(MIRRORED_LOSS):
        raise error


def test_each_bug_has_a_symptom_unless_it_is_never_provoked():
    bugs = [each for each in vars(known_bugs).values() if isinstance(each, KnownBug)]
    assert bugs and [bug.what for bug in bugs if not (bug.symptom or bug.faults)] == []


def test_a_bug_is_a_warning_only_where_an_upgrade_cures_it_and_strict_lets_it_pass():
    found = [known_bug(bug, "a release", "seen") for bug in (STALE_SEGMENT_GRADIENT, MIRRORED_LOSS)]

    assert [each.severity for each in found] == ["info", "warning"]
    assert decided(report(findings=tuple(found), policy=Policy(strict=True))).verdict == "passed"


def test_a_bug_is_known_only_in_its_releases():
    releases = (2, 15, 0), (3, 0, 5), (3, 9, 2), (3, 10, 0)

    assert list(map(MIRRORED_LOSS.is_in, releases)) == [False, True, True, False]
