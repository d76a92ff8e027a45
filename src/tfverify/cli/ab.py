"""Time two environments in alternation, and judge B against A. Works on a noisy machine."""

import argparse
import sys

from msgspec.structs import replace

from tfverify.child.process import ChildError, Children
from tfverify.cli import output
from tfverify.diagnosis.diagnose import diagnose
from tfverify.errors import UsageError
from tfverify.gate.tolerances import parse_tolerances
from tfverify.gate.verdicts import Judgement, verdict_of
from tfverify.machine.environment import find_python
from tfverify.machine.gather import read_files, wants_gpu
from tfverify.report import views
from tfverify.report.differences import changes
from tfverify.report.format import FORMAT, Comparison, Report, stamp
from tfverify.report.redaction import redact
from tfverify.run import arguments
from tfverify.run.alternation import alternate
from tfverify.run.catalog import SPECS, Spec
from tfverify.run.failures import finding_for
from tfverify.run.survey import Survey
from tfverify.run.timing import Timing
from tfverify.run.worker import Target, Worker


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "a",
        metavar="PYTHON_A",
        help="the interpreter, or environment folder, that is known to be good",
    )
    add("b", metavar="PYTHON_B", help="the one to judge")
    arguments.add_device(add)
    add("--gpu", metavar="INDEX", type=int, default=0, help="the GPU to time (default 0)")
    add(
        "--benchmark",
        metavar="ID",
        action="append",
        choices=[spec.id for spec in SPECS],
        help="time this one; may be repeated (default: those of a standard run)",
    )
    arguments.add_tolerance(add)
    arguments.add_time_limits(add)
    arguments.add_redact(add)
    output.add_arguments(parser)


def _progress(news: str) -> None:
    print(news, file=sys.stderr, flush=True)


def _side(survey: Survey, name: str, gpu: bool) -> Report:
    machine = survey.complete()
    findings = tuple(diagnose(machine, wants_gpu=gpu))
    verdict = "failed" if any(finding.is_error for finding in findings) else "passed"
    fields = {**stamp(), "host": name}
    return Report(
        format=FORMAT,
        verdict=verdict,
        device="gpu" if gpu else "cpu",
        checks=(),
        findings=findings,
        machine=machine,
        **fields,
    )  # type: ignore[arg-type]


def _time(
    options: argparse.Namespace,
    children: Children,
    surveys: list[Survey],
    sides: list[Report],
    specs: list[Spec],
) -> list[Judgement]:
    """Puts each side's benchmarks, or the error that ended them, into `sides`."""
    gpus = len(surveys[0].machine.gpus)
    if sides[0].device == "gpu" and not 0 <= options.gpu < gpus:
        raise UsageError(f"--gpu {options.gpu}: this machine has {gpus}, numbered from 0")
    target = Target(options.gpu, gpus) if sides[0].device == "gpu" else Target(None)
    workers: list[Worker] = []

    def fresh_workers() -> tuple[Worker, Worker]:
        workers[:] = [
            Worker(
                children,
                survey.machine.environment.python,
                target,
                options.deadline,
                exact=False,
                imported=survey.hand_over(target),
            )
            for survey in surveys
        ]
        for worker in workers:
            worker.begin_import()
        for worker in workers:  # neither may still be importing while the other is timed
            worker.run("placement.name")
        return workers[0], workers[1]

    timings = [(Timing(spec, target.gpu), Timing(spec, target.gpu)) for spec in specs]
    tolerances = parse_tolerances(options.tolerance or [], [spec.id for spec in SPECS])
    try:
        judgements = alternate(timings, fresh_workers, tolerances, options.time_budget, _progress)
    except ChildError as error:
        side = 0 if workers[0].last_error is error else 1
        findings = (*sides[side].findings, finding_for(error, "timing", target))
        sides[side] = replace(sides[side], verdict="failed", findings=findings)
        return []
    sides[:] = [
        replace(report, benchmarks=tuple(pair[side].benchmark() for pair in timings))
        for side, report in enumerate(sides)
    ]
    return judgements


def main(options: argparse.Namespace) -> int:
    pythons = [find_python(options.a), find_python(options.b)]
    parse_tolerances(options.tolerance or [], [spec.id for spec in SPECS])
    output.check(options)
    specs = [
        spec
        for spec in SPECS
        if (spec.id in options.benchmark if options.benchmark else not spec.full)
    ]
    with Children() as children:
        machines = [read_files(children, python) for python in pythons]
        gpu = wants_gpu(options.device, machines[0])
        _progress("checking both environments")
        surveys = [
            Survey(children, machine, wants_gpu=gpu, deadline_s=options.deadline)
            for machine in machines
        ]
        sides = [
            _side(survey, machine.tensorflow_version or "none", gpu)
            for survey, machine in zip(surveys, machines, strict=True)
        ]
        judgements = (
            []
            if any(side.is_broken for side in sides)
            else _time(options, children, surveys, sides, specs)
        )
    a, b = (
        redact(replace(side, host=stamp()["host"]), side.host) if options.redact else side
        for side in sides
    )
    comparison = Comparison(
        verdict=verdict_of(judgements),
        gated=True,
        judgements=tuple(judgements),
        changes=changes(a.machine, b.machine),
    )
    page = views.pair(a, b, a.benchmarks, comparison)
    if not gpu:
        page.headline += " Timed on the CPU only."
    return output.show(page, options)
