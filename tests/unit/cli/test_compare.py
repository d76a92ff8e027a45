import pytest

from tests.support import machine, report, saved


def test_two_machines_are_compared_whatever_their_hardware(command):
    a, b = (
        report(names="xy"),
        report(2, names="xy", host="node2", machine=machine("A100", "575.57"), checks=()),
    )

    done = command("compare", saved("a.json", a), saved("b.json", b), "--json")

    assert done.status == 0 and done.json["geometric_mean"] == pytest.approx(2, rel=0.01)
    assert {change["what"] for change in done.json["changes"]} == {"GPU 0", "driver"}
    assert done.json["checks"][0]["after"] == "(none)"
    assert done.json["benchmarks"][0]["per_second_a"] == pytest.approx(6400, rel=0.05)


def test_an_output_never_overwrites_an_input(command):
    command("show", saved("a.json", report()), "--html=a.json").assert_refused("would overwrite")
