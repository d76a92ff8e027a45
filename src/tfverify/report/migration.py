"""Fills in the typed fields that release 0.1 kept only as words, or not at all."""

import re

from msgspec.structs import replace

from tfverify.layers import SPEED
from tfverify.machine.facts import Failure, Gpu, Machine
from tfverify.report.format import Check, Reason, Report


def _gpu(gpu: Gpu) -> Gpu:
    if gpu.failure is None and (status := re.match(r"\w+ returned (\d{1,9})", gpu.error)):
        return replace(gpu, failure=Failure("refused", int(status[1])))
    if gpu.failure is None and re.match(r"\d+ of \d+ words", gpu.error):
        return replace(gpu, failure=Failure("wrong-result"))
    return gpu


def _machine(machine: Machine) -> Machine:
    driver, runtime = machine.driver, machine.runtime
    if (
        runtime
        and not runtime.import_failure
        and re.search("SIGILL|illegal instruction", runtime.import_error)
    ):
        runtime = replace(runtime, import_failure=Failure("crashed", -4))
    driver = driver and replace(driver, gpus=tuple(map(_gpu, driver.gpus)))
    return replace(machine, driver=driver, runtime=runtime)


def _reason(check: Check, report: Report) -> Reason:
    unsettled = check.outcome == "failed" if check.layer == SPEED.name else report.kind == "train"
    if unsettled and report.verdict == "inconclusive":
        return "undecided"
    if check.outcome != "skipped":
        return ""
    if check.id in report.left_out:
        return "not-run" if check.detail == "not run" else "left-out"
    return "not-supported" if check.detail.startswith("not supported") else "not-applicable"


def migrated(report: Report) -> Report:
    if report.policy:  # a later release wrote it
        return report
    checks = [
        check
        if check.reason or check.outcome == "passed"
        else replace(check, reason=_reason(check, report))
        for check in report.checks
    ]
    return replace(
        report, checks=tuple(checks), machine=report.machine and _machine(report.machine)
    )
