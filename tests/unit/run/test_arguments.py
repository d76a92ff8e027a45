import pytest

from tfverify.run.arguments import duration


@pytest.mark.parametrize("text", ["5m", "5 min", "300", "300.0", "300s", "3e2"])
def test_durations(text):
    assert duration(text) == 300


@pytest.mark.parametrize("id", ["wrong-result", "host-unreachable", "nccl-failed"])
def test_accepting_what_could_have_no_effect_is_refused(id, command):
    command("doctor", f"--accept={id}").assert_refused(id, "cannot be accepted")
