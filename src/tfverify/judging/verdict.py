"""The verdict. `decide` alone makes one; the rest bring a report's evidence to it."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tfverify.diagnosis.findings import Finding
from tfverify.diagnosis.rules.run import INTERRUPTED, KNOWN_BUG, NOTHING_VERIFIED
from tfverify.judging.outcomes import verdict_of
from tfverify.layers import COMPUTE, SPEED
from tfverify.report.format import FOREIGN, Check, Comparison, Policy, Report, Verdict

EXIT_STATUS: dict[Verdict, int] = {"passed": 0, "failed": 1, "slower": 10, "inconclusive": 11}
_FROM_BEST_TO_WORST: list[Verdict] = ["passed", "inconclusive", "slower", "failed"]


class Decision(NamedTuple):
    verdict: Verdict
    # For a run that fails for lack of evidence, with no finding to say so.
    cause: Finding | None = None


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=_FROM_BEST_TO_WORST.index)


def enforces(policy: Policy, speed: Verdict) -> bool:
    """A gate needs proof of speed. Any other run fails only on proof of the opposite."""
    if policy.gated:
        return speed != "passed"
    return speed in ("slower", "failed") and not policy.recording


def fails_if_strict(finding: Finding) -> bool:
    """A known bug is the release's, and nothing on the machine would cure it."""
    return finding.is_warning and finding.id != KNOWN_BUG.id


def _of_check(check: Check, policy: Policy) -> Verdict:
    needs_all = policy.gated or policy.recording
    if check.reason == "undecided" or (check.reason == "left-out" and needs_all):
        return "inconclusive"
    if check.outcome == "failed" and check.layer == SPEED.name:
        return "slower"
    return "failed" if check.outcome in ("failed", "blocked") else "passed"


def _of_comparison(comparison: Comparison | None, policy: Policy) -> Verdict:
    speed = comparison.verdict if comparison else "inconclusive"
    if comparison and comparison.judgements:
        speed = worst([speed, verdict_of(comparison.judgements)])
    return speed if enforces(policy, speed) else "passed"


def _verified_something(checks: Sequence[Check]) -> bool:
    """A device on which all of the chosen compute checks were skipped has shown nothing."""
    computing = [check for check in checks if check.layer == COMPUTE.name]
    skipped = {check.gpu for check in computing if check.reason == "left-out"}
    shown = {check.gpu for check in computing if check.outcome == "passed"}
    return skipped <= shown and any(
        c.outcome == "passed" or c.reason == "undecided" for c in checks
    )


def decide(
    expected: Collection[str],
    checks: Sequence[Check],
    findings: Iterable[Finding],
    comparison: Comparison | None,
    policy: Policy,
) -> Decision:
    """A pass needs each expected check accounted for, one that passed, and nothing against it."""
    if any(found.is_error or (policy.strict and fails_if_strict(found)) for found in findings):
        return Decision("failed")
    verdicts = {_of_check(c, policy) for c in checks if c.reason or c.outcome != "passed"}
    # After a failure, -x rightly leaves the other checks unrun.
    if "failed" not in verdicts and "failed" not in {check.outcome for check in checks}:
        unrun = {check.id for check in checks if check.reason == "not-run"}
        if missing := sorted(unrun | set(expected).difference([check.id for check in checks])):
            evidence = f"{len(missing)} of the selected checks did not run, such as {missing[0]}"
            return Decision("failed", INTERRUPTED.finding(evidence=[evidence]))
        if not _verified_something(checks):
            return Decision("failed", NOTHING_VERIFIED.finding())
    return Decision(worst([*verdicts, _of_comparison(comparison, policy)]))


def decided(report: Report) -> Report:
    """A new report, with the verdict that its evidence gives."""
    checks = report.checks
    if report.kind == FOREIGN:  # which holds nothing but timings
        checks = tuple(Check(timed.id, "passed") for timed in report.benchmarks)
    verdict, cause = decide(
        report.expected, checks, report.findings, report.comparison, report.policy
    )
    return replace(report, verdict=verdict, findings=(*report.findings, *filter(None, [cause])))


def judged_again(report: Report) -> Report:
    """A stored report, which is never better than it says, nor than its evidence shows."""
    again = decided(report)
    return report if worst([report.verdict, again.verdict]) == report.verdict else again


def gated_by(report: Report, comparison: Comparison | None) -> Verdict:
    """A run's verdict with this comparison in the place of its own. None leaves speed out."""
    speed = {check.id for check in report.checks if check.layer == SPEED.name}
    other = replace(
        report,
        verdict="failed" if report.verdict == "failed" else "passed",
        expected=tuple(id for id in report.expected if id not in speed),
        checks=tuple(check for check in report.checks if check.layer != SPEED.name),
        comparison=comparison,
        policy=Policy(gated=comparison is not None),
    )
    return judged_again(other).verdict


def of_pair(a: Report, b: Report, comparison: Comparison) -> Verdict | None:
    """Two reports that are only set side by side get no verdict."""
    return worst([gated_by(a, None), gated_by(b, comparison)]) if comparison.gated else None
