"""How often `tfverify ab` calls B slower: when it is the same as A, and when it does 15% more work.

B's extra work is real matrix products after each step, added by a sitecustomize module that only B
loads. Linux only. Run it in an environment with tfverify and TensorFlow.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

EXTRA_WORK = """
import sys, time

class Hook:
    def find_spec(self, name, path=None, target=None):
        if name == "tfverify.worker.timing":
            sys.meta_path.remove(self)
            import tensorflow as tf
            from tfverify.worker import placement
            plain, matrix = placement.compiled, []

            def compiled(*args, **kwargs):
                function = plain(*args, **kwargs)
                def call(*inputs):
                    start = time.perf_counter()
                    result = function(*inputs)
                    end = start + FACTOR * (time.perf_counter() - start)
                    matrix[:] = matrix or [tf.random.normal((192, 192))]
                    while time.perf_counter() < end:
                        tf.matmul(matrix[0], matrix[0])
                    return result
                return call

            placement.compiled = compiled

sys.meta_path.insert(0, Hook())
"""


def python_with_extra_work(folder: Path, factor: float = 1.15) -> str:
    (folder / "sitecustomize.py").write_text(f"FACTOR = {factor}{EXTRA_WORK}")
    python = folder / "python"
    path, real = shlex.quote(str(folder)), shlex.quote(sys.executable)
    python.write_text(f'#!/bin/sh\nPYTHONPATH={path} exec {real} "$@"\n')
    python.chmod(0o755)
    return str(python)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--benchmark", default="mnist-train-step")
    parser.add_argument("--time-budget", default="30")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cases = {"unchanged": sys.executable, "15% more work": python_with_extra_work(Path(folder))}
        verdicts: dict[str, Counter[str]] = {name: Counter() for name in cases}
        for _ in range(options.runs):
            for name, python in cases.items():
                command = [
                    sys.executable,
                    "-m",
                    "tfverify",
                    "ab",
                    sys.executable,
                    python,
                    "--json",
                    "--device=cpu",
                ]
                command += [
                    f"--benchmark={options.benchmark}",
                    f"--time-budget={options.time_budget}",
                ]
                result = json.loads(subprocess.run(command, capture_output=True).stdout)
                verdicts[name][result["verdict"]] += 1
                figures = [
                    round(result["benchmarks"][0][key], 3) for key in ("ratio", "low", "high")
                ]
                print(f"{name}: {result['verdict']} {figures}", flush=True)
    for name, counts in verdicts.items():
        print(f"{name}: {dict(counts)}")


if __name__ == "__main__":
    main()
