from pathlib import Path

from tests.support import report, saved
from tfverify.diagnosis.rules.fleet import HOST_UNREACHABLE
from tfverify.fleet.ssh import no_report


def test_a_rerun_with_another_option_loses_no_report(command, monkeypatch):
    monkeypatch.setattr("shutil.which", str)
    monkeypatch.setattr(
        "tfverify.fleet.collect.visit",
        lambda _, host, request: no_report(host, request, HOST_UNREACHABLE),
    )
    before = [
        saved(f"before/n{n}.json", report(seed=n, host=f"n{n}")).read_text() for n in range(2)
    ]

    done = command("fleet", "n0", "n1", "--out=before", "--rerun", "--level=full")

    [kept] = Path("before/earlier").iterdir()
    assert done.status == 1 and f"kept 2 earlier reports in {kept}" in done.err
    assert [file.read_text() for file in sorted(kept.iterdir())] == before
    assert command("compare", kept).status == 0
    assert len(command("compare", "before", "--json").json["hosts"]) == 2
