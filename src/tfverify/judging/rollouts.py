"""Each host of a fleet against its own earlier report."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from tfverify.judging import baselines
from tfverify.judging.baselines import Baseline
from tfverify.judging.card_counts import with_card_counts_judged
from tfverify.judging.comparison import ComparisonFamily
from tfverify.judging.fleet import FleetResult, HostResult, Node, Standing, latest_with_all_samples
from tfverify.judging.speed import compare
from tfverify.judging.tolerances import Tolerances
from tfverify.judging.verdict import gated_by
from tfverify.report.format import STEP, Comparison
from tfverify.stats.fleet import Noise
from tfverify.stats.summary import Summary


def _pooled_noise(nodes: Iterable[Node]) -> dict[str, dict[str, Noise]]:
    sides: dict[tuple[str, str], list[Summary]] = defaultdict(list)
    for node in nodes:
        for benchmark in node.report.benchmarks if node.report else ():
            sides[node.hardware, benchmark.id].append(Summary.of(benchmark.samples))
    noise: dict[str, dict[str, Noise]] = defaultdict(dict)
    for (kind, id), summaries in sides.items():
        noise[kind][id] = Noise(summaries)
    return noise


def _why_no_baseline(old: Node | None) -> str:
    if old is None or old.report is None:
        return old.problem if old else "it has no report from before"
    unfit = baselines.why_unfit(old.report)
    return unfit and f"its earlier report cannot be a baseline: {unfit}"


def _by_unique_key(nodes: Sequence[Node], keys: Callable[[Node], Iterable[str]]) -> dict[str, Node]:
    counts = Counter(key for node in nodes for key in keys(node))
    return {key: node for node in nodes for key in keys(node) if counts[key] == 1}


def _paired(before: Sequence[Node], after: Sequence[Node]) -> list[tuple[Node | None, Node]]:
    """By GPU UUID, then by host, then by file name. A machine without a partner is kept."""
    was, now = ({node.host: node for node in nodes} for nodes in (before, after))
    pairs: list[tuple[Node | None, Node]] = []
    for keys in (lambda n: sorted(n.cards), lambda n: [n.host], lambda n: filter(None, [n.file])):
        earlier = _by_unique_key(list(was.values()), keys)
        for key, new in _by_unique_key(list(now.values()), keys).items():
            if key in earlier and earlier[key].host in was and new.host in now:
                pairs.append((was.pop(earlier[key].host), now.pop(new.host)))
    pairs += [(old, Node(old.host, None, "it has no report from after")) for old in was.values()]
    return sorted([*pairs, *((None, new) for new in now.values())], key=lambda pair: pair[1].host)


def judge_roll_out(
    before: Sequence[Node], after: Sequence[Node], tolerances: Tolerances, match: str = "hardware"
) -> FleetResult:
    """All hosts share one risk of a false alarm."""
    (was, older), (now, old_too) = map(latest_with_all_samples, (before, after))
    now = with_card_counts_judged(now)
    n_comparisons = sum(len(node.report.benchmarks) for node in now if node.report)
    earlier_noise, later_noise = _pooled_noise(was), _pooled_noise(now)
    hosts = []
    for old, new in _paired(was, now):
        if new.report is None or new.report.verdict == "failed":
            hosts.append(HostResult(new))
            continue
        comparison = Comparison("inconclusive", reason=_why_no_baseline(old))
        if old and old.report and not comparison.reason:
            family = ComparisonFamily(
                n_comparisons, earlier_noise[old.hardware], later_noise[new.hardware]
            )
            baseline = Baseline(old.host, old.report)
            comparison = compare(
                baseline, new.report, tolerances, gated=True, family=family, match=match
            )
        hosts.append(HostResult(new, gated_by(new.report, comparison), comparison))
    standings = [
        Standing(host.node.host, step.id, step.gpu, step.ratio, step.outcome == "slower")
        for host in hosts
        for step in (host.comparison.judgements if host.comparison else ())
        if step.metric == STEP and step.ratio
    ]
    return FleetResult(hosts, standings, [*older, *old_too])
