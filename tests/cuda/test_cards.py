"""Real TensorFlow and real CUDA wheels, on the stand-in driver."""

import sys

import pytest

from tests.support import GTX_960, H100, NVIDIA, RTX_5090, finding, ids, suite
from tfverify.child.process import Children
from tfverify.run.worker import Target, Worker

WITH_RUNTIME = ("cuda", "nvml", "cudart")


def test_without_a_gpu_the_cause_is_named_and_the_libraries_are_checked():
    done = suite()

    if done.report["machine"]["host"]["pci_cards"]:
        pytest.skip("this machine has a GPU")
    assert (done.status, ids(done.report)) == (1, ["no-nvidia-gpu"])
    assert set(done.outcomes("libraries").values()) == {"passed"}
    assert set(done.outcomes("sessions").values()) == {"blocked"}
    assert list(done.outcomes().values()).count("failed") == 1


def test_the_libraries_are_listed_without_tensorflow(empty_python, monkeypatch, command):

    monkeypatch.setenv("LD_LIBRARY_PATH", ":".join(map(str, NVIDIA.glob("*/lib"))))

    libraries = command("doctor", "--python", empty_python, "--json").json["machine"]["libraries"]

    assert [bool(each["version"]) for each in libraries] == [True] * 8


def test_every_layer_above_compute_passes_on_a_healthy_install(standin):
    standin(H100, H100)

    done = suite("--level=install", "-k", "not (sessions or ops.py or conv1d)")

    assert (done.status, ids(done.report, "error", "warning")) == (0, [])
    assert done.outcomes()["tensorflow/mapped-the-libraries-that-were-checked"] == "passed"
    assert len(done.report["machine"]["runtime"]["gpus"]) == 2


@pytest.mark.parametrize(
    ("card", "options", "id", "severity", "words"),
    [
        (GTX_960, {}, "gpu-too-old", "error", "TF_CUDA_COMPUTE_CAPABILITIES=5.2"),
        (RTX_5090, {}, "gpu-too-new", "warning", "container"),
        (H100, {"cuda": 11040, "driver": "470.82"}, "driver-too-old", "error", "525.60.13"),
        (H100, {"parts": ["cuda"]}, "nvml-missing", "error", ""),
    ],
)
def test_the_card_against_the_build(
    standin, own_ptxas, command, card, options, id, severity, words
):
    standin(card, **options)

    report = command("doctor", "--fast", "--json").json

    assert ids(report, severity) == [id] and words in finding(report, id)["fix"]["summary"]


def test_a_gpu_that_computes_nothing_fails_every_check_of_values(standin):
    """Its probe kernel works, so no layer above blocks the compute checks."""
    standin(H100, parts=WITH_RUNTIME)

    done = suite("--level=full", "-k", "sessions or ops.py or stride_four or c_api or learns")

    outcomes = done.outcomes()
    assert outcomes.pop("mnist/learns-in-200-steps[gpu0]") == "blocked"
    assert {id for id, outcome in outcomes.items() if outcome != "failed"} == {
        f"sessions/says-hello[gpu0-{mode}]" for mode in ("eager", "function", "session")
    }
    assert done.status == 1 and "10 + 32 gave 0" in done.out


def test_a_card_that_garbles_copies_from_its_peers_is_found_among_eight(standin):
    standin(*[H100] * 8, parts=WITH_RUNTIME, corrupt_peer=5)
    target = Target(0, among=8, together=(0, 2, 3, 5, 7))

    with Children() as children, Worker(children, sys.executable, target, exact=True) as worker:
        bad = worker.run("across.copy_between_pairs", mib=1)

    assert bad == [[source, 3, 1] for source in (0, 1, 2, 4)]
