"""A card against its own limits. The software GPU computes the kernels, and plays each speed."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.software_gpu.machine import Card
from tests.software_gpu.machines import BRAKED_H100, GB10, H100, MEASURED
from tests.support import finding, ids, machine, suite
from tfverify.benchmarks import limits as measuring
from tfverify.child.process import Children
from tfverify.diagnosis.fixes.commands import commands_for
from tfverify.diagnosis.rules import limits
from tfverify.machine.gather import probe, read_files
from tfverify.machine.probes.limits import PTX
from tfverify.machine.speeds import CardSpeed, Rate

SET_CLOCKS, CAP, SLOWDOWN, THERMAL, BRAKE = 0x2, 0x4, 0x8, 0x20, 0x80
BOARD, RELIABILITY = 0x200, 0x400
WITH_ECC = {"busy_percent": 0, "ecc_uncorrected": 0}
A100 = MEASURED["NVIDIA A100-SXM4-40GB"]
SMALL = Card(nvml={"clock_mhz": 1500, "throttle": 0})


@pytest.fixture
def measure(software_gpu, empty_python, monkeypatch):
    """Gives each card's speed and its findings."""
    monkeypatch.setattr(measuring, "_ARITHMETIC_S", 0.02)
    monkeypatch.setattr(measuring, "_BANDWIDTH_S", 0.02)
    monkeypatch.setattr(measuring, "_LINK_S", 0)

    def measure_all(*cards):
        software_gpu(*cards)
        with Children() as children:
            machine = read_files(children, str(empty_python))
            machine = probe(children, machine, 25, libraries=False, kernels=False)
            speeds = [
                measuring.measure_card(children, machine, gpu, 25, threading.Lock())
                for gpu in machine.gpus
            ]
        return [(s, list(limits.underperforms(machine, machine.gpus[s.gpu], s))) for s in speeds]

    return measure_all


def slowed(card, share, **nvml):
    return card.but(gflops=int(card.gflops * share), nvml=nvml)


