"""Twin workers make a check's calls at the same time."""

import pytest

from tests import support
from tfverify.child.process import ChildDied, Children
from tfverify.run.lockstep import LockstepWorker
from tfverify.worker.api import sessions
from tfverify.worker.process import Target


@pytest.fixture
def pair(scripted_python):
    with Children() as children:
        first, second = (
            LockstepWorker(children, str(scripted_python), Target(gpu, 2), exact=True)
            for gpu in range(2)
        )
        first.twins = [second]
        yield first, second
        first.close(), second.close()


def hellos():
    return sorted(c["device"] for c in support.calls() if c["name"] == "sessions.hello")


def test_the_twin_has_made_the_call_before_it_is_asked_and_makes_it_once(pair, script):
    script(log=True)

    pair[0].run(sessions.hello, "eager", ["a"])
    support.wait_until(lambda: hellos() == ["0", "1"])

    assert pair[1].run(sessions.hello, "eager", ["a"]) == "a" and hellos() == ["0", "1"]


def test_a_twin_that_is_asked_something_else_answers_that(pair):
    pair[0].run(sessions.hello, "eager", ["a"])
    assert pair[1].run(sessions.hello, "eager", ["b"]) == "b"


def test_a_twins_crash_is_its_own(pair, script):
    script(faults="sessions.hello@1=abort")

    assert pair[0].run(sessions.hello, "eager", ["a"]) == "a"
    with pytest.raises(ChildDied):
        pair[1].run(sessions.hello, "eager", ["a"])


def test_an_unread_answer_is_never_taken_for_a_later_calls(scripted_python):
    with Children() as children:
        child = children.start(str(scripted_python))
        child.send(sessions.hello, "eager", ["a"])

        with pytest.raises(AssertionError, match="the last call"):
            child.call(10, sessions.hello, "eager", ["b"])
