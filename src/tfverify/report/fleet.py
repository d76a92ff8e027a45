"""Many hosts' reports: who stands out among like hardware, and how a roll-out went."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfverify.errors import UsageError
from tfverify.gate.fleet import FEWEST_IN_A_GROUP, Noise, outlier_limit
from tfverify.gate.interval import Side, level_and_error
from tfverify.gate.tolerances import Tolerances
from tfverify.gate.verdicts import Crowd, Verdict
from tfverify.report import baselines
from tfverify.report.baselines import Baseline
from tfverify.report.format import Comparison, Report, hardware_key
from tfverify.report.redaction import REDACTED, redact
from tfverify.report.storage import read_report


@dataclass(frozen=True)
class Node:
    """A host's report, or why there is none."""

    host: str
    report: Report | None
    problem: str = ""

    @property
    def verdict(self) -> Verdict:
        return "failed" if self.report is None or self.report.is_broken else self.report.verdict

    @property
    def hardware(self) -> str:
        return hardware_key(self.report.device, self.report.machine) if self.report else ""


def read_nodes(files: Iterable[Path], aliases: dict[str, str] | None = None) -> list[Node]:
    """With `aliases`, reports are redacted, and each host keeps one alias across calls."""
    nodes = []
    for file in files:
        try:
            report = read_report(file)
            node = Node(file.stem if report.host in ("", REDACTED) else report.host, report)
        except UsageError as error:
            node = Node(file.stem, None, str(error))
        if aliases is not None:
            alias = aliases.setdefault(node.host, f"host-{len(aliases) + 1}")
            problem = node.problem.replace(str(file), "its report")
            node = Node(alias, node.report and redact(node.report, alias), problem)
        nodes.append(node)
    return nodes


def latest(nodes: Iterable[Node]) -> dict[str, Node]:
    """Each host's newest report. One that cannot be read may be the newest, so it counts."""
    by_age = sorted(
        nodes, key=lambda node: (node.report is None, node.report.moment if node.report else 0)
    )
    return dict(sorted({node.host: node for node in by_age}.items()))


@dataclass(frozen=True)
class Standing:
    """One host's benchmark over the median of its like."""

    host: str
    id: str
    gpu: int | None
    ratio: float
    stands_out: bool


def standings(nodes: Iterable[Node], tolerances: Tolerances) -> list[Standing]:
    groups: dict[tuple[str, str, str, str], list[tuple[str, int | None, float, float]]] = (
        defaultdict(list)
    )
    for node in nodes:
        report, kind = node.report, node.hardware
        cards = (
            {gpu.index: gpu.name for gpu in report.machine.gpus}
            if report and report.machine
            else {}
        )
        mixed = len(set(cards.values())) > 1
        for benchmark in report.benchmarks if report else ():
            card = cards.get(benchmark.gpu or 0, "") if mixed else ""
            member = (node.host, benchmark.gpu, *level_and_error(benchmark.samples))
            groups[benchmark.id, benchmark.workload, kind, card].append(member)
    judged = sum(map(len, groups.values()))
    found = []
    for (id, *_), members in groups.items():
        if len(members) >= FEWEST_IN_A_GROUP:
            levels, errors = ([member[column] for member in members] for column in (2, 3))
            centre, limit = outlier_limit(levels, errors, tolerances.percent(id), judged)  # type: ignore[arg-type]
            found += [
                Standing(host, id, gpu, math.exp(level - centre), level - centre > limit)
                for host, gpu, level, _ in members
            ]
    return found


def tally(values: Iterable[str]) -> str:
    return ", ".join(f"{count} on {value}" for value, count in Counter(values).most_common())


@dataclass(frozen=True)
class Outcome:
    """How one host came through a roll-out."""

    host: str
    verdict: Verdict
    why: str = ""
    comparison: Comparison | None = None


def _pooled_noise(nodes: Iterable[Node]) -> dict[str, dict[str, Noise]]:
    sides: dict[tuple[str, str], list[Side]] = defaultdict(list)
    for node in nodes:
        for benchmark in node.report.benchmarks if node.report else ():
            sides[node.hardware, benchmark.id].append(Side.of(benchmark.samples))
    noise: dict[str, dict[str, Noise]] = defaultdict(dict)
    for (kind, id), each in sides.items():
        noise[kind][id] = Noise.of(each)
    return noise


def roll_out(
    before: Sequence[Node], after: Sequence[Node], tolerances: Tolerances
) -> list[Outcome]:
    """Each host against its own earlier report, with one risk of a false alarm for them all."""
    was, now = latest(before), latest(after)
    judged = sum(len(node.report.benchmarks) for node in now.values() if node.report)
    earlier_noise, later_noise = _pooled_noise(was.values()), _pooled_noise(now.values())
    outcomes = []
    for host in sorted(was.keys() | now.keys()):
        old, new = was.get(host), now.get(host)
        if new is None or new.report is None:
            outcomes.append(
                Outcome(host, "failed", new.problem if new else "it has no report from after")
            )
        elif new.report.is_broken:
            causes = [finding.id for finding in new.report.findings if finding.is_error]
            outcomes.append(Outcome(host, "failed", ", ".join(causes) or "its run failed"))
        elif old is None or old.report is None:
            outcomes.append(
                Outcome(
                    host, "inconclusive", old.problem if old else "it has no report from before"
                )
            )
        elif unfit := baselines.why_unfit(old.report):
            outcomes.append(
                Outcome(host, "inconclusive", f"its earlier report cannot be a baseline: {unfit}")
            )
        else:
            crowd = Crowd(judged, earlier_noise[old.hardware], later_noise[new.hardware])
            comparison = baselines.compare(
                Baseline(host, old.report), new.report, tolerances, gated=True, crowd=crowd
            )
            outcomes.append(Outcome(host, comparison.verdict, comparison=comparison))
    return outcomes
