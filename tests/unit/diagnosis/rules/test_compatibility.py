"""Whether a build runs on a card, and that `doctor` and `advise` say the same."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.machines import HEALTHY, LINUX
from tfverify.child.process import ChildDied
from tfverify.diagnosis import compatibility
from tfverify.diagnosis.advice import advise
from tfverify.diagnosis.diagnose import diagnose
from tfverify.machine.build import read_build
from tfverify.machine.facts import (
    Build,
    Driver,
    Environment,
    Gpu,
    Library,
    LibraryFile,
    Machine,
    Nvml,
    Trial,
)
from tfverify.run.failures import finding_for
from tfverify.worker.process import Target

UP_TO_HOPPER = ("6.0", "7.0", "8.0", "8.9", "9.0")
# As the build information of PyPI's wheels has it.
WHEELS = {
    "2.16.2": ("12.3", ("5.0", "6.0", "7.0", "8.0", "9.0")),
    "2.17.1": ("12.3", UP_TO_HOPPER),
    **dict.fromkeys(("2.18.0", "2.19.1", "2.20.0", "2.21.0", "2.22.1"), ("12.5.1", UP_TO_HOPPER)),
}


def machine_with(release, capability, python="3.11.9", driver_cuda="13.0", **changes):
    cuda, code = WHEELS[release]
    build = Build(version=release, is_cuda=True, cuda=cuda, machine_code=code, ptx=("9.0",))
    return Machine(
        host=LINUX,
        environment=replace(HEALTHY.environment, version=python),
        build=replace(build, **changes),
        driver=Driver(init_code=0, cuda=driver_cuda, gpus=(Gpu(0, capability=capability),)),
        nvml=Nvml(code=0),
    )


def faults(machine):
    return [found for found in diagnose(machine) if found.severity != "info"]


@pytest.mark.parametrize("release", WHEELS)
@pytest.mark.parametrize("capability", ["8.6", "9.0", "10.0", "10.3", "12.0", "12.1"])
def test_blackwell_needs_2_21_in_doctor_and_in_advise(release, capability):
    works = capability in ("8.6", "9.0") or release == "2.21.0"
    works = works or (release, capability) == ("2.22.1", "12.0")

    errors = [found.id for found in faults(machine_with(release, capability)) if found.is_error]

    assert errors == ([] if works else ["gpu-too-new"])
    assert advise([capability], "linux", compatibility.release_of(release)).works == works


@pytest.mark.parametrize("capability", ["10.0", "10.3", "12.1"])
def test_doctor_advise_explain_and_a_run_name_the_release_that_compiles(command, capability):
    target = f"sm_{capability.replace('.', '')}a"
    line = f"LLVM ERROR: PTX version 8.5 does not support target '{target}'"
    Path("log").write_text(line)
    died = ChildDied("the process was killed by SIGABRT", line)

    (by_doctor,) = faults(machine_with("2.22.1", capability))
    answers = [
        *by_doctor.fix.commands[:1],
        command("advise", f"--capability={capability}", "--os=linux").out,
        command("explain", "log").out,
        str(finding_for(died, "a", Target(0)).fix.steps),
    ]

    assert ["tensorflow[and-cuda]==2.21.0" in answer for answer in answers] == [True] * 4


def test_the_fix_upgrades_tensorflow_and_the_wheels_that_are_older_than_the_card():
    (found,) = faults(machine_with("2.18.0", "12.0"))

    assert "sm_90a" in found.evidence[0]
    (command,) = found.fix.commands
    assert "tensorflow[and-cuda]==2.22.1" in command and "nvidia-cuda-nvcc-cu12>=12.8" in command


def test_an_old_python_is_not_sent_back_to_a_release_from_before_the_gap():
    (found,) = faults(machine_with("2.20.0", "12.0", python="3.9.18"))
    advice = advise(["12.0"], "linux", python="3.9.18")

    assert "2.22.1, which needs Python 3.10" in found.fix.summary and not found.fix.commands
    assert advice.tensorflow == "2.22.1" and not advice.works and "on Python 3.9" in advice.summary


def test_the_fix_for_a_missing_library_does_not_keep_a_release_that_cannot_run():
    cudnn = Library("cudnn", LibraryFile("libcudnn.so.9"), required=True)
    machine = machine_with("2.20.0", "12.0", sonames={"cudnn": cudnn.file.soname})

    found = faults(replace(machine, libraries=(cudnn,)))

    assert [each.id for each in found] == ["library-missing", "gpu-too-new"]
    assert all("tensorflow[and-cuda]==2.22.1" in each.fix.commands[0] for each in found)


@pytest.mark.parametrize(
    ("changes", "severities"),
    [
        ({"version": "2.17.0+nv25.2"}, ["warning"]),
        ({"cuda": "12.8"}, ["warning"]),
        ({"machine_code": ("8.6", "9.0")}, ["warning"]),
        ({"machine_code": ("9.0", "12.0"), "ptx": ("12.0",)}, []),
    ],
)
def test_the_table_does_not_condemn_another_build(changes, severities):
    found = faults(machine_with("2.17.1", "12.0", **changes))

    assert [each.severity for each in found] == severities


def test_a_real_op_overrules_the_table():
    machine = replace(machine_with("2.20.0", "12.0"), trials=(Trial(gpu=0, op="kernel"),))

    assert [found.severity for found in faults(machine)] == ["warning"]


@pytest.mark.parametrize(
    ("target", "runs_on"),
    [
        ("compute_90", ["9.0", "10.0", "10.3", "12.0"]),
        ("9.0", ["9.0", "10.0", "10.3", "12.0"]),
        ("compute_90a", ["9.0"]),
        ("sm_100", ["10.0", "10.3"]),
        ("sm_100a", ["10.0"]),
        ("compute_100f", ["10.0", "10.3"]),
    ],
)
def test_a_builds_own_targets_keep_their_suffix(tmp_path, target, runs_on):
    info = {"is_cuda_build": True, "cuda_version": "12.9", "cuda_compute_capabilities": [target]}
    (tmp_path / "python/platform").mkdir(parents=True)
    (tmp_path / "python/platform/build_info.py").write_text(f"build_info = {info}")

    build = read_build(Environment(installed_origin=str(tmp_path / "__init__.py")), "Linux")

    cards = ("8.9", "9.0", "10.0", "10.3", "12.0")
    assert [card for card in cards if compatibility.build_runs_on(build, card)] == runs_on


@pytest.mark.parametrize(
    ("release", "capability", "driver_cuda", "lowest", "warns"),
    [
        ("2.22.1", "9.0", "12.4", "555", True),
        ("2.22.1", "9.0", "12.5", "555", False),
        ("2.22.1", "8.9", "12.2", "525.60.13", False),
        ("2.18.0", "9.0", "12.2", "545", True),
        ("2.18.0", "9.0", "12.4", "545", False),
        ("2.16.2", "9.0", "12.0", "525.60.13", False),
    ],
)
def test_hopper_needs_a_driver_that_compiles_the_ptx(
    release, capability, driver_cuda, lowest, warns
):
    found = faults(machine_with(release, capability, driver_cuda=driver_cuda))

    assert [(each.id, each.severity) for each in found] == [("driver-too-old", "warning")] * warns
    assert all(f"driver {lowest} or later" in each.fix.summary for each in found)
    assert advise([capability], "linux", compatibility.release_of(release)).lowest_driver == lowest
