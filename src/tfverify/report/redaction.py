"""Takes what identifies a person or a machine out of a report."""

import contextlib
import getpass
import re
from pathlib import Path
from typing import Any

import msgspec

from tfverify.report.format import Report

REDACTED = "redacted"

_HOME = re.compile(
    r"(?:/(?:export/|var/|mnt/[a-z]/)?(?:home|Users)/|[A-Za-z]:\\Users\\)([^/\\:;'\"\n]+?)(?=[/\\:;'\"\n]|\s|$)|(?<![\w/])/root\b"
)
_UUID = re.compile(
    r"(?:GPU-|MIG-)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?:GPU|MIG)-[0-9a-f]{4}[0-9a-f-]*",
    re.I,
)
# These hold our own words, which a host called "gpu" or a user called "tensorflow" must not alter.
_FIXED = frozenset(
    {
        "id",
        "outcome",
        "verdict",
        "device",
        "severity",
        "layer",
        "kind",
        "level",
        "topics",
        "blocks",
        "metric",
        "precision",
        "unit",
        "trial",
        "op",
        "soname",
        "sonames",
        "name",
        "distribution",
        "distributions",
        "requires",
        "cpu_model",
        "optional",
        "system",
        "made_by",
        "left_out",
    }
)


def redact(report: Report, host: str = REDACTED) -> Report:
    data = msgspec.to_builtins(report, str_keys=True)
    users = set(_HOME.findall(repr(data).replace("\\\\", "\\")))
    homes = []
    with contextlib.suppress(KeyError, OSError, RuntimeError):
        users.add(getpass.getuser())
        homes = [str(Path.home())] if len(Path.home().parts) > 1 else []
    names = {
        **dict.fromkeys(users - {"", "root"}, "user"),
        report.host: host,
        report.host.partition(".")[0]: host,
    }
    names.pop("", None)
    any_name = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    cards: dict[str, str] = {}

    def card(found: re.Match[str]) -> str:
        # Numbered, so that libcuda's and NVML's views of a card still match.
        return cards.setdefault(found[0].lower(), f"GPU-redacted-{len(cards)}")

    def clean(value: Any, key: str = "") -> Any:
        if key in _FIXED and not isinstance(value, dict):
            return value
        if isinstance(value, dict):
            return (
                value
                if key in _FIXED
                else {name: clean(each, name) for name, each in value.items()}
            )
        if isinstance(value, list | tuple):
            return [clean(each) for each in value]
        if not isinstance(value, str):
            return value
        for home in homes:
            value = re.sub(rf"(?<![\w/]){re.escape(home)}\b", "~", value)
        value = _UUID.sub(card, _HOME.sub("~", value))
        return re.sub(rf"(?<![^\W_])(?:{any_name})(?![^\W_])", lambda found: names[found[0]], value)

    return msgspec.convert({**clean(data), "host": host}, Report, str_keys=True)
