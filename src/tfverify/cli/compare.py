"""Compare reports. Needs no TensorFlow and no GPU.

Two reports are set side by side; with --gate, B is judged against A, which may be a folder of
baselines. Three or more, or one folder, are a fleet, with unlike machines ranked, or a history if
they are all of one host. Two folders are a fleet before and after a roll-out.
"""

import argparse
import gc
import os
from pathlib import Path

from msgspec.structs import replace

from tfverify.benchmarks.specs import SPECS
from tfverify.cli import output
from tfverify.errors import UsageError
from tfverify.fleet.reports import Aliases, read_nodes
from tfverify.judging import baselines
from tfverify.judging.baselines import Baseline
from tfverify.judging.differences import changes
from tfverify.judging.fleet import are_one_machine, latest
from tfverify.judging.hardware import renumbered
from tfverify.judging.outliers import judge_fleet
from tfverify.judging.rollouts import judge_roll_out
from tfverify.judging.speed import compare
from tfverify.judging.tolerances import Tolerances, parse_tolerances
from tfverify.judging.verdict import of_pair
from tfverify.render import fleet_views, views
from tfverify.render.history import history
from tfverify.render.page import Page
from tfverify.render.pair import pair
from tfverify.render.side_names import side_names
from tfverify.render.speed_wording import how_to_continue
from tfverify.report.format import Report
from tfverify.report.redaction import redact
from tfverify.report.storage import report_files
from tfverify.run import stored
from tfverify.run.arguments import add_options, path_option
from tfverify.run.stored import read_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="REPORT|DIR", nargs="+", type=path_option)
    parser.add_argument(
        "--gate",
        action="store_true",
        help="pass only what is shown to be within the tolerance, on the same hardware",
    )
    add_options(parser.add_argument, "tolerance", "match", "redact")
    output.add_arguments(parser)


def _tolerances(options: argparse.Namespace, reports: list[Report]) -> Tolerances:
    ids = {benchmark.id for report in reports for benchmark in report.benchmarks}
    # A settings file may name a benchmark that these reports do not have.
    return parse_tolerances(options.tolerance or [], ids | {spec.id for spec in SPECS})


def _pair(options: argparse.Namespace, first: Path, second: Path) -> Page:
    if first.is_dir() or options.gate:
        found, run = stored.read_baselines(first), read_run(second)
        baseline = baselines.for_hardware(found, run, options.match) or found[-1]
    else:
        baseline, run = Baseline(str(first), read_run(first)), read_run(second)
    tolerances = _tolerances(options, [baseline.report, run])
    comparison = compare(baseline, run, tolerances, gated=options.gate, match=options.match)
    a, b = baseline.report, run
    earlier = renumbered(a, b).benchmarks
    if options.redact:  # last, since it hides which card is which
        a, b = redact(a, "host-a"), redact(b, "host-b")
        comparison = replace(comparison, baseline="A", changes=changes(a.machine, b.machine))
    names = side_names([a, b], "AB" if options.redact else (baseline.name, str(second)))
    page = pair(a, b, earlier, comparison, of_pair(a, b, comparison), names, options.verbose)
    if page.verdict == "inconclusive":
        files = ("A", "B") if options.redact else (str(first), str(second))
        given = [f"--tolerance={value}" for value in options.tolerance or ()]
        given += ["--match=gpu"] * (options.match == "gpu")
        page.headline += how_to_continue(comparison, b, files[1], f"--baseline={files[0]}", *given)
    return page


def _files(path: Path) -> list[Path]:
    files = report_files(path) if path.is_dir() else [path]
    if not files:
        raise UsageError(f"{path}: holds no report")
    return files


def _page(options: argparse.Namespace) -> Page:
    paths: list[Path] = options.paths
    folders = [path.is_dir() for path in paths]
    if folders == [False]:
        if options.gate:
            raise UsageError("--gate needs a baseline and a run: tfverify compare --gate A B")
        report = read_run(paths[0])
        return views.single(redact(report) if options.redact else report)
    if folders in ([False, False], [True, False]):
        return _pair(options, *paths)
    aliases = Aliases() if options.redact else None
    if folders == [True, True]:
        before, after = (read_nodes(_files(path), path, aliases) for path in paths)
        reports = [node.report for node in (*before, *after) if node.report]
        return fleet_views.roll_out(
            judge_roll_out(before, after, _tolerances(options, reports), options.match),
            "AFTER" if options.redact else str(paths[1]),
            gated=options.gate,
        )
    folder = Path(os.path.commonpath(paths)) if len({p.anchor for p in paths}) == 1 else None
    nodes = read_nodes([file for path in paths for file in _files(path)], folder, aliases)
    reports = [node.report for node in nodes if node.report]
    if are_one_machine(nodes) and len(reports) == len(nodes) > 1:
        if options.gate:
            raise UsageError(
                "--gate judges one run against one baseline, or a fleet; these are runs of one host"
            )
        return history(reports, latest(nodes)[0])
    result = judge_fleet(nodes, _tolerances(options, reports), gated=options.gate)
    return fleet_views.fleet(result, gated=options.gate)


def main(options: argparse.Namespace) -> int:
    output.check(options, (file for path in options.paths for file in _files(path)))
    gc.disable()  # thousands of reports hold no cycles, and scanning them costs as much as parsing
    try:
        return output.show(_page(options), options)
    finally:
        gc.enable()
