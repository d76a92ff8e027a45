import gzip
import textwrap
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfverify.diagnosis.logs.explanation import explain

NOW = "2026-01-05 10:00:00.123456: "
HEALTHY = f"""\
{NOW}E external/xla/cuda_fft.cc:477] Unable to register cuFFT factory: one has been registered
{NOW}I tensorflow/cuda_executor.cc:995] successful NUMA node read from SysFS had negative value (-1)
{NOW}W tensorflow/py_utils.cc:38] TF-TRT Warning: Could not find TensorRT
I tensorflow/stream_executor/dso_loader.cc:128] successfully opened CUDA library cublas64_80.dll
I tensorflow/core/gpu_device.cc:885] Found device 0 with properties:
name: GeForce GTX 960
major: 5 minor: 2 memoryClockRate (GHz) 1.253
Total memory: 2.00GiB
"""
BROKEN = (
    f"{HEALTHY}{NOW}W tensorflow/stream_executor/dso_loader.cc:64] "
    "Could not load dynamic library 'libcudnn.so.8'; dlerror: no such file\n"
    f"{NOW}E tensorflow/core/new.cc:1] something that nobody has seen\n"
)


def wrapped(text):
    cut = (line[at : at + 80] for line in text.splitlines() for at in range(0, len(line), 80))
    return "\r\n".join(cut)


def test_a_healthy_log_is_called_harmless(command):
    Path("log").write_text(HEALTHY)

    done = command("explain", "log", "--json")

    assert (done.status, done.json["findings"], len(done.json["harmless"])) == (0, [], 3)
    assert done.json["gpus"] == [
        {"name": "GeForce GTX 960", "capability": "5.2", "memory": "2.00GiB"}
    ]


@pytest.mark.parametrize(
    "data",
    [
        BROKEN.encode(),
        BROKEN.encode("utf-16"),
        wrapped(BROKEN).encode(),
        textwrap.indent(BROKEN, "\x1b[31m").encode(),
    ],
    ids=["plain", "utf-16", "wrapped", "coloured"],
)
def test_the_line_that_matters_is_found_however_it_was_pasted(data, command):
    Path("log").write_bytes(data)

    done = command("explain", "log", "--json")

    assert (done.status, [each["id"] for each in done.json["findings"]]) == (1, ["library-missing"])
    assert done.json["libraries"] == {"cublas64_80.dll": True, "libcudnn.so.8": False}
    assert "that nobody" in done.json["unrecognised"][0]["text"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (gzip.compress(BROKEN.encode(), mtime=0), "binary"),
        (b"hello\n", "holds no line"),
    ],
    ids=["empty", "binary", "other"],
)
def test_what_is_no_log_is_refused(data, cause, command):
    Path("pasted").write_bytes(data)

    command("explain", "pasted").assert_refused("pasted", cause)


def test_memory_does_not_grow_with_the_log():
    def peak(count):
        words = (
            format(n, "x").translate(str.maketrans("0123456789", "ghijklmnop"))
            for n in range(count)
        )
        tracemalloc.start()
        explain(f"{NOW}E a/b.cc:1] {word} device: 0, name: {word},\n" for word in words)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(10)
    assert peak(10_000) < 2 * peak(1000)


@given(st.lists(st.text(max_size=60)))
def test_a_known_line_is_found_after_any_others(lines):
    last = f"{NOW}E a/b.cc:1] failed call to cuInit: CUDA_ERROR_SYSTEM_NOT_READY"

    assert "fabric-manager" in explain([*lines, last]).findings


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_password_in_a_url_is_masked(command, options):
    Path("log").write_text(f"{BROKEN}{NOW}E a/b.cc:1] no answer from https://bob:s3c@ret@proxy/x")

    out = command("explain", "log", *options).out

    assert "https://bob:***@proxy/x" in out and "s3c" not in out
