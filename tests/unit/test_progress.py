import io
import re

from tests.support import wait_until
from tfverify.progress import Progress


def test_a_pipe_is_never_silent_for_long(monkeypatch):
    monkeypatch.setattr("tfverify.progress._QUIET_S", 0.01)
    progress = Progress(stream := io.StringIO())
    progress("working")
    wait_until(lambda: "..." in stream.getvalue())
    progress("done")
    progress.stop()
    assert re.fullmatch(r"working \.[.\n ]+\ndone[ .]*\n", stream.getvalue())
