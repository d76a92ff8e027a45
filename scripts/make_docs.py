"""Write the pages that are made from the code. A test sees that they are up to date."""

import json
from pathlib import Path

from tfverify.diagnosis.catalog import GROUPS
from tfverify.report.storage import schema

DOCS = Path(__file__).resolve().parent.parent / "docs"

_INTRODUCTION = """\
# Findings

A finding is one cause, with its evidence and its fix. An `error` fails the run; a `warning` and an
`info` do not. The fixes below are general: in a run, a finding comes with commands for that
interpreter, that shell and the tool that made the environment. tfverify never runs them.

`scripts/make_docs.py` writes this page from `src/tfverify/diagnosis/catalog.py`.
"""


def pages() -> dict[str, str]:
    lines = [_INTRODUCTION]
    for title, kinds in GROUPS.items():
        lines += [f"## {title}", "", "| id | Meaning | Fix |", "|---|---|---|"]
        lines += [*(f"| `{id}` | {kind.meaning} | {kind.fix} |" for id, kind in kinds.items()), ""]
    return {
        "findings.md": "\n".join(lines),
        "report.schema.json": json.dumps(schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for name, text in pages().items():
        (DOCS / name).write_text(text)
