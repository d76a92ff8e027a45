"""--continue: a gate that takes the options and the samples of one that could not decide."""

import argparse
from pathlib import Path

from tfverify.errors import UsageError
from tfverify.report.format import Report
from tfverify.run.settings_file import KEYS, read_value
from tfverify.run.stored import read_run

_NOT_TAKEN = ("report", "record-baseline")


def take_options(options: argparse.Namespace) -> Report | None:
    """The report that --continue names. Its settings fill in the options that were not given."""
    if (file := getattr(options, "continue")) is None:
        return None
    earlier = read_run(file)
    if (
        earlier.verdict in ("failed", "slower")
        or earlier.policy.recording
        or not earlier.benchmarks
    ):
        raise UsageError(f"--continue {file}: this is no run whose speed is still undecided")
    for name in (name for name in earlier.settings if name in KEYS and name not in _NOT_TAKEN):
        value, field = earlier.settings[name], name.replace("-", "_")
        if getattr(options, field, "") is None:
            try:
                text = str(value) if isinstance(value, float) else value
                setattr(options, field, read_value(name, text, Path()))
            except (ValueError, argparse.ArgumentTypeError) as error:
                raise UsageError(f"--continue {file}: its {name} is {value!r}: {error}") from None
    if options.record_baseline or not options.baseline:
        raise UsageError("--continue is for a gate: it needs --baseline, and no --record-baseline")
    options.record_baseline = False
    return earlier
