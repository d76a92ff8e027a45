"""Error rates of `compare` on simulated runs of three processes: its intervals, and its drifts."""

import argparse
import json
import math
import random
from collections.abc import Callable, Sequence
from pathlib import Path

from simulation import Samples, benchmark, noisy_samples, quiet_samples

from tfverify.judging.speedups import Timed, speedup_of
from tfverify.stats.drift import Drift, Point, drifts

PROCESSES = 3
TRACE = Path(__file__).resolve().parent.parent / "tests/data/mnist-step-ms.jsonl"

Source = Callable[[random.Random], Samples]


def steady_processes(noise: float) -> Source:
    """Each process keeps its own pace, so two of three often agree by chance."""
    return lambda rng: [
        quiet_samples(rng, rng.lognormvariate(0, noise), 1)[0] for _ in range(PROCESSES)
    ]


def _holds_one(a: Samples, b: Samples) -> bool:
    was, now = (Timed.of(benchmark(side, bound="device")) for side in (a, b))
    return not speedup_of(was, now, n_comparisons=1).is_shown


def coverage(a: Source, b: Source, trials: int) -> float:
    """How often one benchmark's interval holds the truth. A mean of several is no worse."""
    rng = random.Random(0)
    return sum(_holds_one(a(rng), b(rng)) for _ in range(trials)) / trials


def history(
    rng: random.Random, factors: Sequence[float], noise: float, benchmarks: int, *, together: bool
) -> list[Drift[int]]:
    """`noise` moves whole runs, which their processes cannot show: all benchmarks, or each."""
    series: dict[int, list[Point]] = {key: [] for key in range(benchmarks)}
    for run, factor in enumerate(factors, 1):
        shared = rng.lognormvariate(0, noise)
        for points in series.values():
            level = factor * (shared if together else rng.lognormvariate(0, noise))
            points.append(Point.of(run, quiet_samples(rng, level, PROCESSES)))
    return list(drifts(series))


def ramp(runs: int, size: float, first: int = 2) -> list[float]:
    return [size ** (max(run - first + 1, 0) / (runs - first + 1)) for run in range(1, runs + 1)]


def step(runs: int, size: float, first: int) -> list[float]:
    return [size if run >= first else 1 for run in range(1, runs + 1)]


def _print_intervals(trials: int) -> None:
    def quiet(rng: random.Random) -> Samples:
        return quiet_samples(rng, processes=PROCESSES)

    def noisy(rng: random.Random) -> Samples:
        return noisy_samples(rng, 0.1, processes=PROCESSES)

    for name, a, b in (
        ("quiet", quiet, quiet),
        ("10% noise", noisy, noisy),
        ("5% between processes", steady_processes(0.05), steady_processes(0.05)),
        ("20% between processes", steady_processes(0.2), steady_processes(0.2)),
        ("20% in A only", steady_processes(0.2), quiet),
        ("20% in B only", quiet, steady_processes(0.2)),
    ):
        print(f"interval holds the truth, {name}: {coverage(a, b, trials):.1%}")
    trace = [json.loads(line) for line in TRACE.read_text().splitlines()]
    runs = [trace[at : at + PROCESSES] for at in range(0, len(trace), PROCESSES)]
    held = [_holds_one(a, b) for a in runs for b in runs if a is not b]
    print(f"interval holds 1, recorded trace: {sum(held)} of {len(held)}")


def _print_drifts(trials: int) -> None:
    cases = [(f"{runs} runs, no change", [1.0] * runs, 0) for runs in (4, 12, 30)]
    cases += [
        ("12 runs, steady 13%", ramp(12, 1.13), 2),
        ("12 runs, steady 13% from run 7", ramp(12, 1.13, 7), 7),
        ("12 runs, step of 13% at run 7", step(12, 1.13, 7), 7),
        ("12 runs, step of 5% at run 7", step(12, 1.05, 7), 7),
    ]
    for name, factors, first in cases:
        for noise, together in ((0.01, True), (0.02, True), (0.05, True), (0.05, False)):
            rng = random.Random(0)
            found = [history(rng, factors, noise, 8, together=together) for _ in range(trials)]
            clearest = [each[0] for each in found if each]
            kind = "shared" if together else "separate"
            text = f"{name}, {noise:.0%} {kind} noise: reported {len(clearest) / trials:.1%}"
            if first and clearest:
                off = [abs(drift.first_run - first) for drift in clearest]
                logs = [math.log(r) for drift in clearest for r in drift.ratios.values()]
                text += f"; start exact {off.count(0) / len(off):.0%}"
                text += f", within 2 runs {sum(n <= 2 for n in off) / len(off):.0%}"
                wrong = "sudden" if "steady" in name else "gradual"
                text += (
                    f"; called {wrong} {sum(d.manner == wrong for d in clearest) / len(off):.0%}"
                )
                text += f"; size {math.expm1(sum(logs) / len(logs)):.1%}"
            print(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200, help="histories; ten times the pairs")
    trials = parser.parse_args().trials
    _print_intervals(10 * trials)
    _print_drifts(trials)


if __name__ == "__main__":
    main()
