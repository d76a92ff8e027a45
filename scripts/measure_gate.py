"""The gate's error rates on simulated and recorded samples, with default settings.

Each case is judged twice: once on five processes a side, and once as a live gate does it, which
takes one more process whenever the verdict is open. A trace has a line for each fresh process, as
scripts/record_trace.py prints it.
"""

import argparse
import csv
import itertools
import json
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace
from simulation import Samples, benchmark, noisy_samples, quiet_samples

from tfverify.judging.comparison import judge, too_noisy_for_a_baseline
from tfverify.judging.outcomes import verdict_of, wants_more_samples
from tfverify.judging.tolerances import Tolerances
from tfverify.report.samples import Benchmark
from tfverify.run.gate import ROOM_IN_A_BASELINE

OWN_TRACE = Path(__file__).resolve().parent.parent / "tests/data/mnist-step-ms.jsonl"
# About what the default budget allows, and what one continued run brings that to.
FIRST, IN_BUDGET, CONTINUED = 5, 15, 30

Runs = Iterable[tuple[list[Benchmark], list[Benchmark]]]


def _first(side: Sequence[Benchmark], count: int) -> list[Benchmark]:
    return [replace(each, samples=each.samples[:count]) for each in side]


def verdict(before: Sequence[Benchmark], after: Sequence[Benchmark], live: bool) -> str:
    if not live:
        return verdict_of(judge(_first(before, FIRST), _first(after, FIRST), Tolerances()))
    for count in range(FIRST, IN_BUDGET + 1):
        baseline = _first(before, count)
        if not too_noisy_for_a_baseline(baseline, Tolerances(), ROOM_IN_A_BASELINE):
            break
    for count in range(FIRST, len(after[0].samples) + 1):
        judgements = judge(baseline, _first(after, count), Tolerances())
        # A pass at the end of the budget stands. Only an inconclusive gate is continued.
        is_final = count >= IN_BUDGET and verdict_of(judgements) != "inconclusive"
        if is_final or not wants_more_samples(judgements):
            break
    return verdict_of(judgements)


def rates(runs: Runs, live: bool = False) -> dict[str, float]:
    counts = Counter(verdict(before, after, live) for before, after in runs)
    shares = {
        name: counts[name] / (counts.total() or 1) for name in ("passed", "inconclusive", "slower")
    }
    return {**shares, "runs": counts.total()}


def simulated_runs(
    count: int, noise: float, host: float = 1, card: float = 1, within: float | None = None
) -> Runs:
    """A standard GPU run: three host-bound benchmarks with this noise, and three on a quiet card.

    One of each kind takes `host` or `card` times as long.
    """
    rng = random.Random(0)

    def side(host: float, card: float, processes: int) -> list[Benchmark]:
        on_host = (noisy_samples(rng, noise, factor, processes, within) for factor in (host, 1, 1))
        on_card = (quiet_samples(rng, factor, processes) for factor in (card, 1, 1))
        return [
            *(benchmark(samples, f"host-{n}", bound="host") for n, samples in enumerate(on_host)),
            *(benchmark(samples, f"card-{n}", bound="device") for n, samples in enumerate(on_card)),
        ]

    for _ in range(count):
        yield side(1, 1, IN_BUDGET), side(host, card, CONTINUED)


def _slowed(samples: Samples, factor: float) -> Samples:
    return [[factor * sample for sample in process] for process in samples]


def trace_runs(path: Path, factor: float, live: bool = False) -> Runs:
    """All ordered pairs of disjoint windows of consecutive processes."""
    lines = [json.loads(line) for line in path.read_text().splitlines() if line.strip()]
    trace = [line["step_ms"] if isinstance(line, dict) else line for line in lines]
    slowed, width = _slowed(trace, factor), IN_BUDGET if live else FIRST
    for a, b in itertools.permutations(range(len(trace) - width + 1), 2):
        if abs(a - b) >= width:
            # A run goes on for as long as the trace has processes that the baseline does not.
            end = min(b + CONTINUED, a if b < a else len(trace))
            yield [benchmark(trace[a : a + width], gpu=None)], [benchmark(slowed[b:end], gpu=None)]


def repeated_runs(path: Path, factor: float) -> Runs:
    """From a CSV file of real runs: each config's first five against its next five, both ways."""
    configs = defaultdict(list)
    with path.open(newline="") as file:
        for row in sorted(csv.DictReader(file), key=lambda row: row["start_utc"]):
            configs[row["config"]].append(list(map(float, row["samples"].split())))
    for runs in (runs for runs in configs.values() if len(runs) >= 2 * FIRST):
        for before, after in itertools.permutations((runs[:FIRST], runs[FIRST : 2 * FIRST])):
            yield (
                [benchmark(before, bound="device")],
                [benchmark(_slowed(after, factor), bound="device")],
            )


def _cases(options: argparse.Namespace, live: bool) -> Iterator[tuple[str, Runs]]:
    for noise in (0.01, 0.03) if options.runs else ():
        yield f"{noise:.1%} noise, unchanged", simulated_runs(options.runs, noise)
    for host, card in ((1.3, 1), (1.15, 1), (1, 1.1), (1, 1.055)) if options.runs else ():
        yield (
            f"3% noise, host x{host}, card x{card}",
            simulated_runs(options.runs, 0.03, host, card),
        )
    for host in (1, 1.15) if options.runs else ():
        runs = simulated_runs(options.runs, 0.03, host, within=0.05)
        yield f"3% noise, and 5% within processes, host x{host}", runs
    for path in options.files:
        if path.suffix != ".csv":
            yield from ((f"{path} x{f}", trace_runs(path, f, live)) for f in (1, 1.3, 2))
        elif not live:
            yield from ((f"{path} x{f}", repeated_runs(path, f)) for f in (1, 1.1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=[OWN_TRACE], help="traces or CSV")
    parser.add_argument("--runs", type=int, default=2000, help="simulated runs of each case")
    options = parser.parse_args()
    for live in (False, True):
        print("with repeated looks" if live else "five processes a side")
        for name, runs in _cases(options, live):
            found = rates(runs, live)
            shares = ", ".join(f"{k} {found[k]:.2%}" for k in ("passed", "inconclusive", "slower"))
            print(f"  {name}, {found['runs']} runs: {shares}", flush=True)


if __name__ == "__main__":
    main()
