"""Runs pytest again as a child when a team's own tests are part of the run.

Their code can end the process, even with status 0, and only another process can then fail the run.
"""

import contextlib
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import pytest

from tfverify.child.process import describe_exit
from tfverify.judging.verdict import EXIT_STATUS
from tfverify.plugin import selection, supervised
from tfverify.render import terminal, views
from tfverify.report.format import Report
from tfverify.report.storage import write_report
from tfverify.run.output_files import Outputs

_LAST_REPORT = "last-report"


def is_needed(config: pytest.Config, arguments: Iterable[object]) -> bool:
    is_child = config.pluginmanager.has_plugin(supervised.PLUGIN_NAME)
    if is_child or "PYTEST_XDIST_WORKER" in os.environ:
        return False
    return not all(map(selection.is_in_the_suite, selection.paths_of(arguments)))


def leave_report(config: pytest.Config, report: Report, path: Path, outputs: Outputs) -> None:
    """For the supervisor to write, if this process ends before it leaves another."""
    if plugin := config.pluginmanager.get_plugin(supervised.PLUGIN_NAME):
        (plugin.folder / _LAST_REPORT).write_bytes(pickle.dumps((report, path, outputs)))


def _wait(process: "subprocess.Popen[bytes]") -> int:
    def pass_on(number: int, _: object) -> None:
        if os.name == "posix":  # a Windows console tells the child itself
            process.send_signal(number)

    with contextlib.ExitStack() as handlers:
        with contextlib.suppress(ValueError):  # only the main thread gets signals
            for number in supervised.STOP_SIGNALS:
                handlers.callback(signal.signal, number, signal.signal(number, pass_on))
        return process.wait()


def _finish_for(last_report: Path, status: int) -> None:
    ending = f"The process {describe_exit(status)} before the run had finished."
    try:
        report, path, outputs = pickle.loads(last_report.read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError):
        print(f"\nFAILED: your own tests could not be loaded. {ending}", file=sys.stderr)
        return
    page = views.single(report)
    page.notes.append(ending)
    write_report(report, path)
    outputs.write(page)
    stream = sys.stderr if outputs.printed else sys.stdout
    print("", terminal.as_text(page, brief=True), sep="\n", end="", file=stream)
    if outputs.printed:
        print(outputs.text(page), end="")


def supervise(config: pytest.Config) -> int:
    """The run's exit status."""
    with tempfile.TemporaryDirectory(prefix="tfverify-") as folder:
        script = [sys.executable, supervised.__file__, json.dumps(sys.path), folder]
        ended_with = _wait(subprocess.Popen([*script, *config.invocation_params.args]))
        with contextlib.suppress(OSError, ValueError):
            return int(Path(folder, supervised.STATUS_FILE).read_text())
        _finish_for(Path(folder, _LAST_REPORT), ended_with)
    return EXIT_STATUS["failed"]
