import pytest
from measure_comparisons import coverage, steady_processes

from tfverify.stats.interval import compare
from tfverify.stats.speedup import Speedup, mean_of, with_interval
from tfverify.stats.summary import Summary


@pytest.mark.parametrize(("a", "b"), [(0.05, 0.05), (0.2, 0.2), (0.2, 0), (0, 0.2)])
def test_an_interval_from_three_processes_holds_the_truth(a, b):
    assert coverage(steady_processes(a), steady_processes(b), 400) >= 0.95


def test_one_odd_process_of_three_is_not_set_aside():
    a, b = ([[step] * 20 for step in side] for side in ((1.3, 1.3, 0.9), (1, 1, 1)))

    assert not with_interval(1.3, a, b, 1, "device").is_shown
    assert compare(Summary.of(b), Summary.of(a), 1, "device").low < 1, "nor does a gate"


def test_a_mean_is_no_surer_than_its_benchmarks():
    assert mean_of([Speedup(2, (1, 4))] * 5).ends == pytest.approx((1, 4))
    assert mean_of([Speedup(2, (1, 4)), Speedup(2)]).ends is None
