"""A child's error as a fact about the machine."""

from tfverify.child.process import ChildBug, ChildError, ChildHung, ChildRaised
from tfverify.errors import WrongResult
from tfverify.machine.facts import Failure


def failure_of(error: ChildError) -> Failure:
    """A bug of ours is no such fact, and is raised again."""
    if isinstance(error, ChildBug):
        raise error
    if not isinstance(error, ChildRaised):
        return Failure("hung" if isinstance(error, ChildHung) else "crashed", error.code)
    if error.is_a(WrongResult):
        return Failure("wrong-result")
    return Failure("raised" if error.code is None else "refused", error.code)
