import json
from pathlib import Path

import pytest

from tests.support import TESTS
from tfverify.report.storage import read_report


def test_a_released_pass_that_was_cut_short_fails(command):
    written = json.loads((TESTS / "data/format-1/baseline.json").read_text())
    last = written["checks"][-1]
    last.update(outcome="skipped", detail="not run")
    Path("cut.json").write_text(json.dumps({**written, "left_out": [last["id"]]}))

    done = command("show", "cut.json")

    assert done.status == 1 and "interrupted" in done.out


def resaved(name, **fields):
    written = json.loads((TESTS / "data/format-1/baseline.json").read_text())
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(json.dumps(written | fields))
    return read_report(Path(name))


@pytest.mark.parametrize(
    ("name", "speed", "recorded"),
    [
        ("reports/baselines/h100/a.json", "passed", True),
        ("reports/a.json", "passed", False),
        ("reports/a.json", "inconclusive", False),
        ("reports/a.json", "slower", True),
        ("kept.json", "inconclusive", True),
    ],
)
def test_a_report_without_a_policy_gets_the_one_that_it_was_made_under(name, speed, recorded):
    assert resaved(name, comparison={"verdict": speed}).policy.recording == recorded


def test_a_null_policy_is_a_plain_runs():
    assert not resaved("a.json", policy=None).policy.gated


def test_a_ptxas_that_xla_skips_gives_way_to_the_wheels():
    tools = {"ptxas": "/usr/bin/ptxas", "ptxas_version": "11.5.119", "wheel_ptxas_version": "12.9"}
    machine = {"build": {"version": "2.22.0"}, "toolchain": tools}

    assert resaved("a.json", machine=machine).machine.toolchain.ptxas_version == "12.9"
