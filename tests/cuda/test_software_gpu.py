"""The software GPU against TensorFlow's CPU kernels and NVIDIA's rules, so that it is no echo."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.software_gpu.machine import Card
from tests.support import ROOT


@pytest.mark.parametrize("winograd", [False, True])
def test_it_computes_what_the_cpu_does(software_gpu, winograd):
    software_gpu(Card(), computes=True, winograd=winograd)
    script = Path(__file__).with_name("against_the_cpu.py")

    done = subprocess.run([sys.executable, script], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr[-3000:]
    distances = json.loads(done.stdout)
    assert {name: each for name, each in distances["exact"].items() if not each < 1e-5} == {}
    assert all(1e-4 < each < 1e-3 for each in distances["tf32"].values()), "TF32 has ten bits"


def test_it_refuses_what_nvidias_documents_forbid(software_gpu):
    software_gpu(Card(), computes=True)
    reasons = {
        "grid": "grid[1] <= 65535",
        "block": "most_threads",
        "shared memory": "most_shared_bytes",
        "copy": "is_reachable",
        "leading dimension": "a leading dimension of 8, not 7",
        "extent": "all 256 bytes",
        "alignment": "aligned to 4 bytes",
        "shapes": "one batch and depth",
        "descriptor": "NVIDIA's library answers",
        "plan": "above zero",
    }

    out = subprocess.check_output([sys.executable, Path(__file__).with_name("wrong_calls.py")])

    given = json.loads(out)
    assert given.keys() == reasons.keys()
    assert {name: why for name, why in given.items() if reasons[name] not in why} == {}


def test_it_refuses_ragged_sequences_after_whole_ones_with_time_first(software_gpu):
    """TensorFlow keeps the first call's descriptor, which has padding turned off."""
    software_gpu(Card(), computes=True)
    script = """
import tensorflow as tf
x, state, weights = tf.ones([7, 4, 24]), tf.ones([1, 4, 16]), tf.ones([4 * 16 * 42])
for lengths in ([7, 7, 7, 7], [3, 7, 1, 5]):
    tf.raw_ops.CudnnRNNV3(
        input=x, input_h=state, input_c=state, params=weights, sequence_lengths=lengths
    )
    print("ran", flush=True)
"""

    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert (done.returncode, done.stdout) == (1, "ran\n") and "BAD_PARAM" in done.stderr
    assert "CUDNN_RNN_PADDED_IO_ENABLED" in Path("ledger.refused").read_text()
    Path("ledger.refused").unlink()


def test_under_xlas_own_defaults_nothing_is_refused():
    """A short form of scripts/measure_compiling.py, with Triton's products and CUDA graphs."""
    chosen = "xla_compiles or matmul-through-xla[gpu0-float16] or conv3d-past-2-gib or lstm[gpu0"
    script = ROOT / "scripts/measure_compiling.py"

    done = subprocess.run(
        [sys.executable, script, "--capability=9.0", "-k", chosen], capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert "6 checks ran to their end" in done.stdout
