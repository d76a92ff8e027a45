"""Unlike machines, from the fastest down."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from tfverify.judging.fleet import Node
from tfverify.render import figures
from tfverify.render.page import Bars, Page, Table
from tfverify.render.side_names import device_name

# Beyond this many hosts, like ones share a row.
_MOST_ROWS = 12


def _throughputs(nodes: Sequence[Node]) -> dict[str, dict[tuple[str, str, int], float]]:
    """For each row and benchmark, the median over its hosts and cards."""
    timed = [(node, node.report) for node in nodes if node.report and node.report.benchmarks]
    groups = defaultdict(list)
    for node, report in timed:
        groups[node.hardware if len(timed) > _MOST_ROWS else node.host].append((node.host, report))
    rows = {}
    for (host, first), *others in groups.values():
        rates = defaultdict(list)
        for report in (first, *(report for _, report in others)):
            for b in report.benchmarks:
                rates[b.id, b.unit, b.workload_version].append(figures.rate(b))
        name = f"{device_name(first)} ({host}{f' and {len(others)} more' * bool(others)})"
        rows[name] = {key: statistics.median(values) for key, values in rates.items()}
    return rows


def add_ranking(page: Page, nodes: Sequence[Node]) -> None:
    if len({node.hardware for node in nodes if node.report and node.report.benchmarks}) < 2:
        return
    rows = _throughputs(nodes)
    shared = [key for key in next(iter(rows.values())) if all(key in row for row in rows.values())]
    if not shared:
        page.notes.append("The machines have no benchmark in common, so they are not ranked.")
        return
    means = {
        name: statistics.geometric_mean(row[key] for key in shared) for name, row in rows.items()
    }
    names = sorted(means, key=means.__getitem__, reverse=True)
    speeds = {name: means[name] / means[names[-1]] for name in names}
    best, worst = names[0], names[-1]
    page.lead = f"{best} is the fastest, {figures.times(speeds[best])} times as fast as {worst}."
    # A terminal has room for four. The others are in the HTML and the JSON.
    columns = shared if len(shared) <= 4 else [shared[0], *shared[3:6]]
    table = [
        (name, figures.times(speeds[name]), *(figures.number(rows[name][key]) for key in columns))
        for name in names
    ]
    counted = figures.counted(len(shared), "throughput")
    note = f"Speed is over the slowest machine's: the geometric mean of {counted}."
    headers = ("machine", "speed", *(f"{id} {unit}/s" for id, unit, _ in columns))
    page.tables.insert(0, Table("Machines, the fastest first", headers, table, note))
    page.bars = [
        Bars(f"{key[0]}, {key[1]}/s", [(name, rows[name][key]) for name in names]) for key in shared
    ]
    page.data["ranking"] = [
        {
            "name": name,
            "speed": speeds[name],
            "per_second": {key[0]: rows[name][key] for key in shared},
        }
        for name in names
    ]
