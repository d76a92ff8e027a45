"""The page for one machine's runs over time."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median
from typing import Any, NamedTuple

from tfverify.judging.differences import changes
from tfverify.judging.fleet import Node
from tfverify.judging.verdict import worst
from tfverify.render import figures, views, wording
from tfverify.render.page import Curve, Page, Table
from tfverify.report.format import FOREIGN, FORMAT, Change, Check, Report, hardware, hardware_key
from tfverify.report.samples import Benchmark
from tfverify.stats.drift import Drift, Point, drifts
from tfverify.stats.summary import step_s

# Benchmarks whose changes lie this close, as a ratio, are given one figure.
_ALIKE = 1.05
_HOW = {"gradual": "gradually, from about", "sudden": "in one jump, at", "unclear": "from about"}


@dataclass(frozen=True)
class _Run:
    # From 1.
    number: int
    report: Report
    label: str
    changes: Sequence[Change]

    @property
    def time(self) -> str:
        return self.report.created[:16].replace("T", " ")

    @property
    def name(self) -> str:
        return self.label or self.time or f"run {self.number}"

    @property
    def in_full(self) -> str:
        known = self.label or self.time
        return f"run {self.number}" + f" ({known})" * bool(known)

    @property
    def new_driver(self) -> str:
        return next((change.after for change in self.changes if change.what == "driver"), "")


class _Work(NamedTuple):
    """Only figures that have all of this in common are joined by a line."""

    id: str
    gpu: int | None
    workload: str
    hardware: str


_Series = Mapping[_Work, Sequence[tuple[_Run, Benchmark]]]


def _in_order(reports: Sequence[Report], labels: Sequence[str]) -> list[_Run]:
    given = zip(reports, labels or [""] * len(reports), strict=True)
    runs: list[_Run] = []
    for report, label in sorted(given, key=lambda pair: pair[0].moment):
        changed = changes(runs[-1].report, report) if runs else ()
        runs.append(_Run(len(runs) + 1, report, label, changed))
    return runs


def _series(runs: Sequence[_Run]) -> _Series:
    series = defaultdict(list)
    for run in runs:
        kind = hardware_key(run.report.device, run.report.machine)
        for benchmark in run.report.benchmarks:
            series[_Work(*benchmark.key, benchmark.workload, kind)].append((run, benchmark))
    return series


def _drift_sentence(drift: Drift[_Work], runs: Sequence[_Run], series: _Series) -> str:
    ratios, first = list(drift.ratios.values()), runs[drift.first_run - 1]
    mean, several = geometric_mean(ratios), len({work.gpu for work in series}) > 1
    size = f"{max(mean, 1 / mean) - 1:.0%} {'slower' if mean > 1 else 'faster'}"
    if max(ratios) > _ALIKE * min(ratios):
        least, *_, most = sorted(max(ratio, 1 / ratio) - 1 for ratio in ratios)
        size += f" on average ({least:.0%} to {most:.0%})"
    which = " and ".join(figures.label(w.id, w.gpu if several else None) for w in drift.ratios)
    if ratios[2:]:
        which = f"{len(ratios)} of {len(series)} benchmarks"
    how = _HOW[drift.manner]
    text = f"This machine has drifted: {which} became {size}, {how} {first.in_full}."
    if first.new_driver and drift.manner == "sudden":
        text += f" That run was the first with driver {first.new_driver}."
    return text


def _drift_record(drift: Drift[_Work], runs: Sequence[_Run]) -> dict[str, Any]:
    first = runs[drift.first_run - 1]
    return {
        "ratio": geometric_mean(drift.ratios.values()),
        "shape": drift.manner,
        "first_run": first.number,
        "created": first.report.created,
        "label": first.label,
        "benchmarks": [{"id": w.id, "gpu": w.gpu, "ratio": r} for w, r in drift.ratios.items()],
    }


def _tables(runs: Sequence[_Run], series: _Series) -> list[Table]:
    keys = dict.fromkeys((work.id, work.gpu) for work in series)
    several = len({gpu for _, gpu in keys}) > 1
    batches = defaultdict(set)
    for timed in series.values():
        batches[timed[0][1].key].add(timed[0][1].batch)

    def cell(b: Benchmark) -> str:
        batch = f" (batch {b.batch})" * (len(batches[b.key]) > 1)
        return figures.duration(step_s(b.samples)) + batch

    rows = []
    for run in runs:
        cells = {benchmark.key: cell(benchmark) for benchmark in run.report.benchmarks}
        name = f"{run.number}: {run.name}" + " *" * bool(run.new_driver)
        rows.append((name, run.report.verdict, *(cells.get(key, "") for key in keys)))
    first = "run" if runs[0].label else "run: time (UTC)"
    columns = (figures.label(id, gpu if several else None) for id, gpu in keys)
    news = [(f"{r.number}: {r.name}", c.what, c.before, c.after) for r in runs for c in r.changes]
    note = "* A new driver." * any(run.new_driver for run in runs)
    return [
        Table("Step times", (first, "verdict", *columns), rows, note, style="whole"),
        Table("What changed", (first, "what", "before", "after"), news, if_empty="Nothing."),
    ]


def _curve(
    title: str,
    values: Sequence[tuple[_Run, float]],
    found: Sequence[Drift[_Work]],
    *,
    is_duration: bool = False,
) -> Curve:
    marks = {run.number: f"driver {run.new_driver}" for run, _ in values[1:] if run.new_driver}
    for drift in found:
        marks[drift.first_run] = ", ".join(
            filter(None, ["drift begins", marks.get(drift.first_run)])
        )
    return Curve(
        title,
        [(run.number, value, run.in_full) for run, value in values],
        (values[0][0].name, values[-1][0].name),
        is_duration=is_duration,
        marks=[(number - 0.5, text) for number, text in sorted(marks.items())],
    )


def _overview(
    runs: Sequence[_Run], points: Mapping[_Work, Sequence[Point]], found: Sequence[Drift[_Work]]
) -> Curve | None:
    """The benchmarks of the clearest drift, or else all those that go back the furthest."""
    chosen = [points[work] for work in (found[0].ratios if found else points)]
    longest = [point.run for point in max(chosen, key=len, default=())]
    alike = [each for each in chosen if [point.run for point in each] == longest]
    if len(longest) < 2:
        return None
    values = [
        (runs[run - 1], 100 * geometric_mean(math.exp(e[at].level - e[0].level) for e in alike))
        for at, run in enumerate(longest)
    ]
    title = (
        f"Time for a step, as a percentage of run {longest[0]}'s, over "
        f"{figures.counted(len(alike), 'benchmark')}. Higher is slower."
    )
    return _curve(title, values, found[:1])


def _add_curves(page: Page, series: _Series, found: Sequence[Drift[_Work]]) -> None:
    several = len({work.hardware for work in series}) > 1
    for work, timed in series.items():
        first = timed[0][0].report
        where = f", on {hardware(first.device, first.machine)}" * several
        title = f"{figures.label(work.id, work.gpu)} ({work.workload}{where})"
        steps = [(run, step_s(benchmark.samples)) for run, benchmark in timed]
        own = [drift for drift in found if work in drift.ratios]
        page.curves.append(_curve(title, steps, own, is_duration=True))
        peaks = [(run, median(b.peak_memory_mib)) for run, b in timed if b.peak_memory_mib]
        if peaks and work.gpu is not None:
            page.memory_curves.append(_curve(f"{title}, MiB", peaks, ()))


def history(
    reports: Sequence[Report], counting: Sequence[Node], labels: Sequence[str] = ()
) -> Page:
    """`counting` are the reports that no later one replaces."""
    runs = _in_order(reports, labels)
    latest = runs[-1].report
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
    page.records = [
        views.record_of(run.report, benchmark) | {"run": run.number, "label": run.label}
        for run in runs
        for benchmark in run.report.benchmarks
    ]
    page.cases = [
        Check(f"history/{r.label or f'run {r.number}'}", "skipped", detail=r.report.verdict)
        for r in runs
    ]
    series = _series(runs)
    points = {
        work: [Point.of(run.number, b.samples) for run, b in timed]
        for work, timed in series.items()
    }
    found = list(drifts(points))
    page.answers = [_drift_sentence(drift, runs, series) for drift in found]
    page.tables, page.overview = _tables(runs, series), _overview(runs, points, found)
    _add_curves(page, series, found)
    page.data = {
        "format": FORMAT,
        "kind": "history",
        "verdict": page.verdict,
        "outliers": [],
        "benchmarks": page.records,
        "drifts": [_drift_record(drift, runs) for drift in found],
    }
    return page
