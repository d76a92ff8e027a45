"""A known bug fails nothing, unless an upgrade has brought it."""

import re

from tfverify.report.format import Report


def _on_any_device(check: str) -> str:
    """Such a bug is on every card, and a new driver may number the cards anew."""
    return re.sub(r"\[gpu\d+", "[gpu", check)


def passed_in(baseline: Report, check: str) -> bool:
    wanted = _on_any_device(check)
    return any(c.outcome == "passed" and _on_any_device(c.id) == wanted for c in baseline.checks)


def newly_met(baseline: Report, run: Report) -> str:
    """The first check that the baseline passed and that now meets a known bug, in words, or ""."""
    for check in run.checks:
        if check.reason == "known-bug" and passed_in(baseline, check.id):
            return f"{check.id} passed in the baseline, and now meets {check.detail}"
    return ""
