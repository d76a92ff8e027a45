"""Real TensorFlow and real CUDA wheels, above the software GPU's driver."""

import re
from pathlib import Path

import pytest

from tests.real_cards import errors_in
from tests.software_gpu.headers import NVIDIA
from tests.software_gpu.machines import GTX_960, H100, RTX_5090
from tests.support import ROOT, finding, ids, suite, tfverify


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


def test_every_layer_above_compute_passes_on_a_healthy_install(software_gpu):
    software_gpu(H100, H100)

    done = suite("--level=install", "-k", "not (sessions or ops.py or conv1d or programs)")

    assert (done.status, ids(done.report, "error", "warning")) == (0, [])
    assert done.outcomes()["tensorflow/mapped-the-libraries-that-were-checked"] == "passed"
    assert len(done.report["machine"]["runtime"]["gpus"]) == 2


@pytest.mark.parametrize(
    ("card", "options", "id", "severity", "words"),
    [
        (GTX_960, {}, "gpu-too-old", "error", "TF_CUDA_COMPUTE_CAPABILITIES=5.2"),
        (RTX_5090, {}, "gpu-too-new", "warning", "container"),
        (H100, {"cuda": 11040, "driver": "470.82"}, "driver-too-old", "error", "525.60.13"),
        (H100, {"has_nvml": False}, "nvml-missing", "error", ""),
    ],
)
def test_the_card_against_the_build(
    software_gpu, own_ptxas, command, card, options, id, severity, words
):
    software_gpu(card, **options)

    report = command("doctor", "--fast", "--json").json

    assert ids(report, severity) == [id] and words in finding(report, id)["fix"]["summary"]


def test_tensorflow_is_asked_when_nvml_cannot_be_read(software_gpu, monkeypatch, tmp_path):
    software_gpu(H100)
    (tmp_path / "pynvml.py").write_text("print 'for Python 2'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    done = suite("--level=install", "-k", "nvml or lists")

    assert (done.status, ids(done.report, "error", "warning")) == (0, ["nvml-unread"])
    assert done.outcomes()["tensorflow/lists-the-drivers-gpus"] == "passed"


@pytest.mark.parametrize(
    ("card", "errors"), [(H100, set()), (H100.but(gflops=9000), {"gpu-underperforms"})]
)
def test_the_report_that_the_readme_asks_for_can_be_judged_again(
    software_gpu, scripted_python, card, errors
):
    software_gpu(card)
    asked = re.search(r"tfverify run --redact .*", (ROOT / "README.md").read_text())[0]
    assert asked in (ROOT / ".github/ISSUE_TEMPLATE/real-gpu-report.yml").read_text()

    tfverify(*asked.split()[1:], f"--python={scripted_python}", "-k", "limits")

    assert errors_in(Path("gpu-report.json")) == errors
