"""The processes in which benchmarks are timed."""

import contextlib

import pytest

from tests import support
from tfverify.benchmarks.sampling import fresh_workers
from tfverify.child.process import ChildDied, Children
from tfverify.worker.api import placement
from tfverify.worker.process import Target, Worker


@pytest.fixture
def workers(scripted_python):
    with Children() as children:
        made = fresh_workers(
            lambda: Worker(children, str(scripted_python), Target(None), exact=False)
        )
        with contextlib.closing(made):
            yield made


def test_the_next_process_has_imported_and_has_no_device_while_one_is_timed(workers, script):
    script(log=True)

    with next(workers) as first:
        assert "startup.load" in [call["name"] for call in support.calls()], "it did not wait"
        first.run(placement.name)
        others = [call for call in support.calls() if call["pid"] != first.pid]
    with next(workers) as second:
        second.run(placement.name)

        assert [(call["name"], call["pid"]) for call in others] == [("startup.load", second.pid)]


def test_a_process_that_was_not_needed_is_not_left_behind(workers, script):
    script(log=True)
    next(workers).run(placement.name)

    workers.close()

    assert [support.is_running(pid) for pid in {c["pid"] for c in support.calls()}] == [False] * 2


def test_an_import_that_died_ahead_of_its_turn_fails_the_first_call(workers, script):
    script(faults="startup.load=abort")
    next(workers).close()
    second = next(workers)
    script(faults="")

    with pytest.raises(ChildDied, match="SIGABRT"):
        second.run(placement.name)
    assert second.run(placement.name) == "CPU:0"
