"""A card's own speeds against the baseline's."""

import pytest
from msgspec.structs import replace

from tests.support import report, with_benchmark
from tfverify import __version__
from tfverify.judging.baselines import Baseline
from tfverify.judging.speed import compare
from tfverify.judging.tolerances import Tolerances
from tfverify.machine.speeds import CardSpeed, Rate
from tfverify.run.speed_findings import speed_findings

HEALTHY = CardSpeed(0, Rate(50, 51), Rate(3000, 3350), Rate(50))


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({"arithmetic": Rate(48.5, 51)}, 0, "PASSED"),
        ({"arithmetic": Rate(32.5, 51)}, 10, "32.5 TFLOP/s, against 50"),
        ({"arithmetic": Rate(47, 51)}, 11, "--continue"),
        ({"arithmetic": Rate(47, 51, runs=3)}, 10, "(arithmetic) is 6% slower"),
        ({"bandwidth": Rate(2700)}, 10, "(bandwidth)"),
        ({"bandwidth": Rate()}, 11, "did not measure it"),
        ({"link": Rate(42)}, 0, "PASSED"),
        ({"link": Rate(25)}, 10, "(link)"),
    ],
)
def test_each_speed_is_held_to_the_baselines(gate, changes, status, words):
    done = gate(report(limits=(HEALTHY,)), report(seed=1, limits=(replace(HEALTHY, **changes),)))
    assert (done.status, words in done.out) == (status, True), done.out


@pytest.mark.parametrize(("release", "warns"), [("0.2.0", False), (__version__, True)])
def test_a_speed_that_the_baseline_lacks_is_in_the_last_line(gate, release, warns):
    before = report(limits=(replace(HEALTHY, link=Rate()),), tfverify=release)
    run = report(seed=1, limits=(replace(HEALTHY, link=Rate(3)),))

    done = gate(before, run)

    assert done.status == 0 and "Not judged: card on GPU 0 (link)." in done.out.splitlines()[-1]
    comparison = compare(Baseline("a", before), run, Tolerances(), gated=True)
    findings = speed_findings(replace(run, comparison=comparison), Tolerances())
    assert [finding.id for finding in findings] == (["not-judged"] if warns else [])


def test_a_tolerance_holds_for_them(gate):
    sides = (
        report(limits=(HEALTHY,)),
        report(seed=1, limits=(replace(HEALTHY, arithmetic=Rate(40)),)),
    )
    assert [gate(*sides, f"--tolerance={t}").status for t in ("30", "arithmetic=30")] == [0, 0]


@pytest.mark.parametrize(
    ("id", "factor", "status"),
    [
        ("copy-device-to-device", 1.06, 11),
        ("copy-host-to-device", 1.2, 0),
        ("copy-host-to-device", 1.5, 10),
    ],
)
def test_a_copy_has_the_tolerance_of_what_it_measures(gate, id, factor, status):
    sides = (with_benchmark(report(f, 0, [id]), bound="host") for f in (1, factor))
    assert gate(*sides).status == status
