import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests import support
from tests.support import finding, ids


def junit_failures():
    return int(ElementTree.parse("junit.xml").find("testsuite").get("failures"))


def test_the_gate_from_recording_to_each_verdict(run, script):
    assert run("--record-baseline").status == 0
    gate = ("--baseline=reports/baselines", "--time-budget=0", "--junitxml=junit.xml")
    assert (run(*gate).status, junit_failures()) == (0, 0)
    assert (run(*gate, "-k", "not inception-v3-batch-8").status, junit_failures()) == (11, 1)

    script(slow=1.2)
    slower = run(*gate, "-n", "2")
    assert (slower.status, slower.report["verdict"], junit_failures()) == (10, "slower", 3)
    assert run("--time-budget=0").status == 10, "a proven slowdown fails any run"
    assert run(*gate, "--tolerance=30").status == 0

    script(slow=1, noise=0.2)
    noisy = run("--baseline=reports/baselines", "--time-budget=2")
    assert (noisy.status, "to settle it" in noisy.out) == (11, True)
    assert len(noisy.report["benchmarks"][0]["samples"]) > 5
    assert run("--time-budget=0").status == 0, "only a gate needs proof of speed"


def test_a_failed_run_is_no_baseline(run, script):
    script(faults="timing.finish=error")

    done = run("--record-baseline")

    assert (done.status, ids(done.report)) == (1, ["op-failed"])
    assert not list(Path("reports/baselines").rglob("*.json"))


def test_own_outputs_are_held_to_the_baselines(run, script):
    Path("net.py").write_text("def build(): ...")
    assert run("--workload=net.py", "--record-baseline").status == 0
    check = "own-model/outputs-match-the-baseline[cpu-own-net]"
    assert run("--workload=net.py").outcomes()[check] == "passed"

    script(output=1.1)
    changed = run("--workload=net.py")
    assert (changed.status, changed.outcomes()[check]) == (1, "failed")
    assert support.tfverify("compare", "--gate", "reports/baselines", "report.json").status == 1

    Path("net.py").write_text("def build(): return 1")
    other = run("--workload=net.py", "--baseline=reports/baselines")
    assert other.status == 11 and "the workload changed" in other.out


def test_own_outputs_may_be_infinite_if_they_stay_so(run, script):
    Path("net.py").write_text("def build(): ...")
    script(output="-inf")
    assert run("--workload=net.py", "--record-baseline").status == 0
    assert run("--workload=net.py").status == 0

    script(output=-1e30)
    done = run("--workload=net.py")

    assert done.status == 1 and "has -1e+30 for -inf" in done.out


def test_ab_calls_a_slower_side_slower(scripted_python, command):
    slow = Path("slow").absolute()
    slow.write_text(f'#!/bin/sh\nSCRIPT_SLOW=1.15 exec "{scripted_python}" "$@"\n')
    slow.chmod(0o755)

    same, slower = (
        command("ab", scripted_python, b, "--device=cpu", "--json") for b in (scripted_python, slow)
    )

    assert (same.status, slower.status) == (0, 10)
    assert slower.json["geometric_mean"] == pytest.approx(1.15, rel=0.01)


def test_ab_fails_on_a_broken_side(scripted_python, empty_python, command):
    done = command("ab", scripted_python, empty_python, "--device=cpu")

    assert done.status == 1 and "[B (TensorFlow none)] tensorflow-missing" in done.out


def test_a_gate_that_has_failed_fails_again(run, script):
    gate = ("--baseline=reports", "--time-budget=0")
    assert run("--record-baseline").status == 0
    script(slow=1.5)
    assert [run(*gate, f"--report=reports/{n}.json").status for n in range(2)] == [10, 10]


def test_a_baseline_too_noisy_to_decide_anything_gets_a_warning(run, script):
    assert ids(run("--record-baseline").report, "warning") == []
    script(noise=0.2)

    done = run("--record-baseline")

    assert (done.status, ids(done.report, "warning")) == (0, ["baseline-noisy"])
    assert "a tolerance of" in finding(done.report, "baseline-noisy")["evidence"][0]


def test_baselines_can_be_kept_elsewhere(run, script):
    assert run("--record-baseline", "--baseline-dir=kept").status == 0
    script(slow=1.3)
    assert (
        run("--baseline-dir=kept", "--time-budget=0").status == 10 and not Path("reports").exists()
    )


def test_our_benchmark_json_compares_like_a_report_and_anyone_elses_passes_no_gate(
    run, script, command
):
    for name, slow in (("a", 1), ("b", 0.5)):
        script(slow=slow)
        run(f"--benchmark-json={name}.json")
        theirs = json.loads(Path(f"{name}.json").read_text())
        del theirs["tfverify"]
        Path(f"their-{name}.json").write_text(json.dumps(theirs))

    assert command("compare", "--gate", "a.json", "b.json").status == 0
    shown = command("compare", "their-a.json", "their-b.json", "--json")
    first = shown.json["benchmarks"][0]
    assert (shown.status, first["ratio"], first["low"]) == (0, pytest.approx(0.5, rel=0.01), None)
    gated = command("compare", "--gate", "their-a.json", "their-b.json")
    assert gated.status == 11 and "gives no interval" in gated.out
