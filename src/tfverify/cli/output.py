"""The output options of the commands that show a page."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

from tfverify.files import check_outputs
from tfverify.judging.verdict import EXIT_STATUS
from tfverify.render.page import Page
from tfverify.render.terminal import as_text, coloured
from tfverify.run.arguments import OUTPUTS, add_options
from tfverify.run.output_files import Outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output", "A FILE of - is the standard output.")
    add_options(group.add_argument, *OUTPUTS)
    group.add_argument("-v", "--verbose", action="store_true", help="leave nothing out")


def check(options: argparse.Namespace, inputs: Iterable[Path | None] = ()) -> None:
    check_outputs({"report": getattr(options, "report", None), **Outputs.of(options).files}, inputs)


def print_text(text: str) -> None:
    print(coloured(text) if sys.stdout.isatty() else text, end="")


def show(page: Page, options: argparse.Namespace) -> int:
    """Write every output that was asked for, and give the exit status of the page's verdict."""
    outputs = Outputs.of(options)
    outputs.write(page)
    if outputs.printed:
        print(outputs.text(page), end="")
    else:
        print_text(as_text(page, verbose=options.verbose))
    return EXIT_STATUS[page.verdict or "passed"]
