import pytest

from tfverify.run.arguments import duration


@pytest.mark.parametrize("text", ["5m", "5 min", "300", "300.0", "300s", "3e2"])
def test_durations(text):
    assert duration(text) == 300
