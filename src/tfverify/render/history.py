"""The page for one machine's runs over time."""

from collections import defaultdict
from collections.abc import Sequence

from tfverify.judging.differences import changes
from tfverify.judging.fleet import Node
from tfverify.judging.verdict import worst
from tfverify.render import figures, views, wording
from tfverify.render.page import Curve, Page, Table
from tfverify.report.format import FOREIGN, FORMAT, Check, Report, hardware
from tfverify.stats.summary import step_s


def history(reports: Sequence[Report], counting: Sequence[Node]) -> Page:
    """`counting` are the reports that no later one replaces."""
    runs = sorted(reports, key=lambda report: report.moment)
    latest = runs[-1]
    judged = [
        (node, node.report) for node in counting if node.report and node.report.kind != FOREIGN
    ]
    verdict = worst(["passed", *(report.verdict for _, report in judged)])
    page = Page(
        f"tfverify: the history of {latest.host}",
        None if verdict == "passed" else verdict,
        f"{len(runs)} runs of {latest.host}; the latest {latest.verdict}.",
    )
    if standing := [node.file for node, r in judged if r is not latest and r.verdict != "passed"]:
        page.headline += f" {wording.still_counts(standing)}"
    page.findings = [("latest", f) for f in latest.findings if f.severity != "info"]
    page.records = [views.record_of(run, benchmark) for run in runs for benchmark in run.benchmarks]
    page.cases = [
        Check(id=f"history/run {n}", outcome="skipped", detail=run.verdict)
        for n, run in enumerate(runs, 1)
    ]
    keys = dict.fromkeys(benchmark.key for run in runs for benchmark in run.benchmarks)
    several = len({gpu for _, gpu in keys}) > 1
    series: dict[tuple[str, str], list[tuple[float, float, str]]] = defaultdict(list)
    rows, news, marks = [], [], []
    for number, run in enumerate(runs):
        when = run.created[:16].replace("T", " ") or f"run {number + 1}"
        changed = changes(runs[number - 1].machine, run.machine) if number else ()
        news += [(when, change.what, change.before, change.after) for change in changed]
        drivers = [change.after for change in changed if change.what == "driver"]
        marks += [(number - 0.5, f"driver {driver}") for driver in drivers]
        steps = {benchmark.key: step_s(benchmark.samples) for benchmark in run.benchmarks}
        cells = (figures.duration(steps[key]) if key in steps else "" for key in keys)
        rows.append((when + " *" * len(drivers), run.verdict, *cells))
        for benchmark in run.benchmarks:
            # Unlike is never joined by a line.
            workload = f"{benchmark.workload}, on {hardware(run.device, run.machine)}"
            series[figures.label(*benchmark.key), workload].append(
                (number, steps[benchmark.key], when)
            )
    columns = (figures.label(id, gpu if several else None) for id, gpu in keys)
    page.tables = [
        Table(
            "Step times",
            ("time (UTC)", "verdict", *columns),
            rows,
            "* A new driver." * bool(marks),
            style="whole",
        ),
        Table("What changed", ("time (UTC)", "what", "before", "after"), news, if_empty="Nothing."),
    ]
    page.curves = [
        Curve(
            f"{name} ({workload})",
            points,
            (points[0][2], points[-1][2]),
            is_duration=True,
            marks=[mark for mark in marks if points[0][0] < mark[0] < points[-1][0]],
        )
        for (name, workload), points in series.items()
    ]
    page.data = {
        "format": FORMAT,
        "kind": "history",
        "verdict": page.verdict,
        "outliers": [],
        "benchmarks": page.records,
    }
    return page