@pytest.mark.parametrize("name", MEASURED)
def test_a_healthy_card_passes_and_a_slow_one_gets_its_cause(measure, name):
    card = MEASURED[name]
    hot = slowed(card, 1 / 3, throttle=THERMAL, celsius=93).but(gb_per_s=card.gb_per_s // 3)
    stuck = slowed(card, 210 / card.clock_mhz, clock_mhz=210)

    (speed, none), (_, [third]), (_, [at_210]), (_, [bare]) = measure(
        card, hot, stuck, slowed(card, 1 / 3)
    )

    assert none == []
    assert speed.arithmetic.measured == pytest.approx(card.gflops / 1000, rel=1e-3)
    assert speed.bandwidth.measured == pytest.approx(card.gb_per_s, rel=1e-3)
    assert "memory bandwidth. Most likely it is too hot, at 93 C" in third.summary
    assert "stuck or locked: its clock runs at 210" in at_210.summary
    assert {found.severity for found in (third, at_210, bare)} == {"error"}


def test_the_a100s_limits_are_the_published_ones(measure):
    assert (
        str(measure(A100)[0][0])
        == "arithmetic 19.4 TFLOP/s, 99% of its peak; memory 1,464 GB/s, 94% of its peak; "
        "link to the CPU 25 GB/s"
    )


HARMLESS = [
    (
        {"nvml": {"throttle": CAP, "power_limit_w": 100, "default_power_limit_w": 400}},
        "power limit is lowered to 100 of 400 W",
        "-pl 400",
    ),
    ({"nvml": {"throttle": SET_CLOCKS, "clock_mhz": 300}}, "on purpose", "--reset-applications"),
    ({"holder_pid": 2**22 + 1}, f"shared with a process (pid {2**22 + 1})", ""),
    ({"nvml": {"busy_percent": 90}}, "90% busy before the run", ""),
    (
        {"nvml": {**WITH_ECC, "busy_percent": 100, "persistence_mode": 1}},
        "100% busy before the run",
        "",
    ),
    ({"nvml": {"virtualization": 2, "clock_mhz": 300}}, "a virtual card", ""),
    ({"nvml": {"on_battery": 1, "throttle": BRAKE | SLOWDOWN}}, "runs on its battery", ""),
    ({"nvml": {"throttle": CAP | THERMAL, "celsius": 38}}, "a battery or a power mode", ""),
    ({"name": "RTX 4060 Laptop GPU", "nvml": {"throttle": CAP}}, "a battery or a power mode", ""),
]
FAULTS = [
    ({"nvml": {"throttle": BRAKE}, "holder_pid": 2**22 + 1}, "a power brake", ""),
    ({"nvml": {"throttle": SLOWDOWN}}, "its hardware slows it down", ""),
    ({"nvml": {"clock_mhz": 400}}, "stuck or locked", "--reset-gpu-clocks"),
    ({"nvml": {"memory_clock_mhz": 405}}, "memory clock runs at 405", "--reset-memory-clocks"),
    ({"nvml": {"virtualization": 2, "licensed": 0}}, "no licence", ""),
]
OPEN = [
    ({"nvml": {"throttle": CAP, "clock_mhz": 400}}, "a power cap holds it back", ""),
    ({"nvml": {"throttle": THERMAL, "celsius": 88}}, "too hot, at 88 C", ""),
    ({"nvml": {"throttle": THERMAL, "celsius": 38}}, "its core is at only 38 C", ""),
    ({"nvml": {"throttle": BOARD, "clock_mhz": 400}}, "a board limit holds it back", ""),
    ({"nvml": {"throttle": RELIABILITY, "clock_mhz": 400}}, "a reliability limit holds", ""),
    ({}, "show no cause", ""),
    # A driver that has just started is busy clearing memory with ECC.
    ({"nvml": {**WITH_ECC, "readings_while_clearing": 2}}, "show no cause", ""),
]


@pytest.mark.parametrize(("changes", "cause", "command"), HARMLESS + FAULTS + OPEN)
def test_the_cause_decides_whether_a_slow_card_fails(measure, changes, cause, command):
    row = (changes, cause, command)

    (_, [at_half]), (_, [at_a_tenth]) = measure(
        *(SMALL.but(gflops=gflops, **changes) for gflops in (192, 38))
    )

    commands = " ".join(commands_for(machine(), at_half.fix.steps))
    assert cause in at_half.summary and command in commands
    assert (at_half.is_error, at_a_tenth.is_error) == (row in FAULTS, row not in HARMLESS)


def test_a_locked_clock_is_a_warning_where_the_rate_fits_it(measure):
    """`nvidia-smi -lgc` sets no reason."""
    t4 = MEASURED["Tesla T4"]
    cards = (slowed(t4, share, clock_mhz=900, throttle=0) for share in (900 / 1590, 0.2))

    (_, [locked]), (_, [slower_still]) = measure(*cards)

    assert "clocks are locked: its clock runs at 900" in locked.summary
    assert "--reset-gpu-clocks" in " ".join(commands_for(machine(), locked.fix.steps))
    assert (locked.is_error, slower_still.is_error) == (False, True)


def test_a_slowdown_that_few_readings_show_is_no_cause():
    readings = [{"throttles": []}] * 4 + [{"throttles": ["hardware slowdown"]}]
    assert measuring.steady_reasons(readings) == []


def battery(status, online):
    supplies = "sys/class/power_supply"
    return {
        f"{supplies}/BAT0/type": "Battery",
        f"{supplies}/BAT0/status": status,
        f"{supplies}/AC/type": "Mains",
        f"{supplies}/AC/online": online,
    }


def jetson(mode):
    modes = "< POWER_MODEL ID=0 NAME=MAXN >\n< POWER_MODEL ID=1 NAME=15W >"
    files = {"etc/nv_tegra_release": "R36", "etc/nvpmodel.conf": modes}
    return {**files, "var/lib/nvpmodel/status": f"pmode:000{mode}"}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (battery("Discharging", "0"), "runs on its battery"),
        ({**battery("Full", "1"), "sys/firmware/acpi/platform_profile": "quiet"}, "mode quiet"),
        (jetson(1), "the Jetson is in the power mode 15W"),
        (battery("Full", "1"), ""),
        ({**battery("Discharging", "0"), "sys/class/power_supply/BAT0/scope": "Device"}, ""),
        (jetson(0), ""),
    ],
)
def test_the_hosts_power_explains_a_slow_card(software_gpu, look, files, cause):
    software_gpu(SMALL)
    machine, _ = look(files, kernels=False)

    [found] = limits.underperforms(machine, machine.gpus[0], CardSpeed(0, Rate(1, 4)))

    assert cause in found.summary and found.is_error == (not cause)


