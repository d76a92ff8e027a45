"""Readers for the options that several commands share."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path

from tfverify.diagnosis.profile import Profile, ProfileError, parse_profile
from tfverify.errors import UsageError
from tfverify.files import read_text
from tfverify.run.worker import DEADLINE_S

TIME_BUDGET_S = 120.0


def seconds(least: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not least <= value <= 1e6:
            raise argparse.ArgumentTypeError(
                f"{text!r} must be a number of seconds, {least:g} or more"
            )
        return value

    return parse


def path_option(text: str) -> Path:
    """An empty value is mostly a shell variable that was not set. It must not turn a gate off."""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    # The shell leaves the ~ of --option=~/file as it is.
    return Path(text).expanduser() if text.startswith("~/") else Path(text)


def read_profile(path: Path | None) -> Profile | None:
    try:
        return parse_profile(read_text(path, limit_mib=1)) if path else None
    except ProfileError as error:
        raise UsageError(f"{path}: {error}") from None


def add_python(add: Callable[..., object]) -> None:
    add(
        "--python",
        metavar="PATH",
        help="the interpreter, or environment folder, to check (default: this one)",
    )


def add_device(add: Callable[..., object]) -> None:
    add(
        "--device",
        choices=("gpu", "cpu", "auto"),
        default="gpu",
        help="gpu (default) fails without one; cpu verifies no GPU; auto is gpu on any sign of one",
    )


def add_expect(add: Callable[..., object]) -> None:
    add(
        "--expect",
        metavar="FILE",
        type=path_option,
        help="a TOML profile of what this machine should have",
    )


def add_tolerance(add: Callable[..., object]) -> None:
    add(
        "--tolerance",
        metavar="[NAME=]PERCENT",
        action="append",
        help="how much slower is acceptable (default 5); NAME is a benchmark, first-call or memory",
    )


def add_redact(add: Callable[..., object]) -> None:
    add("--redact", action="store_true", help="leave out host and user names, home paths and UUIDs")


def add_time_limits(add: Callable[..., object]) -> None:
    add(
        "--time-budget",
        metavar="SECONDS",
        type=seconds(0),
        default=TIME_BUDGET_S,
        help=f"extra sampling for each device while a verdict is open (default {TIME_BUDGET_S:g})",
    )
    add(
        "--deadline",
        metavar="SECONDS",
        type=seconds(1),
        default=DEADLINE_S,
        help=f"how long one call into TensorFlow may take (default {DEADLINE_S:g})",
    )
