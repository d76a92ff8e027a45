"""Read a log of TensorFlow, CUDA or the kernel: whether the run died, why, and how to fix it.

Exits 1 if it died or was left on the CPU. Errors that it survived are notes.
"""

import argparse
import io
import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from tfverify.diagnosis.logs.explanation import Explanation, Lines, explain
from tfverify.errors import UsageError
from tfverify.render.terminal import plain
from tfverify.report.storage import to_json
from tfverify.run.arguments import path_option

_LONGEST_LINE = 1 << 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "log",
        metavar="LOG",
        nargs="?",
        type=path_option,
        help="a file (default, or -: the standard input)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    """A line too long to hold comes in pieces, which overlap so that no message is cut in two."""
    carried = ""
    while piece := text.readline(_LONGEST_LINE):
        yield carried + piece
        carried = "" if piece.endswith("\n") else piece[-400:]


def _read(stream: io.BufferedReader, name: object) -> Explanation:
    start = stream.peek()
    text = io.TextIOWrapper(stream, json.detect_encoding(start), errors="replace")
    if not start:
        raise UsageError(f"{name}: is empty")
    if "\0" in start[:16].decode(text.encoding, errors="replace"):
        raise UsageError(f"{name}: is a binary file, not a log")
    explanation = explain(_lines(text))
    if not any(
        (
            explanation.is_tensorflow,
            explanation.fatal,
            explanation.unrecognised,
            explanation.harmless,
        )
    ):
        raise UsageError(f"{name}: holds no line that TensorFlow prints")
    return explanation


def _section(title: str, groups: list[Lines]) -> Iterator[str]:
    if groups:
        yield from ("", title)
    for lines in groups:
        yield (
            f"  line {lines.line}{f' and {lines.count - 1} more' if lines.count > 1 else ''}: "
            f"{lines.text}"
        )
        yield from [f"      {lines.meaning}"] if lines.meaning else []


def _setting(found: Explanation) -> Iterator[tuple[str, str]]:
    yield from (("system", found.system), ("TensorFlow", found.tensorflow))
    cards = Counter(
        ", ".join(
            filter(None, (gpu.name, gpu.capability and f"capability {gpu.capability}", gpu.memory))
        )
        for gpu in found.gpus
    )
    for card, count in cards.items() or [("none is named", 1)]:
        yield "GPU", f"{count} x {card}" if count > 1 else card
    for title, wanted in (("loaded", True), ("not loaded", False)):
        yield title, ", ".join(name for name, loaded in found.libraries.items() if loaded == wanted)


def _text(found: Explanation) -> Iterator[str]:
    yield from (f"{title:<10} {value}" for title, value in _setting(found) if value)
    yield from _section("The run died here", [found.fatal] if found.fatal else [])
    yield from _section("These matter", found.matters)
    unknown = [
        lines
        for lines in found.unrecognised
        if not (found.fatal and lines.line == found.fatal.line)
    ]
    yield from _section("Warnings and errors that tfverify does not know", unknown)
    yield from _section("Notes: the run went on after these", found.notes)
    yield from _section("Harmless", found.harmless)
    yield ""
    for cause in found.causes:
        yield from (f"likely {cause.id}: {cause.meaning}", f"  fix       {cause.fix}")
    if found.causes:
        yield from (
            "",
            "A log shows only symptoms. `tfverify doctor` on that machine can tell more.",
        )
    elif found.fatal:
        yield "The run died, for a cause that tfverify does not know."
    else:
        yield "No known fault stopped this run" + (
            ", but see the unknown lines." if unknown else "."
        )


def main(options: argparse.Namespace) -> int:
    piped = options.log in (None, Path("-"))
    name = "the standard input" if piped else options.log
    if piped and sys.stdin.isatty():
        print("Paste the log, then press Ctrl-D (Ctrl-Z on Windows).", file=sys.stderr)
    try:
        with open(sys.stdin.fileno() if piped else options.log, "rb", closefd=not piped) as stream:
            found = _read(stream, name)
    except OSError as error:
        raise UsageError(f"{name}: cannot be read: {error.strerror}") from None
    if options.json:
        data = msgspec.structs.asdict(found)
        del data["is_tensorflow"], data["causes"]
        findings = [
            {"id": cause.id, "summary": cause.meaning, "fix": {"summary": cause.fix}}
            for cause in found.causes
        ]
        print(to_json({**data, "findings": findings}), end="")
    else:
        print(*map(plain, _text(found)), sep="\n")
    return 1 if found.findings or found.fatal else 0
