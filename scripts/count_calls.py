"""Launches, library calls and synchronisations in our steps and Keras's, on the software GPU.

Run it in the environment that `tox run -e cuda --notest` makes. The counts are exact, and say
nothing of speed. It exits 1 if a step of ours makes more of any kind than Keras's.
"""

import argparse
import ctypes
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from on_software_gpu import use_software_gpu

STEPS = 2


def counters() -> list[int]:
    driver = ctypes.CDLL("libcuda.so.1")
    launches, waits = (
        ctypes.c_size_t.in_dll(driver, n).value for n in ("launches", "synchronisations")
    )
    return [launches, sys.modules["tests.software_gpu.libraries.calls"].computed.total(), waits]


def per_step(run: Callable[[int], Any]) -> list[float]:
    """A long run less a short one, so that what comes before and after the steps cancels."""
    run(2)
    marks = [counters()]
    for steps in (1, 1 + STEPS):
        run(steps)
        marks.append(counters())
    return [
        (third - 2 * second + first) / STEPS for first, second, third in zip(*marks, strict=True)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", help="benchmarks to count (default: all)")
    ids = parser.parse_args().ids
    use_software_gpu()
    import keras_steps

    from tfverify.benchmarks.specs import SPECS
    from tfverify.worker import placement, timing

    placement.use("GPU")
    more = False
    for spec in SPECS:
        if spec.workload in keras_steps.MAKERS and (spec.id in ids or not (ids or spec.gpu_only)):
            small = replace(spec.for_a_gpu(), batch=2) if spec.sizing else spec
            with placement.scope():
                stopwatch = timing.Stopwatch(timing.build(**small.arguments()))
            ours, theirs = per_step(stopwatch.run_steps), per_step(keras_steps.runner(small))
            more |= any(a > b for a, b in zip(ours, theirs, strict=True))
            cells = (f"{a:g} / {b:g}" for a, b in zip(ours, theirs, strict=True))
            print(f"| `{spec.id}` | {' | '.join(cells)} |", flush=True)
    return int(more)


if __name__ == "__main__":
    sys.exit(main())
