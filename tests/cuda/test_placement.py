import json
import pickle
import subprocess
import sys
from pathlib import Path

from tests import support


def test_every_graph_of_a_full_run_is_placed_on_the_gpu(standin, script, scripted_python):
    """The scripted worker notes what a run asks for, and real TensorFlow then places it all."""
    small = "NVIDIA H100|9.0|1024|132"
    standin(small, small, parts=("cuda", "nvml", "cudart"))
    script(log=True)
    options = ("--level=full", "--soak=1s", "-n", "2", "-k", "not c_api and not gpu1")
    done = support.suite(f"--python={scripted_python}", *options)
    assert done.status == 0, done.out
    asked = support.calls()
    first_timing = next(call["pid"] for call in asked if call["name"] == "timing.start")
    calls = [
        call
        for call in asked
        if not call["name"].startswith(
            ("startup.", "placement.", "sessions.hello", "timing.sample")
        )
        and (call["pid"] == first_timing or not call["name"].startswith("timing."))
        and call["kwargs"].get("length") != 100  # the shape that must be refused
    ]
    Path("calls").write_bytes(pickle.dumps(calls))

    replay = [sys.executable, Path(__file__).with_name("place_graphs.py"), "calls"]
    process = subprocess.run(replay, capture_output=True, text=True)

    assert process.returncode == 0, process.stderr[-3000:]
    result = json.loads(process.stdout.splitlines()[-1])
    assert "ResizeBicubic" in result["refused"].pop("placement.run"), "a host-only op is refused"
    assert result["refused"] == {}
    wanted = (
        "CudnnRNNBackpropV3 Conv3D DepthwiseConv2dNative CollectiveReduceV2 TridiagonalSolve "
        "NotEqual"
    )
    assert {*wanted.split(), "Conv2DBackpropFilter", "FusedBatchNormV3"} <= set(result["placed"])
    assert result["copies"] == [[6, 0], [0, 6]], "each step of a bandwidth benchmark copies"
