import random
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support import tfverify
from tfverify.judging.verdict import EXIT_STATUS

pytestmark = pytest.mark.usefixtures("short_table")
ENDS = ["pass"] * 9 + ["fail", "fail-once", "crash", "skip", "interrupt", "exit"]
SABOTEUR = """
import os, pytest
ENDS = {ends}

@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item):
    end = ENDS.pop(item.name, "pass") if ENDS.get(item.name) == "fail-once" else ENDS.get(item.name)
    if end == "skip":
        pytest.skip("another plugin chose to")
    if end == "exit":
        pytest.exit("another plugin chose to", returncode=0)
    if end in ("fail", "fail-once", "crash", "interrupt"):
        raise {{"crash": KeyError, "interrupt": KeyboardInterrupt}}.get(end, AssertionError)()
"""
NAMES = [
    "test_cublas_multiplies[cpu]",
    "test_timed[cpu-mnist-train-step]",
    "test_as_fast_as_the_baseline[cpu-inception-v3-batch-8]",
]


@pytest.fixture(scope="module")
def baselines(tmp_path_factory, scripted_python, short_table):
    folder = tmp_path_factory.mktemp("recorded")
    options = ("--device=cpu", f"--python={scripted_python}", "--record-baseline")
    assert tfverify("run", *options, cwd=folder).status == 0
    return folder / "reports"


@pytest.mark.xdist_group("verdict")
@pytest.mark.parametrize("seed", range(24))
def test_every_output_of_a_generated_run_agrees(seed, baselines, run, command, script, monkeypatch):
    rng = random.Random(seed)
    ends = {name: rng.choice(ENDS) for name in NAMES}
    policy = rng.choice([[], ["--record-baseline"], *[[f"--baseline={baselines}"]] * 2])
    extras = [*rng.choice([[], ["--reruns=1"]]), *rng.choice([[], [], ["-x"]])]
    script(slow=rng.choice([1, 1, 1.05, 1.5]))
    Path("saboteur.py").write_text(SABOTEUR.format(ends=ends))
    if rng.random() < 0.5:
        shutil.copytree(baselines, "reports")
    plugins = ("-p", "saboteur", "-p", "pytest_rerunfailures")

    done = run(*plugins, *policy, *extras, "--time-budget=0", "--junitxml=junit.xml")

    verdict = done.report["verdict"]
    shown = command("show", "report.json", "--json", "--junitxml=shown.xml")
    assert EXIT_STATUS[verdict] == done.status == shown.status, done.out
    assert shown.json["verdict"] == verdict and f"\n{verdict.upper()}: " in done.out
    assert command("compare", "report.json").status == done.status
    assert command("compare", "report.json", "report.json", "report.json").status == done.status
    for junit in map(ElementTree.parse, ("junit.xml", "shown.xml")):
        red = junit.findall(".//failure") + junit.findall(".//error")
        assert bool(red) == (verdict != "passed")
    if set(ends.values()) - {"pass", "skip"}:
        assert verdict != "passed"
