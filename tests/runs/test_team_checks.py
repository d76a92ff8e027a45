from pathlib import Path

import pytest

from tests.support import ids


@pytest.mark.parametrize("options", [["ours"], ["--tests=ours", "-n", "2"]])
def test_a_teams_own_tests_are_a_layer_and_speak_for_themselves(run, options):
    Path("ours").mkdir()
    Path("ours/conftest.py").write_text("import pytest\n@pytest.fixture\ndef wanted(): return 8")
    Path("ours/test_node.py").write_text(
        "def test_python(machine): assert machine.environment.version\n"
        "def test_cards(machine, wanted): assert len(machine.gpus) == wanted, 'a node has 8 cards'"
    )

    done = run("--level=install", *options)

    assert done.outcomes("custom") == {
        "custom/ours/test_node.py::test_python": "passed",
        "custom/ours/test_node.py::test_cards": "failed",
    }
    assert (done.status, ids(done.report)) == (1, ["custom-check-failed"])
    assert "a node has 8 cards" in done.out and "FAILED: one of your own checks" in done.out
