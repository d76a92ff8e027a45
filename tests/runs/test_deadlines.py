"""Slow starts are waited for, and a hang is waited for once."""

import pytest
from msgspec.structs import replace

from tests import support
from tests.machines import HEALTHY
from tests.software_gpu.machines import H100, LOADED
from tests.support import ids
from tfverify.child.process import ChildHung, Children
from tfverify.machine import deadlines
from tfverify.machine.facts import Gpu
from tfverify.run.deadlines import call_deadline_s
from tfverify.run.inspection import Inspection
from tfverify.worker.api import timing


@pytest.mark.parametrize(
    ("cards", "asked_s", "starts"), [(1, None, False), (8, None, True), (1, 20, True)]
)
def test_a_slow_start_gets_more_time_with_more_cards_or_when_asked(
    software_gpu, look, monkeypatch, cards, asked_s, starts
):
    monkeypatch.setattr(deadlines, "_FOR_EACH_CARD_S", 2.0)
    software_gpu(*[H100] * cards, failures={"cuInit": "wait 3"})

    machine, _ = look(LOADED, asked_s, kernels=False)

    assert len(machine.gpus) == cards * starts


def test_doctor_takes_a_deadline(software_gpu, command, empty_python):
    software_gpu(H100, failures={"cuInit": "hang"})
    done = command("doctor", "--fast", "--deadline=2s", "--python", empty_python)
    assert "deadline of 2 s" in done.out


def with_card(capability):
    build = replace(HEALTHY.build, machine_code=("7.5", "8.0"), ptx=("8.0",))
    driver = replace(HEALTHY.driver, gpus=(Gpu(0, "H100", capability=capability),))
    return replace(HEALTHY, build=build, driver=driver)


@pytest.mark.parametrize(("capability", "compiles"), [("8.6", False), ("9.0", True)])
def test_a_compile_of_ptx_is_announced_and_waited_for(monkeypatch, capability, compiles):
    machine, told = with_card(capability), []
    monkeypatch.setattr("tfverify.run.inspection.probe", lambda *_, **__: machine)

    with Children() as children:
        tell = lambda message, keep: told.append(message)  # noqa: E731
        Inspection(children, machine, wants_gpu=True, imports=False, progress=tell).complete()

    assert ["compile" in message for message in told] == [True] * compiles
    assert (call_deadline_s(machine, None) > 30 * 60) == compiles
    assert call_deadline_s(machine, 7) == 7


def test_the_first_hang_ends_the_timings(run, script):
    script(faults="timing.sample=hang", log=True)

    done = run("--deadline=4s", "-k", "test_speed")

    outcomes = list(done.outcomes("speed/timed").values())
    assert (outcomes.count("failed"), set(outcomes)) == (1, {"failed", "blocked"})
    assert ids(done.report) == ["worker-hung"]
    assert [call["name"] for call in support.calls()].count("timing.sample") == 1


@pytest.fixture
def sample_for(scripted_python, script):
    """Makes a call that keeps the CPU busy for so many seconds, with a deadline of one."""

    def call(busy_s, **options):
        script(busy=busy_s, **options)
        with Children() as children:
            child = children.start(str(scripted_python))
            child.call(60, timing.start, "mnist", batch=1)
            return child.call(1, timing.sample)

    return call


def test_a_child_that_computes_past_its_deadline_is_waited_for(sample_for):
    assert sample_for(1.5)["step_s"] > 0


def test_a_child_that_spins_for_ever_is_hung_in_the_end(sample_for):
    with pytest.raises(ChildHung, match="busy for 6 times its deadline of 1 s"):
        sample_for(1000)


def test_a_child_that_is_idle_gets_no_more_time(sample_for):
    with pytest.raises(ChildHung, match="idle at its deadline of 1 s"):
        sample_for(0, faults="timing.sample=hang")
