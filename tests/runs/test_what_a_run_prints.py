import contextlib
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import assert_golden, fits


def without_figures(text):
    """Nor the versions of this environment, nor the dots of waiting."""
    text = re.sub(
        r"(?m)^(checking TensorFlow in|Report:) .*", r"\1 PATH", re.sub(r"(?m) \.+$", "", text)
    )
    return re.sub(r"[-=]{3,}", "--", re.sub(r" +", " ", re.sub(r"\d[\d.,]*", "N", text)))


def test_a_run_that_passes_fits_one_screen(run):
    out = run().out
    assert fits(re.sub(r"in /\S+", "", out))
    assert_golden("run-passed", without_figures(out))


def test_a_run_that_records_is_not_told_to_record(run):
    out = run("--record-baseline").out
    assert "Recorded the baseline" in out and "--record-baseline keeps one" not in out


def test_a_run_that_fails_ends_with_the_cause_and_the_fix(run, script):
    script(faults="ops.fft=error")
    assert_golden("run-failed", without_figures(run("--level=install").out))


@pytest.mark.parametrize("option", ["-v", "--benchmark-columns=min"])
def test_pytest_benchmarks_table_is_shown_on_request(run, option):
    assert "Name (time in ms)" in run("-k", "timed and mnist", option).out


def test_a_run_writes_every_form(run):
    done = run("-k", "timed", "--json", "--html=a.html", "--markdown=a.md", "--csv=a.csv")
    assert done.json == done.report and "PASSED" in done.err
    assert all("mnist-train-step" in Path(f"a.{end}").read_text() for end in ("html", "md", "csv"))


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_a_terminal_gets_a_bar_and_colour(run_options, no_colour):
    words, shown = [sys.executable, "-m", "tfverify", "run", *run_options, "-k", "timed"], b""
    ours, theirs = pty.openpty()
    variables = {**os.environ, "TERM": "xterm", "NO_COLOR": no_colour, "PYTHONUTF8": "1"}
    with subprocess.Popen(words, stdout=theirs, env=variables):
        os.close(theirs)
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    assert "━".encode() in shown and b"PASSED" in shown
    assert bool(re.search(rb"\x1b\[[39]\dm", shown)) != bool(no_colour)
