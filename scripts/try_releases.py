"""Tries releases of TensorFlow on a software GPU that only compiles, under XLA's own defaults.

    python -m scripts.try_releases ENVIRONMENT...

Each environment needs `tensorflow[and-cuda]`, and for their headers `nvidia-cuda-cccl-cu12` and
`nvidia-nvml-dev-cu12`. For each capability, this prints whether one compiled function and one `fit`
ran, or else how the process ended.
"""

import argparse
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
CAPABILITIES = ("7.5", "8.6", "9.0", "10.0", "10.3", "12.0", "12.1")
_WORK = """
import os, numpy as np, tensorflow as tf
tf.config.set_soft_device_placement(False)
with tf.device("GPU:0"):
    x = tf.constant(np.ones((64, 64), "float16"))
    tf.function(lambda x: tf.nn.relu(x @ x), jit_compile=True)(x).numpy()
tf.config.set_soft_device_placement(True)
model = tf.keras.Sequential([tf.keras.Input((8, 8, 8)), tf.keras.layers.Conv2D(8, 3, 1, "same")])
model.compile("sgd", "mse")
model.fit(*[np.ones((16, 8, 8, 8), "float32")] * 2, batch_size=8, verbose=0)
os._exit(0)
"""


def outcome(environment: Path, capability: str) -> str:
    command = [str(environment / "bin/python"), "-m", "tests.software_gpu", "--compiles-only"]
    command += [f"--capability={capability}", "--", str(environment / "bin/python"), "-c", _WORK]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        return "ran"
    words = ("does not support target", "software GPU: ", "CUDA_ERROR", "Error:")
    lines = done.stderr.splitlines()
    return next((line[-160:] for word in words for line in lines if word in line), "failed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environments", nargs="+", type=Path)
    parser.add_argument("--capability", action="append", help="default: all")
    options = parser.parse_args()
    for environment in options.environments:
        for capability in options.capability or CAPABILITIES:
            print(f"{environment.name} at {capability}: {outcome(environment, capability)}")
            sys.stdout.flush()


if __name__ == "__main__":
    main()
