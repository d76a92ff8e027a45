"""Runs of one machine and one software, taken together."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from tfverify.judging.card_speeds import judge_cards
from tfverify.judging.differences import has_same_software
from tfverify.judging.hardware import is_same_machine, other_hardware, renumbered
from tfverify.judging.memory import judge_memory
from tfverify.judging.tolerances import Tolerances
from tfverify.report.format import MEMORY, Report
from tfverify.report.samples import Benchmark
from tfverify.stats.interval import compare
from tfverify.stats.summary import Summary

_MOST_POOLED = 5
# Half the default tolerance, so that pooling cannot move a baseline far from its newest run.
_LEAST_DISAGREEMENT = 1.025


def _common(one: Report, other: Report) -> list[tuple[Benchmark, Benchmark]]:
    others = {(b.key, b.workload): b for b in other.benchmarks}
    return [(b, others[b.key, b.workload]) for b in one.benchmarks if (b.key, b.workload) in others]


def joined(later: Report, earlier: Report) -> Report:
    """The later report, with the earlier one's samples too."""
    earlier = renumbered(earlier, later)
    both = {one.key: one.joined(other) for one, other in _common(later, earlier)}
    speeds = {speed.gpu: speed for speed in earlier.limits}
    return replace(
        later,
        benchmarks=tuple(both.get(benchmark.key, benchmark) for benchmark in later.benchmarks),
        limits=tuple(s.joined(speeds[s.gpu]) if s.gpu in speeds else s for s in later.limits),
    )


def _is_slower(one: Benchmark, other: Benchmark, n_comparisons: int) -> bool:
    """Drift is no excuse here."""
    found = compare(Summary.of(other.samples), Summary.of(one.samples), n_comparisons, "steady")
    return found.low > 1 and found.ratio > _LEAST_DISAGREEMENT


def _agree(one: Report, other: Report) -> bool:
    other, tolerances = renumbered(other, one), Tolerances()
    pairs = _common(one, other)
    judgements = [
        *judge_cards(one.limits, other.limits, tolerances),
        *judge_cards(other.limits, one.limits, tolerances),
        *(
            judge_memory(
                a.key, a.peak_memory_mib, b.peak_memory_mib, tolerances.bounds(a.id, MEMORY)
            )
            for pair in pairs
            for a, b in (pair, pair[::-1])
            if a.peak_memory_mib and b.peak_memory_mib
        ),
    ]
    return "slower" not in {judgement.outcome for judgement in judgements} and not any(
        _is_slower(a, b, len(pairs)) for pair in pairs for a, b in (pair, pair[::-1])
    )


def is_same_set_up(one: Report, other: Report) -> bool:
    """Only the samples of one machine, with the same software, may be taken together."""
    at_once = {one.timed_at_once, other.timed_at_once} - {None}
    is_same_hardware = is_same_machine(one, other) and not other_hardware(one, other)
    return is_same_hardware and len(at_once) < 2 and has_same_software(one, other)


class Pool(NamedTuple):
    report: Report
    # How many earlier runs it has the samples of, and how many it leaves out as they disagree.
    agreeing: int
    disagreeing: int


def pooled(newest: Report, earlier: Iterable[Report]) -> Pool:
    """`earlier` has the latest first. A copy of a file is not a second run."""
    report, agreeing, disagreeing = newest, 0, 0
    seen = {tuple(benchmark.samples for benchmark in newest.benchmarks)}
    for other in earlier:
        samples = tuple(benchmark.samples for benchmark in other.benchmarks)
        if samples in seen or agreeing + 1 == _MOST_POOLED or not is_same_set_up(newest, other):
            continue
        seen.add(samples)
        if _agree(newest, other):
            report, agreeing = joined(report, other), agreeing + 1
        else:
            disagreeing += 1
    return Pool(report, agreeing, disagreeing)
