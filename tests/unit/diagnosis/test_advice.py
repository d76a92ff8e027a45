import pytest

from tfverify.diagnosis.advice import advise, capability_of, release_from
from tfverify.machine.facts import (
    Build,
)


@pytest.mark.parametrize(
    ("name", "capability"),
    [
        ("GTX 960", "5.2"),
        ("geforce gtx1060 6GB", "6.1"),
        ("RTX 3060 Ti", "8.6"),
        ("A100-80GB", "8.0"),
        ("NVIDIA A10", "8.6"),
        ("Voodoo", ""),
    ],
)
def test_a_cards_name_gives_its_capability(name, capability):
    assert capability_of(name) == capability


def test_a_pascal_card_gets_a_cudnn_that_still_supports_it(command):
    advice = command("advise", "--gpu", "GTX 1060", "--os=linux", "--json").json

    assert (advice["tensorflow"], advice["lowest_driver"]) == ("2.22.1", "525.60.13")
    assert "<9.11" in advice["commands"][0] and advice["source_build"]["capabilities"] == "6.1"


def test_advice_for_an_rtx_50_says_how_sure_it_is_and_what_it_installs(command):
    options = "advise", "--gpu=RTX 5090", "--os=linux"

    text, advice = " ".join(command(*options).out.split()), command(*options, "--json").json

    assert "newest that should work" in text and "no report from a real one" in text
    assert f"nvidia-cuda-nvcc-cu12>={advice['cuda']}" in advice["commands"][0]
    assert f"nvidia-cudnn-cu12>={advice['cudnn']}" in advice["commands"][0]


def test_native_windows_ends_at_2_10(command):
    advice = command("advise", "--capability=8.6", "--os=windows", "--json").json

    assert (advice["tensorflow"], advice["cuda"], advice["cudnn"]) == ("2.10.1", "11.2", "8.1")


def test_a_release_says_what_it_needs_or_why_it_cannot_run(command):
    fits, unfit = (
        command("advise", "--capability=8.6", "--os=linux", f"--tensorflow={v}")
        for v in ("2.4", "1.15")
    )

    assert fits.status == 0 and "3.6 to 3.8" in fits.out and "Bazel" in fits.out
    assert unfit.status == 1 and "needs CUDA 10.0" in unfit.out


def test_a_release_newer_than_the_tables_is_judged_from_its_wheel():
    row = release_from(
        Build(version="2.30.0", cuda="13.1", cudnn="9", machine_code=("8.0", "9.0")), "3.13.1"
    )

    assert [advise([each], "linux", row).works for each in ("7.5", "9.0")] == [False, True]


@pytest.mark.parametrize("option", ["--gpu=Voodoo", "--capability=86", "--tensorflow=9.9"])
def test_what_is_unknown_is_refused(option, command):
    command("advise", option).assert_refused(option.replace("=", " "))


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (["--gpu=GeForce 940MX", "--tensorflow=2.3", "--os=linux"], 1, "this card is 5.0"),
        (["--gpu=GH200"], 0, "NVIDIA's container"),
        (["--gpu=GH200", "--tensorflow=1.15"], 1, "ends at capability 7.5"),
        (["--gpu=Jetson Nano", "--tensorflow=2.3"], 0, "on a Jetson"),
        # NVIDIA's own build of this release has code for the card.
        (["--gpu=GB200", "--tensorflow=2.17"], 0, "NVIDIA's container"),
        (["--gpu=RTX 5080", "--tensorflow=2.20", "--os=wsl2"], 1, "9.0 alone (sm_90a)"),
        (["--gpu=RTX 5080", "--os=linux"], 0, "12.8 or later"),
        (["--capability=7.0", "--tensorflow=1.15", "--os=linux"], 0, "cudnn=7.6"),
    ],
)
def test_advise_knows_the_wheel(command, options, status, words):
    done = command("advise", *options)
    assert (done.status, words in done.out) == (status, True)


def test_advise_keeps_to_the_python():
    assert advise(["8.6"], "linux", python="3.9.18").tensorflow == "2.20.0"


def test_a_vgpus_name_gives_its_cards_capability():
    names = ("NVIDIA A10-24Q", "GRID T4-4Q", "GRID A100D-1-10C")
    assert list(map(capability_of, names)) == ["8.6", "7.5", "8.0"]


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (["--gpu=RTX 3060", "--python=3.9"], 0, "2.20.0 is the newest"),
        (["--python=3.13"], 0, "2.22"),
        (["--gpu=RTX 5090", "--python=3.9"], 1, "runs on Python 3.9"),
        (["--gpu=RTX 3060", "--python=3.13", "--tensorflow=2.15"], 1, "needs Python 3.9 to 3.11"),
        (["--gpu=Radeon RX 7900 XTX"], 1, "tensorflow-rocm"),
        (["--gpu=MI300X"], 1, "checks only NVIDIA's"),
        (["--gpu=M2"], 1, "tensorflow-metal"),
        (["--os=macos"], 1, "tensorflow-metal"),
        (["--gpu=Tesla M4"], 0, "newest that works"),
    ],
)
def test_a_python_version_and_another_makers_gpu_get_an_answer(command, options, status, words):
    done = command("advise", *options)
    assert done.status == status and words in done.out
