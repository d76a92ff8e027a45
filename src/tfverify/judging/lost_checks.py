"""A check that passed in the baseline, on that card, must pass now."""

from tfverify.layers import CUSTOM, SPEED
from tfverify.report.format import Reason, Report, Verdict

# What a skip of such a check leads to. With the first two, the software has lost something that
# it could do. With the others, the run only lacks the evidence. A check that was left out, or whose
# finding was accepted, was the user's choice.
_VERDICTS: dict[Reason, Verdict] = {
    "not-supported": "failed",
    "known-bug": "failed",
    "not-applicable": "inconclusive",
    "not-compared": "inconclusive",
}


def lost_checks(baseline: Report, run: Report) -> tuple[Verdict, str]:
    """The verdict, and its reason. The baseline's cards must be numbered as the run's are."""
    passed = {check.id for check in baseline.checks if check.outcome == "passed"}
    skipped = [
        check
        for check in run.checks
        if check.id in passed and check.layer not in (SPEED.name, CUSTOM.name)
    ]
    for verdict in dict.fromkeys(_VERDICTS.values()):
        if lost := [check for check in skipped if _VERDICTS.get(check.reason) == verdict]:
            more = f", as are {len(lost) - 1} more" if len(lost) > 1 else ""
            first = lost[0]
            return verdict, (
                f"{first.id} passed in the baseline, and is now skipped ({first.detail}){more}"
            )
    return "passed", ""
