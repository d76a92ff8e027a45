"""Cards that are lost, need a reset or have lost their links, before the load and after it."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.software_gpu.machines import (
    BRAKED_H100,
    DOCKER,
    H100,
    HEALTHY_NODES,
    NVSWITCH,
    REMAPPING_A10,
    RTX_3060,
    SXM_H100,
    V100,
    WSL,
    on_the_bus,
    pci,
)
from tests.support import finding, ids, said, saved, suite
from tfverify.diagnosis.rules.health import within_its_slot
from tfverify.report.format import new_report

FOUR = on_the_bus(4)
NO_START = "[5.2] NVRM: GPU 0000:04:00.0: RmInitAdapter failed! (0x62:0x40:2028)"


@pytest.fixture(autouse=True)
def _empty_log(kernel_log):
    kernel_log()


def xid(code, bus="02:00", rest="pid=1", at="9.1"):
    return f"[ {at}] NVRM: Xid (PCI:0000:{bus}): {code}, {rest}"


def graded(found):
    return [(each.id, each.severity) for each in found]


@pytest.mark.parametrize("name", HEALTHY_NODES)
def test_a_healthy_node_has_no_finding(software_gpu, look, name):
    software_gpu(node := HEALTHY_NODES[name])

    machine, found = look(node.files, kernels=False)

    assert found == [] and len(machine.gpus) == len(node.cards)
    assert machine.cards[0].nvlinks_up == (None if name == "t4" else 18)


@pytest.mark.parametrize(
    ("card", "id", "words"),
    [
        (
            BRAKED_H100,
            "gpu-underperforms",
            "power brake holds it back: its clock runs at 86 of 1980",
        ),
        (REMAPPING_A10.but(nvml={"recovery_action": 1}), "memory-repair", "Reboot"),
        (H100.but(nvml={"error": 15}), "gpu-lost", "the GPU is lost"),
        (H100.but(nvml={"error": 16}), "gpu-needs-reset", "requires a reset"),
        (H100.but(nvml={"recovery_action": 1}), "gpu-needs-reset", "--gpu-reset -i 0000:02:00.0"),
        (H100.but(nvml={"recovery_action": 2}), "gpu-needs-reset", "reboot of the machine"),
        (H100.but(nvml={"recovery_action": 5}), "gpu-needs-reset", "restart nvidia-imex on all"),
        (H100.but(nvml={"recovery_action": 6}), "gpu-needs-reset", "reset of the card's PCIe bus"),
        (H100.but(nvml={"recovery_action": 7}), "gpu-needs-reset", "reboot of the whole system"),
        (SXM_H100.but(nvml={"fabric_status": 999}), "fabric-fault", "failed to register"),
        (SXM_H100.but(nvml={"fabric_health": 0xA9}), "fabric-fault", "less bandwidth"),
        (SXM_H100.but(nvml={"nvlinks_down": 1}), "nvlink-down", "17 of its 18 links are up"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_sick_card_that_cuda_lists_is_named(software_gpu, look, card, id, words):
    software_gpu(SXM_H100, card)

    _, [found] = look({**on_the_bus(2), **NVSWITCH}, kernels=False)

    assert (found.id, found.severity, found.gpu) == (id, "error", 1) and words in said(found)


@pytest.mark.parametrize("action", [2, 5, 6, 7])
def test_no_reset_is_advised_where_the_driver_asks_for_more(software_gpu, look, action):
    software_gpu(H100.but(nvml={"recovery_action": action}))
    assert "--gpu-reset" not in said(look(kernels=False)[1][0])


@pytest.mark.parametrize("release", ["12.535.108", "12.560.30"])
def test_a_degraded_fabric_is_read_through_older_bindings(software_gpu, look, monkeypatch, release):
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--target=bindings"]
    subprocess.run([*install, f"nvidia-ml-py=={release}"], check=True)
    monkeypatch.setenv("PYTHONPATH", str(Path("bindings").absolute()))
    software_gpu(SXM_H100.but(nvml={"fabric_health": 0xA9}))

    assert graded(look(kernels=False)[1]) == [("fabric-fault", "error")]


def test_a_failed_registration_is_read_from_an_older_driver_too(software_gpu, look):
    software_gpu(SXM_H100.but(nvml={"fabric_status": 999}), driver="535.161.08")
    assert graded(look(kernels=False)[1]) == [("fabric-fault", "error")]


@pytest.mark.parametrize(("down", "expected"), [((6, 6), []), ((0, 6), []), ((0, 2), ["warning"])])
def test_without_a_switch_links_may_be_down_by_design(software_gpu, look, down, expected):
    software_gpu(*(V100.but(nvml={"nvlinks": 6, "nvlinks_down": count}) for count in down))
    assert [found.severity for found in look(on_the_bus(2), kernels=False)[1]] == expected


@pytest.mark.parametrize(
    ("last", "log", "id", "words"),
    [
        ([], [], "gpu-lost", "it is on the PCI bus, and CUDA does not list it"),
        ([], [NO_START], "gpu-lost", "failed to start"),
        ([], [xid(79, "04:00"), xid(154, "04:00")], "gpu-hardware-error", "fallen off the bus"),
        ([{}], [], "gpu-lost", "NVML shows it"),
        ([{"handle_error": 15}], [], "gpu-lost", "the GPU is lost"),
        ([{"handle_error": 999}], [], "gpu-lost", "an unknown error"),
        ([{"handle_error": 16}], [], "gpu-needs-reset", "requires a reset"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_card_that_cuda_lacks_fails_here_and_from_a_report(
    software_gpu, look, kernel_log, command, last, log, id, words
):
    software_gpu(H100, H100, H100, *(H100.but(lost=True, nvml=nvml) for nvml in last))
    kernel_log(*log)

    machine, [found] = look(FOUR, kernels=False)

    assert (found.id, found.severity) == (id, "error")
    assert "0000:04:00" in found.summary and words in said(found)
    report = saved("node.json", new_report(True, machine=machine))
    assert id in ids(command("doctor", "--from", report, "--json").json)


@pytest.mark.parametrize(
    ("files", "variables"),
    [
        (DOCKER, {}),
        (WSL, {}),
        ({}, {"SLURM_JOB_ID": "7"}),
        ({}, {"CUDA_VISIBLE_DEVICES": "0,1"}),
        (pci("vfio-pci", bus=4), {}),
        ({"sys/bus/pci/devices/0000:04:00.0/driver_override": "vfio-pci"}, {}),
        ({"proc/driver/nvidia/gpus/0000:04:00.0/information": "GPU Excluded:\t Yes"}, {}),
    ],
    ids=["container", "wsl2", "slurm", "variable", "vfio", "promised", "excluded"],
)
@pytest.mark.parametrize("log", [[], [NO_START]], ids=["quiet", "another-card-failed"])
def test_a_process_that_was_given_fewer_cards_does_not_fail(
    software_gpu, look, kernel_log, monkeypatch, files, variables, log
):
    software_gpu(H100, H100, H100)
    kernel_log(*log)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    assert graded(look({**FOUR, **files}, kernels=False)[1]) == [("gpu-lost", "warning")] * len(log)


@pytest.mark.parametrize(
    ("nodes", "expected"), [((1,), []), ((0,), []), ((0, 1), [("gpu-lost", "error")])]
)
def test_a_card_whose_node_is_absent_was_not_given_to_us(software_gpu, look, nodes, expected):
    """LXC and containerd leave no other mark."""
    software_gpu(H100)
    files = {name: text for name, text in on_the_bus(2).items() if name[:-1] != "dev/nvidia"}

    _, found = look(files | {f"dev/nvidia{minor}": "" for minor in nodes}, kernels=False)

    assert graded(found) == expected


@pytest.mark.parametrize(("slot", "lanes"), [("8", 8), ("16", 16), ("255", 16)])
def test_a_card_is_held_to_no_more_lanes_than_its_slot_has(software_gpu, look, slot, lanes):
    software_gpu(H100)
    port, listed = "sys/devices/pci0000:00/0000:00:01.0", "sys/bus/pci/devices"
    files = {name.replace(listed, port): text for name, text in on_the_bus(1).items()}
    link = {f"{listed}/0000:01:00.0": Path("../../../..", port, "0000:01:00.0")}

    machine, _ = look(files | link | {f"{port}/max_link_width": slot}, kernels=False)

    assert within_its_slot(machine, machine.gpus[0], 16) == lanes


def test_an_old_card_for_the_display_needs_no_driver(software_gpu, look):
    software_gpu(H100)
    assert look({**on_the_bus(1), **pci("", "0x0a65", bus=2)}, kernels=False)[1] == []


def test_a_container_fails_for_a_lost_card_that_it_was_given(software_gpu, look):
    software_gpu(H100, H100.but(lost=True, nvml={"handle_error": 15}))
    assert graded(look({**FOUR, **DOCKER}, kernels=False)[1]) == [("gpu-lost", "error")]


def test_the_only_card_being_lost_is_why_cuda_does_not_start(software_gpu, look):
    software_gpu(RTX_3060.but(lost=True, nvml={"handle_error": 15}))
    assert graded(look()[1]) == [("gpu-lost", "error")]


def test_a_run_fails_for_a_lost_card_unless_it_is_accepted(software_gpu, empty_python):
    software_gpu(H100, H100.but(lost=True, nvml={"handle_error": 15}))
    options = (f"--python={empty_python}", "-k", "test_device.py")

    done = suite(*options)

    assert done.status == 1 and "FAILED: a GPU is missing." in done.out
    assert suite(*options, "--accept=gpu-lost").status == 0


RESET = ("gpu-needs-reset", "error")
WEAR = ("gpu-hardware-error", "warning")
BROKEN = ("gpu-hardware-error", "error")
ASKS = "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)"
CONTENT = "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)"
NO_REPAIRS = H100.but(nvml={"remapped_rows": 0})


@pytest.mark.parametrize(
    ("card", "log", "expected"),
    [
        (H100, [xid(13), xid(31), xid(43), xid(45), xid(145, rest="RLW Nonfatal XC0")], None),
        (H100, [xid(119), xid(119)], RESET),
        (H100, [xid(120)], RESET),
        (H100, [xid(62)], RESET),
        (H100, [xid(154, rest=ASKS)], RESET),
        (H100, [xid(149, rest="NETIR_INT  Fatal   XC0 i0 Link -1")], RESET),
        (H100, [xid(167)], RESET),
        (H100, [xid(169)], RESET),
        (H100, [xid(79)], BROKEN),
        (H100, [xid(79), xid(154, rest=CONTENT)], BROKEN),
        (NO_REPAIRS, [xid(95, "02:00 GPU-I:05 GPU-CI:00")], BROKEN),
        # An error of the memory that was mended is wear, until it comes back.
        (NO_REPAIRS, [xid(95), xid(95), xid(154, rest=CONTENT)], WEAR),
        (NO_REPAIRS, [xid(95), xid(154, rest=CONTENT), xid(95, at="800.0")], BROKEN),
        (H100, [xid(48)], WEAR),
        (H100, [xid(48), xid(48, at="800.0")], BROKEN),
        (NO_REPAIRS, [xid(48)], BROKEN),
        (H100, [xid(94, "02:00 GPU-I:05")], WEAR),
        # The advised reset has been done, and the log still has the event.
        (H100, [xid(119), xid(154, rest=ASKS), xid(154, rest=CONTENT)], WEAR),
        (H100.but(nvml={"recovery_action": 0}), [xid(119)], WEAR),
        (RTX_3060, [xid(109)], WEAR),
        (H100, [NO_START.replace("04:00", "02:00")], None),
    ],
)
def test_an_xid_is_judged_by_the_catalog(software_gpu, look, kernel_log, card, log, expected):
    software_gpu(H100, card)
    kernel_log(*log)

    _, found = look(on_the_bus(2), kernels=False)

    assert graded(found) == [expected] * bool(expected) and {each.gpu for each in found} <= {1}


def test_an_xid_fails_the_check_of_its_own_card(software_gpu, kernel_log, empty_python):
    software_gpu(H100, H100)
    kernel_log(xid(119))

    done = suite(f"--python={empty_python}", "--level=install", "-k", "kernel_log")

    assert list(done.outcomes().values()) == ["passed", "failed"]


def test_the_journal_serves_where_dmesg_is_refused(software_gpu, look):
    software_gpu(H100)
    Path("bin/dmesg").rename("bin/journalctl")
    Path("before").write_text("[ 9.1] node kernel: NVRM: Xid (PCI:0000:01:00): 119, pid=1")
    Path("bin/dmesg").symlink_to("/bin/false")

    assert graded(look(kernels=False)[1]) == [RESET]


@pytest.mark.parametrize(
    ("change", "log", "errors", "warnings"),
    [
        ({}, [], [], []),
        ({"ecc_uncorrected": 2}, [], ["ecc-errors"], []),
        # Without persistence mode, only the count over the card's life shows it.
        ({"ecc_gained": 1}, [], ["ecc-errors"], []),
        ({"repair_pending": 1}, [], ["memory-repair"], []),
        ({"handle_error": 15}, [], ["gpu-lost"], []),
        ({}, [xid(120, "01:00", at="99.0")], ["gpu-needs-reset"], []),
        # The recovery action stays 0, which also means that the driver never marked the card.
        ({}, [xid(119, "01:00", at="99.0")], ["gpu-needs-reset"], []),
        ({}, [xid(46, "01:00", at="99.0")], ["gpu-needs-reset"], []),
        ({}, [xid(31, "01:00", at="99.0")], [], ["xid-during-run"]),
    ],
)
def test_what_the_load_brings_on_is_reported(
    software_gpu, kernel_log, empty_python, change, log, errors, warnings
):
    software_gpu(H100.but(multiprocessors=2, nvml={"recovery_action": 0, "after_load": change}))
    kernel_log(xid(31, "01:00"), after_load=log)

    done = suite(f"--python={empty_python}", "-k", "limits or ecc or kernel_log")

    assert (done.status, ids(done.report)) == (len(errors), errors)
    assert ids(done.report, "warning") == warnings
    failed = [id for id, outcome in done.outcomes().items() if outcome == "failed"]
    assert failed == ["health/load-brought-on-no-fault"] * len(errors)
    assert all("during the run" in finding(done.report, id)["summary"] for id in errors + warnings)
