import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests import support

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """No test sees the developer's reports, cache or CUDA settings."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFVERIFY_CACHE", str(tmp_path / "cache"))
    for name in list(os.environ):
        if name.startswith(
            ("CUDA_", "NVIDIA_", "XLA_", "LD_LIBRARY", "PYTEST_XDIST", "KUBERNETES")
        ):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def standin_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("standin")
    headers = [
        f"-I{support.NVIDIA / name}/include" for name in ("cuda_runtime", "cuda_nvcc", "nvml_dev")
    ]
    for name, soname in (
        ("cuda", "libcuda.so.1"),
        ("nvml", "libnvidia-ml.so.1"),
        ("cudart", "libcudart.so.12"),
    ):
        (folder / name).mkdir()
        source, target = support.TESTS / "standin" / f"{name}.c", folder / name / soname
        link = ["-shared", "-fPIC", f"-Wl,-soname,{soname}", "-Wl,-Bsymbolic"]
        subprocess.run(["gcc", *link, *headers, source, "-o", target], check=True)
    return folder


@pytest.fixture
def standin(standin_folder, monkeypatch):
    """Puts the stand-in driver on the path, with these cards and STANDIN_ settings."""

    def install(*cards, parts=("cuda", "nvml"), **options):
        listing = "".join(f"{card}|{bus};" for bus, card in enumerate(cards, 1))
        monkeypatch.setenv(
            "LD_LIBRARY_PATH", ":".join(str(standin_folder / each) for each in parts)
        )
        options = {"gpus": listing, "ptxas": support.NVIDIA / "cuda_nvcc/bin/ptxas", **options}
        for name, value in options.items():
            monkeypatch.setenv(f"STANDIN_{name.upper()}", str(value))

    return install


@pytest.fixture(scope="session")
def scripted_python(tmp_path_factory):
    """This environment, with a worker that answers from NumPy; see scripted/sitecustomize.py."""
    python = tmp_path_factory.mktemp("scripted") / "python"
    folder, real = shlex.quote(str(support.TESTS / "scripted")), shlex.quote(sys.executable)
    python.write_text(f'#!/bin/sh\nPYTHONPATH={folder} exec {real} "$@"\n')
    python.chmod(0o755)
    return python


@pytest.fixture(scope="session")
def empty_python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("empty")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return Path(folder, "bin/python")


@pytest.fixture
def command(capsys):
    """Runs a command of tfverify in this process."""
    from tfverify.cli.main import main

    def run(*arguments):
        status = main(list(map(str, arguments)))
        return support.Done(status, *capsys.readouterr())

    return run


@pytest.fixture
def script(monkeypatch, tmp_path):
    """Sets the scripted worker's SCRIPT_ variables. `log=True` keeps its calls."""

    def set_all(log=False, **options):
        if log:
            (tmp_path / "log").mkdir()
            options["log"] = tmp_path / "log"
        for name, value in options.items():
            monkeypatch.setenv(f"SCRIPT_{name.upper()}", str(value))

    return set_all
