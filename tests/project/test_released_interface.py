"""Each release's interface still holds. A later one may add to it."""

import json
import re
import sys

import pytest

from tests import interface
from tests.support import ROOT, TESTS

RELEASES = sorted(TESTS.glob("data/release-*"))


def losses(released, now):
    for name, was in released.items():
        if isinstance(was, list):
            yield from (f"{name} lacks {item}" for item in was if item not in now[name])
        elif now[name] != was and not str(now[name]).startswith(f"{was},"):
            yield f"{name} is {now[name]}, and was {was}"


def test_options_statuses_ids_keys_and_names_are_kept():
    now = interface.observe(sys.executable)

    for release in RELEASES:
        assert list(losses(json.loads((release / "interface.json").read_text()), now)) == []


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_findings_and_the_keys_of_reports_are_kept(release):
    names = json.loads((release / "names.json").read_text())
    findings = re.findall(r"(?m)^\| `(.+?)`", (ROOT / "docs/findings.md").read_text())
    records = json.loads((ROOT / "docs/report.schema.json").read_text())["$defs"]

    now = {name: list(record["properties"]) for name, record in records.items()}

    assert list(losses(names, {"findings": findings, **now})) == []
