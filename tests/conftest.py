import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

from tests import support  # noqa: E402
from tests.software_gpu.build import built_in  # noqa: E402
from tests.software_gpu.machine import Machine, refusals  # noqa: E402

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


# What tfverify, TensorFlow, CUDA or pytest would take from the developer's shell.
USERS_VARIABLES = re.compile(
    r"(CUDA|NVIDIA|XLA|TF|KERAS|TFVERIFY|SCRIPT|SLURM|KUBERNETES|WSL|CONDA)_.*|LD_LIBRARY_PATH"
    r"|VIRTUAL_ENV|(NO|FORCE)_COLOR|PY_COLORS|COLUMNS|PYTEST_(ADDOPTS|PLUGINS|XDIST.*)"
)


def work_in(folder, patch):
    patch.chdir(folder)
    patch.setenv("TFVERIFY_CACHE", str(folder / "cache"))


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    """No fixture of any scope sees the developer's reports, cache, settings or variables."""
    with pytest.MonkeyPatch.context() as patch:
        for name in filter(USERS_VARIABLES.fullmatch, list(os.environ)):
            patch.delenv(name)
        work_in(folder := tmp_path_factory.mktemp("session"), patch)
        patch.setenv("KERAS_HOME", str(folder / "keras"))
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        # tox sets this, and each change to an environment would then compile all of TensorFlow.
        patch.delenv("UV_COMPILE_BYTECODE", raising=False)
        # The tests run side by side, where NumPy's threads would only wait for each other.
        patch.setenv("OPENBLAS_NUM_THREADS", "1")
        # TensorFlow's own choice depends on the CPU. test_onednn.py has both.
        patch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Nor does one test see what another has written."""
    work_in(tmp_path, monkeypatch)


@pytest.fixture(scope="session")
def software_gpu_folder(pytestconfig):
    return built_in(pytestconfig.cache.mkdir("software-gpu"))


@pytest.fixture
def software_gpu(software_gpu_folder, tmp_path, monkeypatch):
    """Makes children see a Machine, or one made of these cards and fields.

    The test fails if a call was refused, even one whose caller went on.
    """

    def install(*cards, **fields):
        machine = cards[0] if isinstance(cards[0], Machine) else Machine(cards, **fields)
        for name, value in machine.variables(software_gpu_folder, tmp_path / "ledger").items():
            monkeypatch.setenv(name, value)
        if machine.libcuda_folder:
            shutil.copytree(software_gpu_folder / "driver", tmp_path / machine.libcuda_folder)
            monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / machine.libcuda_folder), ":")

    yield install
    assert refusals(tmp_path / "ledger") == []


@pytest.fixture(scope="session")
def scripted_python(tmp_path_factory):
    """This environment, with a worker that answers from NumPy; see scripted/scripted_worker.py."""
    python = tmp_path_factory.mktemp("scripted") / "python"
    folder, real = shlex.quote(str(support.TESTS / "scripted")), shlex.quote(sys.executable)
    python.write_text(f'#!/bin/sh\nPYTHONPATH={folder} exec {real} "$@"\n')
    python.chmod(0o755)
    return python


@pytest.fixture(scope="module")
def short_table():
    """For a whole module of tests; see short_table/sitecustomize.py."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(support.TESTS / "short_table"))
        yield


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


@pytest.fixture
def run_options(scripted_python):
    return "--device=cpu", f"--python={scripted_python}"


@pytest.fixture
def run(run_options):
    """A whole run on the CPU, with the scripted worker."""
    return lambda *arguments: support.suite(*run_options, *arguments)


@pytest.fixture
def gate(command):
    """Gates one report against another, in this process."""

    def run(before, after, *options):
        return command(
            "compare",
            "--gate",
            support.saved("a.json", before),
            support.saved("b.json", after),
            *options,
        )

    return run
