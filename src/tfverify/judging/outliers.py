"""Which hosts are slower than others of the same hardware."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tfverify.judging.card_counts import with_card_counts_judged
from tfverify.judging.fleet import FleetResult, HostResult, Node, Standing, latest_with_all_samples
from tfverify.judging.outcomes import outcome_of
from tfverify.judging.tolerances import Tolerances
from tfverify.judging.verdict import gated_by
from tfverify.report.format import Comparison, Report
from tfverify.report.samples import Benchmark
from tfverify.stats.fleet import FEWEST_IN_A_GROUP, Noise, typical_member
from tfverify.stats.interval import compare
from tfverify.stats.summary import Summary


class _Member(NamedTuple):
    host: str
    benchmark: Benchmark


def _standings(nodes: Iterable[Node], tolerances: Tolerances) -> Iterator[Standing]:
    groups: dict[tuple[str, ...], list[_Member]] = defaultdict(list)
    for node in nodes:
        report, hardware = node.report, node.hardware
        cards = (
            {gpu.index: gpu.name for gpu in report.machine.gpus}
            if report and report.machine
            else {}
        )
        mixed = len(set(cards.values())) > 1
        for benchmark in report.benchmarks if report else ():
            card = cards.get(benchmark.gpu or 0, "") if mixed else ""
            member = _Member(node.host, benchmark)
            groups[benchmark.id, benchmark.workload, hardware, card].append(member)
    n_comparisons = sum(map(len, groups.values()))
    for members in groups.values():
        if len(members) >= FEWEST_IN_A_GROUP:
            yield from _in_a_group(members, tolerances, n_comparisons)


def _in_a_group(
    members: list[_Member], tolerances: Tolerances, n_comparisons: int
) -> Iterator[Standing]:
    """Each is judged against a typical member, as a run is against a baseline."""
    id = members[0].benchmark.id
    host_bound = all(member.benchmark.is_host_bound for member in members)
    bounds = tolerances.bounds(id, host_bound=host_bound)
    summaries = [Summary.of(member.benchmark.samples) for member in members]
    # Like machines may differ by half of what a pass allows, as a standard deviation.
    noise, typical = Noise(summaries), typical_member(summaries, bounds.passing / 200)
    for (host, benchmark), own in zip(members, summaries, strict=True):
        interval = compare(typical, noise.applied_to(own), n_comparisons, "steady")
        # A host that is slow in only some processes has a wide interval, and must not pass by it.
        is_far = interval.ratio > 1 + 2 * bounds.estimate / 100
        stands_out = is_far or outcome_of(interval, bounds) == "slower"
        yield Standing(host, id, benchmark.gpu, interval.ratio, stands_out)


def _against_its_group(report: Report, standings: Sequence[Standing]) -> Comparison:
    if slow := [standing.ratio for standing in standings if standing.stands_out]:
        return Comparison(
            "slower",
            reason=f"it is {max(slow) - 1:.0%} slower than the other hosts with its hardware",
        )
    if report.left_out or not report.benchmarks:
        return Comparison("inconclusive", reason="its run is partial")
    if len(standings) < len(report.benchmarks):
        return Comparison("inconclusive", reason="too few hosts have its hardware")
    return Comparison("passed")


def judge_fleet(all_nodes: Iterable[Node], tolerances: Tolerances, *, gated: bool) -> FleetResult:
    """A host that did not pass always fails the fleet; an outlier, only in a gate."""
    nodes, superseded = latest_with_all_samples(all_nodes)
    nodes = with_card_counts_judged(nodes)
    standings = list(_standings(nodes, tolerances))
    by_host = defaultdict(list)
    for standing in standings:
        by_host[standing.host].append(standing)
    hosts = []
    for node in nodes:
        if node.report and gated and node.report.verdict == "passed":
            comparison = _against_its_group(node.report, by_host[node.host])
            hosts.append(HostResult(node, gated_by(node.report, comparison), comparison))
        else:
            hosts.append(HostResult(node, node.report.verdict) if node.report else HostResult(node))
    return FleetResult(hosts, standings, superseded)
