"""Verdicts and exit statuses, on simulated and recorded samples."""

import json
import math
import random
import re
from collections import Counter

import measure_gate
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec import convert
from msgspec.structs import replace
from simulation import benchmark, noisy_samples, quiet_samples

from tests.support import TESTS, machine, report, with_benchmark
from tfverify.judging.comparison import ComparisonFamily, judge
from tfverify.judging.outcomes import wants_more_samples
from tfverify.judging.tolerances import Tolerances
from tfverify.machine.speeds import Conditions
from tfverify.report.samples import Benchmark, bound_by


@pytest.mark.parametrize(
    ("after", "status", "said"),
    [
        (report(1, 1), 0, "within tolerance"),
        (report(1, 1, host="node2", machine=machine("H100", "590.1")), 0, "590.1"),
        (report(0.8, 1), 0, "faster"),
        (report(0.2, 1), 0, "hard to believe"),
        (report(1.2, 1), 10, "slower"),
        (report(1.05, 1), 11, "to settle it"),
        (report(names=()), 11, "the later run does not have it"),
        (report(names=("renamed",)), 11, "the baseline does not have it"),
        (report(machine=machine("NVIDIA A100")), 11, "other hardware"),
        (report(left_out=("ops/*",)), 11, "left checks out"),
        (report(1.2, verdict="failed"), 1, "FAILED"),
        (with_benchmark(report(), batch=32), 11, "the workload changed"),
        (with_benchmark(report(), workload_version=2), 11, "the workload changed"),
        (with_benchmark(report(), samples=((0.01, 0.01),)), 11, "at least 3 processes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_case_has_its_status(gate, after, status, said):
    done = gate(report(created="2026-01-01"), after)

    assert (done.status, said in done.out) == (status, True), done.out


def test_a_stored_verdict_on_speed_is_not_believed(gate):
    assert gate(report(), report(1, 1, verdict="slower")).status == 0


def test_a_tolerance_can_be_set_for_one_benchmark(gate):
    before, after = report(names="ab"), report(1.2, 1, names="ab")

    assert gate(before, after, "--tolerance=a=30").status == 10
    assert gate(before, after, "--tolerance=a=30", "--tolerance=b=30").status == 0


@pytest.mark.parametrize(
    ("field", "factor", "status"),
    [
        ("first_call_s", 1.5, 0),
        ("first_call_s", 12, 10),
        ("peak_memory_mib", 1.1, 0),
        ("peak_memory_mib", 1.5, 10),
    ],
)
def test_first_calls_and_memory_have_looser_tolerances(gate, field, factor, status):
    before, after = (
        with_benchmark(report(), **{field: (each,) * 5}) for each in (2.0, 2.0 * factor)
    )

    assert gate(before, after).status == status


def test_peak_memory_is_judged_apart_from_the_autotuners_choice():
    """Each process adds one of three workspaces, the largest as big as all the rest."""
    rng, usual = random.Random(0), report().benchmarks[0]

    def outcome(growth):
        before, after = (
            replace(usual, peak_memory_mib=tuple(mib + rng.choice((0, 20, 100)) for _ in range(5)))
            for mib in (100, 100 * growth)
        )
        return judge([before], [after], Tolerances())[-1].outcome

    unchanged, doubled = (Counter(outcome(growth) for _ in range(2000)) for growth in (1, 2))

    assert unchanged["within tolerance"] > 1900 and unchanged["slower"] < 5
    assert doubled["slower"] > 1600 and doubled["within tolerance"] < 20


def test_the_cards_state_explains_a_slowdown(gate):
    hot = Conditions(
        clock_mhz=210, throttle_reasons=("power brake",), other_users=("miner (pid 7)",)
    )
    before = with_benchmark(report(), conditions=Conditions(clock_mhz=1980))

    out = gate(before, with_benchmark(report(2, 1), conditions=hot)).out

    assert "210 MHz, against 1980" in out and "power brake" in out and "miner" in out


def test_changed_outputs_fail_a_gate_and_rounding_does_not(gate):
    def giving(*values):
        return with_benchmark(report(), outputs=(values,))

    assert gate(giving(0.1, 0.9), giving(0.101, 0.899)).status == 0
    assert gate(giving(0.1, 0.9), giving(0.2, 0.8)).status == 1


@pytest.mark.parametrize("live", [False, True], ids=["five processes", "repeated looks"])
def test_error_rates_with_3_percent_of_noise_on_the_host(live):
    same, host, card = (
        measure_gate.rates(measure_gate.simulated_runs(60, 0.03, *factors), live)
        for factors in ((1, 1), (1.3, 1), (1, 1.1))
    )

    assert same["passed"] >= 0.95 and same["slower"] == host["passed"] == 0
    assert card["slower"] >= 0.95


@pytest.mark.parametrize("within", [0.03, 0.05])
def test_noise_on_the_host_does_not_buy_a_pass(within):
    runs = measure_gate.simulated_runs(40, 0.03, host=1.15, within=within)
    assert measure_gate.rates(runs, live=True)["passed"] <= 0.05


@pytest.mark.parametrize(
    ("factor", "status", "goes_on"), [(1.03, 0, False), (1.08, 0, True), (1.11, 11, True)]
)
def test_an_estimate_above_the_tolerance_calls_for_more_samples(gate, factor, status, goes_on):
    before, after = (
        report(benchmarks=(benchmark(noisy_samples(random.Random(0), 0.03, f), bound="host"),))
        for f in (1, factor)
    )

    done = gate(before, after)

    assert (done.status, "measured 8% slower" in done.out) == (status, factor == 1.08)
    assert wants_more_samples(judge(before.benchmarks, after.benchmarks, Tolerances())) == goes_on


@pytest.mark.parametrize(("field", "factor"), [("peak_memory_mib", 10), ("first_call_s", 20)])
def test_pairs_are_judged_on_all_that_a_gate_is(field, factor):
    sides = ([replace(report().benchmarks[0], **{field: (2.0 * f,) * 4})] for f in (1, factor))

    judgements = judge(*sides, Tolerances(), ComparisonFamily(1, paired=True))

    assert [j.outcome for j in judgements] == ["within tolerance", "slower"]


def test_error_rates_on_the_recorded_trace():
    same, slower, twice = (
        measure_gate.rates(list(measure_gate.trace_runs(measure_gate.OWN_TRACE, factor))[::5])
        for factor in (1, 1.3, 2)
    )

    assert same["slower"] <= 0.02 and slower["passed"] <= 0.02 and twice["slower"] >= 0.8


def edited(change, processes=5, **fields):
    """`change` gives the factor for a process and a sample."""
    samples = quiet_samples(random.Random(1), processes=processes)
    changed = [[change(p, n) * s for n, s in enumerate(each)] for p, each in enumerate(samples)]
    return report(benchmarks=(benchmark(changed, **fields),))


@pytest.mark.parametrize(
    ("change", "processes", "status", "words"),
    [
        (lambda p, n: 1 if n % 5 else 20, 5, 10, "and stalls add 3"),
        (lambda p, n: 1 if n else 20, 5, 10, "typical step is unchanged, and stalls"),
        (lambda p, n: 2 if n >= 15 else 1, 5, 10, "slower"),
        (lambda p, n: 1 if p else 10, 5, 11, "1 of 5 processes took"),
        (lambda p, n: 1 if p or n else 200, 5, 11, "1 of 5 processes took"),
        (lambda p, n: 1.3 if p < 2 else 1, 5, 11, "2 of 5 processes took"),
        (lambda p, n: 1 if p else 10, 10, 0, "it did not recur"),
        (lambda p, n: 1 if p % 5 else 10, 20, 10, "4 of 20 processes took"),
        (lambda p, n: 1.2 if p else 10, 5, 10, "1 of 5 processes took"),
        (lambda p, n: 1 if p else 0.5, 5, 0, "PASSED"),
        (lambda p, n: 1 if p else 1.09, 5, 0, "1 of 5 processes took"),
        (lambda p, n: 1 if p else 1.3, 5, 11, "1 of 5 processes took"),
    ],
    ids=[
        "every fifth step",
        "one step in each process",
        "late throttling",
        "one process",
        "one stall",
        "two throttled",
        "a one-off",
        "an outlier that recurs",
        "an outlier among slow ones",
        "one fast process",
        "a mild outlier",
        "an outlier that costs more than the tolerance",
    ],
)
def test_the_time_that_a_user_pays_is_judged(gate, change, processes, status, words):
    done = gate(report(), edited(change, processes))
    assert (done.status, words in done.out) == (status, True), done.out


def test_stalls_that_the_baseline_has_too_are_no_slowdown(gate):
    assert gate(*(edited(lambda p, n, k=k: 1 if (n + k) % 5 else 20) for k in (0, 1))).status != 10


def test_an_outlier_in_the_baseline_hides_no_slowdown(gate):
    assert gate(edited(lambda p, n: 1 if p else 10), report(1.2)).status == 10


@pytest.mark.parametrize(
    ("was", "now", "status"),
    [
        ([100] * 5, [100] + [1000] * 4, 10),
        ([100] * 5, [100] * 4 + [1000], 11),
        ([100] * 5, [100] * 9 + [1000], 0),
        ([100] * 5, [100] + [200] * 4, 11),
        ([100] * 4 + [1000], [100] + [1000] * 4, 10),
        ([100, 103, 100, 100, 100], [100, 100, 240, 240, 240], 11),
    ],
)
def test_a_process_that_takes_far_more_memory_is_never_averaged_away(gate, was, now, status):
    done = gate(*(with_benchmark(report(), peak_memory_mib=tuple(mib)) for mib in (was, now)))
    assert (done.status, "times the memory" in done.out) == (status, True), done.out


@pytest.mark.parametrize(
    ("seconds", "status", "words"), [(2.2, 0, "only once"), (30, 11, "first-call")]
)
def test_one_first_call_proves_nothing_and_can_raise_doubt(gate, seconds, status, words):
    sides = (with_benchmark(report(), first_call_s=s) for s in ((2.0,) * 5, (seconds,)))

    done = gate(*sides)

    assert done.status == status and words in " ".join(done.out.split())


def test_a_first_call_that_triples_is_slower_than_pooled_recordings_that_began_cold(gate):
    sides = (30.0, 2.0, 2.1, 1.9, 2.0) * 5, (30.0, 6.0, 6.1, 5.9, 6.0)
    assert gate(*(with_benchmark(report(), first_call_s=s) for s in sides)).status == 10


def test_a_cold_first_process_is_no_slow_first_call(gate):
    sides = ((2.0,) * 5, (60.0, 2.0, 2.0, 2.0, 2.0))
    assert gate(*(with_benchmark(report(), first_call_s=s) for s in sides)).status == 0


@pytest.mark.parametrize(
    ("fields", "factor", "options", "status"),
    [
        ({"bound": "host"}, 1.06, [], 0),
        ({"gpu": None}, 1.06, [], 0),
        ({"bound": "host"}, 1.3, [], 10),
        ({"bound": "host"}, 1.06, ["--tolerance=5"], 11),
        ({"bound": "host"}, 1.3, ["--tolerance=50"], 0),
        ({"bound": "device"}, 1.06, [], 11),
    ],
)
def test_host_bound_work_has_two_bounds_unless_a_tolerance_is_set(
    gate, fields, factor, options, status
):
    before, after = (
        report(benchmarks=(benchmark(noisy_samples(random.Random(seed), 0.03, f), **fields),))
        for seed, f in ((0, 1), (0, factor))
    )
    assert gate(before, after, *options).status == status


def test_the_tolerance_that_an_inconclusive_gate_names_passes(gate):
    sides = report(), report(1.05, 1)
    option = re.search(r"\((--tolerance \S+)\)", gate(*sides).out)[1]
    assert gate(*sides, *option.split()).status == 0


samples = st.lists(st.lists(st.floats(1e-6, 1e3), min_size=1, max_size=6), min_size=1, max_size=8)


@given(samples, samples, st.floats(0.1, 10))
def test_an_interval_holds_its_ratio_and_scales_with_the_samples(before, after, factor):
    scaled = [[factor * sample for sample in process] for process in after]

    one, other = (
        judge([benchmark(before)], [benchmark(s)], Tolerances())[0] for s in (after, scaled)
    )

    assert 0 < one.low <= one.ratio <= one.high < math.inf
    assert other.ratio == pytest.approx(factor * one.ratio, rel=0.06)


@given(samples)
@example([[1.0], [2.0], [3.0], [341.0], [0.5]])
def test_the_same_samples_are_never_slower(same):
    assert judge([benchmark(same)], [benchmark(same)], Tolerances())[0].outcome != "slower"


@pytest.mark.parametrize(("delayed", "side"), [("kernels", "device"), ("launches", "host")])
def test_a_slowdown_says_which_side_slowed(gate, delayed, side):
    recorded = json.loads((TESTS / "data/queueing.json").read_text())
    before, after = (convert(recorded[name], Benchmark) for name in ("nothing", delayed))

    done = gate(report(benchmarks=(before,)), report(benchmarks=(after,)))

    assert bound_by(after.queueing) == side
    assert done.status == 10 and f"The {side} got slower" in done.out


def test_a_step_that_is_still_host_bound_may_have_lost_its_time_on_the_device(gate):
    before = with_benchmark(report(), queueing=((1.0,),), bound="host")
    after = with_benchmark(report(1.25, 1), queueing=((0.8,),), bound="host")
    assert "The device got slower" in gate(before, after).out


RANKS = {"faster": 0, "within tolerance": 1, "inconclusive": 2, "slower": 3}


@given(st.integers(0, 999), st.floats(0.5, 2), st.floats(1, 2), st.floats(0, 50))
def test_a_slower_run_or_a_tighter_tolerance_never_gets_a_better_outcome(
    seed, factor, more, percent
):
    def rank(factor, percent):
        rng = random.Random(seed)
        before, after = (benchmark(quiet_samples(rng, each)) for each in (1, factor))
        return RANKS[judge([before], [after], Tolerances({"step": percent}))[0].outcome]

    assert rank(factor, percent) <= rank(factor * more, percent)
    assert max(rank(factor, percent * more), 1) <= max(rank(factor, percent), 1)
