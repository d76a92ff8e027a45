import pytest

from tests.support import report
from tfverify.report.format import Check


def on_two_cards(*reasons, **fields):
    checks = [
        Check(f"op-table/a[gpu{gpu}]", "skipped" if why else "passed", "training", gpu, "why", why)
        for gpu, why in enumerate(reasons)
    ]
    return report(checks=(*report().checks, *checks), **fields)


@pytest.mark.parametrize(
    ("reason", "status"),
    [("not-supported", 1), ("known-bug", 1), ("not-applicable", 11), ("accepted", 0)],
)
def test_a_check_that_passed_in_the_baseline_must_pass_now(gate, reason, status):
    done = gate(on_two_cards("", ""), on_two_cards("", reason, seed=1))

    assert done.status == status
    assert ("op-table/a[gpu1] passed in the baseline" in done.out) == bool(status)


def test_each_card_is_held_to_its_own_results(gate):
    before = on_two_cards("", "known-bug")

    assert gate(before, on_two_cards("", "known-bug", seed=1)).status == 0
    assert gate(before, on_two_cards("known-bug", "", seed=1)).status == 1


def test_a_report_with_no_checks_does_not_pass(gate):
    assert gate(report(), report(seed=1, checks=())).status == 1
