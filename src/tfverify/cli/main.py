"""Finds the subcommand and turns errors into exit statuses."""

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from tfverify import __version__
from tfverify.errors import USAGE_EXIT, UsageError

_COMMANDS = {
    "run": "run the suite, as `pytest suites/gpu` does in a checkout",
    "doctor": "say what is wrong with an install, and how to fix it",
    "explain": "read a pasted TensorFlow log",
    "advise": "say what to install for a card",
    "profile": "print this machine as an --expect file",
    "show": "show a report, or write it as HTML, Markdown, CSV or JUnit",
    "compare": "compare two reports, a history or a fleet; gate one against another",
    "ab": "time two environments in alternation",
    "fleet": "run the suite on many hosts over ssh",
    "classify": "print the top five ImageNet labels of your photos",
    "train": "train MNIST or the PTB language model, and judge the result",
    "fetch": "download weights and data into a cache that can be copied",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def _dispatch(arguments: Sequence[str]) -> int:
    if not arguments or arguments[0] not in _COMMANDS:
        parser = Parser(
            prog="tfverify", description="Verify and benchmark TensorFlow on NVIDIA GPUs."
        )
        parser.add_argument("--version", action="version", version=f"tfverify {__version__}")
        commands = parser.add_subparsers(metavar="COMMAND", required=True)
        for name, summary in _COMMANDS.items():
            commands.add_parser(name, help=summary)
        parser.parse_args(arguments)
        parser.error("the command must come first")
    name, *rest = arguments
    # Only the command in use is imported, which keeps `doctor --fast` fast.
    command = importlib.import_module(f"tfverify.cli.{name}")
    if name == "run":
        return int(command.main(rest))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    parser = Parser(prog=f"tfverify {name}", description=command.__doc__, allow_abbrev=False)
    command.add_arguments(parser)
    return int(command.main(parser.parse_intermixed_args(rest)))


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = _dispatch(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except UsageError as error:
        print(f"tfverify: error: {error}", file=sys.stderr)
        return USAGE_EXIT
    except KeyboardInterrupt:
        print("tfverify: interrupted", file=sys.stderr)
        return 1
    except BrokenPipeError:  # as in `tfverify ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status
