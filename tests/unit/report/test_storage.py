"""The report's format, and every way of showing it."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import ROOT, TESTS, report, saved
from tfverify.errors import UsageError
from tfverify.judging.verdict import EXIT_STATUS
from tfverify.report.storage import parse_report, read_report, to_json

RELEASED = sorted([*TESTS.glob("data/format-*/*.json"), *ROOT.glob("reports/examples/*.json")])
TEXT = to_json(report())


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], each) for key, each in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: file.name)
def test_a_released_report_opens_whole_and_fits_the_schema(file, command):
    written = json.loads(file.read_text())

    assert contains(json.loads(to_json(read_report(file))), written)
    jsonschema.validate(written, json.loads((ROOT / "docs/report.schema.json").read_text()))
    assert command("show", file, "--html=page.html").status == EXIT_STATUS[written["verdict"]]


def test_a_report_with_only_the_fixed_keys_can_be_gated(command):
    timed = {"id": "m", "workload_version": 1, "gpu": 0, "batch": 64, "precision": "float32"}
    least = {
        "format": 1,
        "verdict": "passed",
        "host": "n",
        "device": "gpu",
        "checks": [{"id": "a", "outcome": "passed"}],
        "findings": [],
    }
    for name, step in (("a", 0.01), ("b", 0.02), ("c", 0.0101)):
        benchmarks = [{**timed, "samples": [[step] * 3] * 5}]
        Path(name).write_text(json.dumps({**least, "benchmarks": benchmarks}))

    assert [command("compare", "--gate", "a", b).status for b in "abc"] == [11, 10, 0]


def with_sample(text):
    return re.sub(r'("samples": \[\s*\[)[\d.]+', rf"\g<1>{text}", TEXT)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (TEXT[:900], "is cut off"),
        ("<html>", "it is not JSON"),
        ('{"benchmarks": []}', 'no "format" number'),
        (TEXT.replace('"format": 1', '"format": 2'), "from a newer tfverify"),
        (with_sample("NaN"), "NaN"),
        (with_sample("-0.01"), "negative"),
        ('{"a":' * 100_000, "nested deeper"),
        (" " * (33 << 20), "larger than the limit"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_a_bad_report_is_refused_with_its_name_and_cause(text, cause, command):
    Path("bad.json").write_text(text)

    command("compare", saved("a.json", report()), "bad.json").assert_refused("bad.json", cause)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_report_saved_by_powershell_reads_the_same(encoding):
    resaved = TEXT.replace("\n", "\r\n").encode(encoding)

    assert parse_report(resaved, "x") == parse_report(TEXT.encode(), "x")


@given(st.integers(0, len(TEXT)), st.integers(0, 30), st.binary(max_size=4))
def test_any_damage_gives_a_report_or_a_clear_error(place, lost, junk):
    data = TEXT.encode()

    try:
        assert parse_report(data[:place] + junk + data[place + lost :], "x").format == 1
    except UsageError as error:
        assert str(error).startswith("x: ")  # noqa: PT017


def test_reports_are_ordered_by_the_instant_whatever_their_time_zone():
    times = ["", "2026-01-01T12:00:00.5+0530", "2026-01-01T10:00:00Z", "2026-01-01T06:00:00-05:00"]

    moments = [report(created=each).moment for each in times]

    assert moments == sorted(set(moments))
