from pathlib import Path

import pytest

from tfverify.child.process import ChildRaised
from tfverify.run.failures import finding_for
from tfverify.worker.process import Target


@pytest.mark.parametrize(
    ("message", "log", "id"),
    [
        ("No algorithm worked! [Op:Conv2D]", "", "out-of-memory"),
        ("cuDNN launch failure: CUDNN_STATUS_ALLOC_FAILED", "", "out-of-memory"),
        (
            "Failed to get convolution algorithm.",
            "Could not create cudnn handle: CUDNN_STATUS_ALLOC_FAILED",
            "out-of-memory",
        ),
        ("No algorithm worked!  Error messages:\nCUDNN_STATUS_EXECUTION_FAILED", "", "op-failed"),
    ],
)
def test_the_libraries_ways_of_running_out_of_memory_are_known(message, log, id):
    assert finding_for(ChildRaised("NotFoundError", message, "", log), "a", Target(0)).id == id


def test_a_graphs_error_is_told_by_its_root():
    text = "3 root error(s) found.\n  (0) INTERNAL: no kernel image\n  (1) CANCELLED: stopped"
    found = finding_for(ChildRaised("InternalError", text), "a", Target(0))
    assert found.evidence[0] == "a: InternalError: INTERNAL: no kernel image"


def test_a_fault_between_cards_names_the_path_between_them():
    garbled = ChildRaised("WrongResult", "copies were corrupted")

    fix = finding_for(garbled, "across/copies", Target(0, 2, together=(0, 1))).fix.summary

    assert "ACS" in fix and "IOMMU" in fix and "--shm-size" in fix
    assert "ACS" not in finding_for(garbled, "ops/matmul", Target(0, 2)).fix.summary


def test_a_run_and_explain_advise_a_newer_cudnn_when_no_config_is_supported(command):
    message = "Autotuner could not find any supported configs for HLO: %cudnn-conv-bw-filter.3"
    Path("log").write_text(f"tensorflow.python.framework.errors_impl.NotFoundError: {message}")

    found = finding_for(ChildRaised("NotFoundError", message), "a", Target(0))

    assert "nvidia-cudnn-cu12>=9.24" in str(found.fix.steps)
    assert "nvidia-cudnn-cu12>=9.24" in command("explain", "log").out
