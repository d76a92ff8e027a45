"""A pytest plugin that gives the software GPU one fault at a time, so that many share a run.

plan.json maps a check's id to the faults that the card has while that check runs.
"""

import json
from pathlib import Path

import pytest

from tfverify.plugin.selection import check_id


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item):
    faults = json.loads(Path("plan.json").read_text()).get(check_id(item), {})
    Path("faults.json").write_text(json.dumps(faults))
