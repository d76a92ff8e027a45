"""A page as text, Markdown, CSV, JUnit or HTML. In each, text from a report stays text."""

import csv
import io
import re
from collections import Counter
from xml.etree import ElementTree

from tfverify.report import terminal, wording
from tfverify.report.format import Check
from tfverify.report.page import Page
from tfverify.report.terminal import plain

_MOST_TERMINAL_ROWS = 60


def as_text(page: Page) -> str:
    lines = []
    for table in page.tables:
        rows = table.rows[:_MOST_TERMINAL_ROWS] if table.title != "Benchmarks" else table.rows
        more = len(table.rows) - len(rows)
        lines += [table.title, *(terminal.table(rows, table.headers) if rows else ())]
        lines += [
            *([f"... and {more} more, which --json and --html show"] if more else ()),
            *filter(None, [plain(table.note)]),
            "",
        ]
    for side, finding in page.findings:
        if finding.severity != "info":
            first, *rest = terminal.finding_lines(finding)
            lines += [f"[{plain(side)}] {first}" if side else first, *rest, ""]
    return "\n".join([*lines, plain(page.headline), ""])


def _markdown(text: str) -> str:
    escaped = re.sub(
        r"[\\`*_\[\]|~$@#!]|(?<=\w):(?=//|\w+:)|(?<=www)\.|^[-+=]", r"\\\g<0>", plain(text)
    )
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def as_markdown(page: Page) -> str:
    lines = [f"## {_markdown(page.title)}", "", f"**{_markdown(page.headline.strip())}**", ""]
    for side, finding in page.findings:
        where = f"{side}: " if side else ""
        lines += [
            f"### {_markdown(f'{where}{finding.id} ({finding.severity})')}",
            "",
            _markdown(finding.summary),
            "",
        ]
        lines += [*(f"- {_markdown(each)}" for each in finding.evidence), ""]
        lines += [f"Fix: {_markdown(finding.fix.summary)}", ""] if finding.fix.summary else []
        if commands := list(map(plain, finding.fix.commands)):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", "\n".join(commands)))])
            lines += [f"{fence}sh", *commands, fence, ""]
    for table in page.tables:
        lines += [f"### {_markdown(table.title)}", ""]
        if table.rows:
            header, *body = (
                f"| {' | '.join(map(_markdown, row))} |" for row in (table.headers, *table.rows)
            )
            lines += [header, "|" + " --- |" * len(table.headers), *body, ""]
        lines += [_markdown(table.note), ""] if table.note else []
    return "\n".join(lines)


def _cell(value: object) -> object:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    return "'" + plain(value) if value.lstrip().startswith(("=", "+", "-", "@")) else plain(value)


def as_csv(page: Page) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(page.records[0] if page.records else ["id"])
    writer.writerows(map(_cell, record.values()) for record in page.records)
    return text.getvalue()


def as_junit(page: Page) -> str:
    cases = list(page.cases)
    if page.verdict not in (None, "passed") and not any(case.outcome == "failed" for case in cases):
        cases.append(Check(id="verdict", outcome="failed", detail=page.headline))
    count = Counter(case.outcome for case in cases)
    totals = {
        "tests": len(cases),
        "failures": count["failed"],
        "errors": 0,
        "skipped": count["skipped"] + count["blocked"],
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", {"name": "tfverify", **{k: str(v) for k, v in totals.items()}}
    )
    for case in cases:
        group, _, name = plain(case.id).partition("/")
        element = ElementTree.SubElement(suite, "testcase", classname=group, name=name or group)
        if case.outcome != "passed":
            ElementTree.SubElement(
                element,
                "failure" if case.outcome == "failed" else "skipped",
                message=plain(case.detail),
            )
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"


def as_html(page: Page) -> str:
    import jinja2  # slow to import, and seldom needed

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tfverify.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["plain"] = plain
    return environment.get_template("page.html").render(page=page, wording=wording)
