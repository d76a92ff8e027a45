"""One verdict: generated runs go through the real plugin, and every output must agree."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support import report, saved
from tfverify.diagnosis.findings import Finding
from tfverify.judging.verdict import EXIT_STATUS, decide
from tfverify.report.format import Check, Comparison, Policy

STATES = [
    ("passed", ""),
    ("failed", ""),
    ("blocked", ""),
    ("failed", "undecided"),
    *(("skipped", why) for why in ("not-applicable", "not-supported", "left-out", "not-run")),
]
runs = st.tuples(
    st.lists(
        st.tuples(st.sampled_from(STATES + STATES[:1] * 8), st.sampled_from(["compute", "speed"])),
        max_size=5,
    ).map(
        lambda states: [
            Check(str(n), outcome, layer, reason=why)
            for n, ((outcome, why), layer) in enumerate(states)
        ]
    ),
    st.lists(st.builds(Finding, st.just("x"), st.sampled_from(["warning", "error"])), max_size=1),
    st.none() | st.builds(Comparison, st.sampled_from(list(EXIT_STATUS))),
    st.builds(Policy, st.booleans(), st.booleans()),
)


@settings(max_examples=600)
@given(runs, st.sets(st.integers(0, 4)), st.booleans())
def test_taking_evidence_away_never_turns_a_failure_into_a_pass(run, lost, as_not_run):
    checks, findings, comparison, policy = run
    expected = [check.id for check in checks]
    fewer = [
        replace(check, outcome="skipped", reason="not-run") if n in lost else check
        for n, check in enumerate(checks)
        if as_not_run or n not in lost
    ]

    before = decide(expected, checks, findings, comparison, policy).verdict
    after = decide(expected, fewer, findings, comparison, policy).verdict

    assert after != "passed" or (before == "passed" and fewer == checks)
    if policy.gated:
        assert decide(expected, fewer, findings, None, policy).verdict != "passed"


@pytest.mark.parametrize(
    "evidence",
    [
        {"checks": (Check("a", "passed"), Check("b", "failed"))},
        {"checks": (Check("a", "passed"), Check("b", "blocked"))},
        {"findings": (Finding("wrong-result"),)},
        {"expected": ("never-ran",)},
    ],
)
def test_a_stored_pass_is_judged_again(evidence, command):
    saved("good.json", report())
    saved("all/bad.json", report(seed=1, **evidence))
    lines = ("show all/bad.json", "compare all", "compare --gate good.json all/bad.json")
    assert [command(*line.split()).status for line in lines] == [1, 1, 1]
