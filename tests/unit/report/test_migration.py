import json
from pathlib import Path

from tests.support import TESTS


def test_a_released_pass_that_was_cut_short_fails(command):
    written = json.loads((TESTS / "data/format-1/baseline.json").read_text())
    last = written["checks"][-1]
    last.update(outcome="skipped", detail="not run")
    Path("cut.json").write_text(json.dumps({**written, "left_out": [last["id"]]}))

    done = command("show", "cut.json")

    assert done.status == 1 and "interrupted" in done.out
