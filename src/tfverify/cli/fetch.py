"""Download weights and data into the cache. Copy that folder to a machine with no network."""

import argparse
import sys

from tfverify.cli.status_line import progress
from tfverify.errors import USAGE_EXIT, UsageError
from tfverify.inputs.cache import ASSETS, cache_folder
from tfverify.inputs.download import Unavailable, obtain
from tfverify.run.arguments import add_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choices = ", ".join(ASSETS)
    parser.add_argument("names", metavar="NAME", nargs="*", help=f"any of {choices} (default: all)")
    add_options(parser.add_argument, "cache")
    parser.add_argument("--offline", action="store_true", help="only verify what the cache holds")


def main(options: argparse.Namespace) -> int:
    for name in options.names:
        if name not in ASSETS:
            raise UsageError(f"{name!r} is none of {', '.join(ASSETS)}")
    folder, status = cache_folder(options.cache), 0
    for name in options.names or ASSETS:
        try:
            file = obtain(ASSETS[name], folder, offline=options.offline, progress=progress)
            print(f"{name}: {file}")
        except Unavailable as error:
            print(f"tfverify: error: {error}", file=sys.stderr)
            status = USAGE_EXIT
    return status
