"""A card against its own limits. The software GPU computes the kernels, and plays each speed."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.software_gpu.machine import Card
from tests.software_gpu.machines import GB10, H100, MEASURED
from tests.support import finding, ids, suite
from tfverify.benchmarks import limits as measuring
from tfverify.child.process import Children
from tfverify.diagnosis.rules import limits
from tfverify.machine.gather import probe, read_files
from tfverify.machine.probes.limits import PTX

CAP, THERMAL, BRAKE = 0x4, 0x20, 0x80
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
            speeds = [measuring.measure_card(children, machine, gpu, 25) for gpu in machine.gpus]
        return [(s, list(limits.underperforms(machine, machine.gpus[s.gpu], s))) for s in speeds]

    return measure_all


def slowed(card, share, **nvml):
    return card.but(gflops=int(card.gflops * share), nvml=nvml)


@pytest.mark.parametrize("name", MEASURED)
def test_a_healthy_card_passes_and_a_slow_one_gets_its_cause(measure, name):
    card = MEASURED[name]
    hot = slowed(card, 1 / 3, throttle=THERMAL, celsius=93).but(gb_per_s=card.gb_per_s // 3)
    stuck = slowed(card, 210 / card.clock_mhz, clock_mhz=210)

    (speed, none), (_, [third]), (_, [at_210]) = measure(card, hot, stuck)

    assert none == []
    assert speed.arithmetic.measured == pytest.approx(card.gflops / 1000, rel=1e-3)
    assert speed.bandwidth.measured == pytest.approx(card.gb_per_s, rel=1e-3)
    assert "memory bandwidth. Most likely it is too hot, at 93 C" in third.summary
    assert "stuck or locked: its clock runs at 210" in at_210.summary


def test_the_a100s_limits_are_the_published_ones(measure):
    assert (
        str(measure(A100)[0][0])
        == "19.4 TFLOP/s, 99% of its 19.5; 1,464 GB/s, 94% of its 1,555; link 25 GB/s"
    )


@pytest.mark.parametrize(
    ("changes", "cause", "command"),
    [
        (
            {"nvml": {"throttle": CAP, "power_limit_w": 100, "default_power_limit_w": 400}},
            "power limit is lowered to 100 of 400 W",
            "-pl 400",
        ),
        ({"nvml": {"throttle": CAP, "clock_mhz": 400}}, "a power cap holds it back", ""),
        ({"nvml": {"throttle": BRAKE}}, "its hardware slows it down", ""),
        ({"nvml": {"memory_clock_mhz": 405}}, "memory clock runs at 405", "--reset-memory-clocks"),
        ({"holder_pid": 2**22 + 1}, f"shared with a process (pid {2**22 + 1})", ""),
        ({"nvml": {"virtualization": 2}}, "a virtual card", ""),
        ({}, "show no cause", ""),
    ],
)
def test_the_likely_cause_comes_from_readings_under_load(measure, changes, cause, command):
    [(_, [found])] = measure(SMALL.but(gflops=100, **changes))
    assert cause in found.summary and command in " ".join(found.fix.commands)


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
    software_gpu(H100.but(gflops=20_000))

    done = run_limits()

    assert (done.status, ids(done.report, "warning")) == (0, ["gpu-underperforms"])
    assert "20 TFLOP/s, 39% of its 50.7" in done.out and "1 warning." in done.out.splitlines()[-1]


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