def test_a_mig_slice_has_its_share_of_the_limits(measure):
    whole = {"memory_mib": 40960, "bus_bits": 5120, "mig_slices": 7}
    piece = A100.but(name="A100 MIG 1g.5gb", multiprocessors=14, memory_mib=4864, nvml=whole)
    piece = piece.but(gflops=2480, gb_per_s=170)

    (speed, none), (_, [slow]) = measure(piece, piece.but(gb_per_s=55))

    assert (none, round(speed.bandwidth.share, 2)) == ([], 0.92) and "bandwidth" in slow.summary


@pytest.mark.parametrize(
    ("card", "words"),
    [
        (SMALL.but(clock_mhz=None, gflops=1), "TFLOP/s, limit unknown"),
        (GB10.but(gb_per_s=10), "GB/s, limit unknown"),
        (SMALL.but(used_mib=8180), "GB/s unknown"),
    ],
)
def test_what_is_unknown_is_said_and_not_judged(measure, card, words):
    [(speed, findings)] = measure(card)
    assert words in str(speed) and findings == []


@pytest.fixture
def run_limits(empty_python):
    return lambda *options: suite(f"--python={empty_python}", "-k", "limits", *options)


def test_it_runs_alone_with_no_tensorflow_and_counts_its_warning(software_gpu, run_limits):
    software_gpu(H100.but(gflops=25_000))

    done = run_limits()

    assert (done.status, ids(done.report, "warning")) == (0, ["gpu-underperforms"])
    assert "25 TFLOP/s, 49% of its peak" in done.out and "1 warning." in done.out.splitlines()[-1]


@pytest.mark.parametrize("card", [BRAKED_H100, H100.but(gflops=15_000)], ids=["braked", "slow"])
def test_a_slow_card_fails_unless_it_is_accepted(software_gpu, run_limits, card):
    software_gpu(card)

    done = run_limits()

    assert (done.status, ids(done.report)) == (1, ["gpu-underperforms"])
    assert run_limits("--accept=gpu-underperforms").status == 0


@pytest.mark.parametrize("kernel", ["multiply_add", "write_words", "sum_words"])
def test_a_wrong_result_under_load_fails(software_gpu, run_limits, kernel):
    software_gpu(Card(faults={f"kernel {kernel}": "last_block"}))
    done = run_limits()
    assert (
        done.status == 1 and "expected" in finding(done.report, "gpu-kernel-failed")["evidence"][0]
    )


@pytest.mark.parametrize(
    ("card", "floor", "errors"),
    [
        (Card(), 'arithmetic = "90%"', []),
        (Card(), 'bandwidth = "90 %"', ["below-floor"]),
        (Card(clock_mhz=None), 'arithmetic = "1%"', ["below-floor"]),
    ],
)
def test_a_floor_for_a_share_holds_at_any_level(software_gpu, run_limits, card, floor, errors):
    software_gpu(card)
    Path("p.toml").write_text(f"[floors]\n{floor}")
    done = run_limits("--expect=p.toml", "--level=install")
    assert (done.status, ids(done.report)) == (len(errors), errors)


@pytest.mark.parametrize(("floor", "errors"), [('"6,000 images/s"', []), (7000, ["below-floor"])])
def test_a_floor_for_a_benchmark_holds_at_any_level(run, floor, errors):
    Path("p.toml").write_text(f"[floors]\nmnist-train-step-xla = {floor}")
    done = run("--expect=p.toml", "--level=install", "-k", "floor")
    assert (done.status, ids(done.report)) == (len(errors), errors)


@pytest.mark.parametrize(
    ("line", "cause"),
    [("arithmetic = 80", '"80%"'), ("mnist-trian-step = 1", "did you mean 'mnist-train-step'")],
)
def test_a_floor_that_could_check_nothing_is_refused(line, cause):
    Path("p.toml").write_text(f"[floors]\n{line}")
    suite("--expect=p.toml").assert_refused("p.toml", cause)


@pytest.mark.parametrize(
    ("wheel", "targets"), [("nvidia-cuda-nvcc-cu11", (35, 90)), ("nvidia-cuda-nvcc>=13", (75, 121))]
)
def test_the_kernels_assemble_for_the_oldest_and_newest_cards(wheel, targets):
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--no-deps", "--target=tools"]
    subprocess.run([*install, wheel], check=True)
    ptxas = next(Path("tools").rglob("ptxas"))
    for target in targets:
        words = [ptxas, f"--gpu-name=sm_{target}", "--verbose", "-o", "cubin", "-"]
        done = subprocess.run(words, input=PTX, text=True, capture_output=True, check=True)
        assert done.stderr.count(" 0 bytes spill stores") == 3
