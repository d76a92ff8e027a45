"""`tfverify fleet` against real OpenSSH servers on loopback, with keys of their own."""

import contextlib
import getpass
import hashlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests import support

SSHD = shutil.which("sshd", path=f"/usr/sbin:{os.environ['PATH']}")
needs_sshd = pytest.mark.skipif(not SSHD, reason="needs openssh-server")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listens(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


def descendants(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in files for child in file.read_text().split()]
    return [each for child in children for each in (child, *descendants(child))]


@pytest.fixture
def hosts(tmp_path):
    """Starts a server for a host. Its `checked` Python, and its `own`, are set by variables."""
    servers = {}
    for key in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    for name in ("checked", "own"):
        Path(name).write_text(f'#!/bin/sh\ncd "{tmp_path}"\nexec "${name}" "$@"\n')
        Path(name).chmod(0o755)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)

    def start(name, known=True, up=True, **variables):
        port = free_port()
        variables = {"checked": sys.executable, "own": sys.executable, **variables}
        with open("ssh_config", "a") as config:
            config.write(
                f"Host {name}\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\n"
                f"IdentityFile {tmp_path}/user_key\nUserKnownHostsFile {tmp_path}/known\n"
            )
        with open("known", "a") as file:
            file.write(f"[127.0.0.1]:{port} {Path('host_key.pub').read_text()}" * known)
        Path(f"{name}.conf").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host_key\nPidFile none\n"
            f"AuthorizedKeysFile {tmp_path}/user_key.pub\nStrictModes no\nPasswordAuthentication "
            "no\n"
            f"SetEnv {' '.join(f'{key}={value}' for key, value in variables.items())}\n"
        )
        if up:
            servers[name] = subprocess.Popen([SSHD, "-D", "-f", tmp_path / f"{name}.conf"])
            support.wait_until(lambda: listens(port), 20)
        return servers.get(name)

    yield start
    for server in servers.values():
        server.kill()
        server.wait()


def fleet(*arguments):
    here = Path.cwd()
    pythons = (f"--python={here}/checked", f"--remote-python={here}/own")
    common = ("--ssh-config=ssh_config", "--device=cpu", "--level=install", "--out=out", "--json")
    return support.tfverify("fleet", *pythons, *common, *arguments)


def causes(done):
    return {each["host"]: each["why"] for each in done.json["hosts"]}


def hung():
    return [call["pid"] for call in support.calls() if call["name"] == "ops.fft"]


@needs_sshd
def test_one_healthy_one_broken_and_one_killed_midway(
    hosts, empty_python, scripted_python, tmp_path
):
    Path("log").mkdir()
    hosts("healthy")
    hosts("broken", checked=empty_python)
    doomed = hosts(
        "doomed", checked=scripted_python, SCRIPT_FAULTS="ops.fft=hang", SCRIPT_LOG=tmp_path / "log"
    )

    def pull_the_plug():
        support.wait_until(hung)
        for pid in (*descendants(doomed.pid), doomed.pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    threading.Thread(target=pull_the_plug, daemon=True).start()
    done = fleet("healthy", "broken", "doomed")

    assert done.status == 1, done.err
    assert causes(done) == {"healthy": "", "broken": "tensorflow-missing", "doomed": "host-died"}
    first = Path("out/healthy.json").read_text()
    assert json.loads(first)["machine"]["runtime"]["version"]

    fleet("healthy", "broken", "doomed").assert_refused("add --rerun")
    again = fleet("healthy", "broken", "doomed", "--rerun")
    assert "running on 2 hosts" in again.err and Path("out/healthy.json").read_text() == first
    assert causes(again)["doomed"] == "host-unreachable"


@needs_sshd
def test_hosts_that_cannot_run_say_why(hosts, empty_python, scripted_python, tmp_path):
    Path("old").mkdir()
    Path("old/tfverify.py").write_text("print('tfverify 0.0.1')")
    hosts("good", checked=scripted_python)
    hosts("stranger", known=False)
    hosts("off", up=False)
    hosts("bare", own=empty_python, PATH="/usr/bin:/bin", HOME=tmp_path)
    hosts("old", own=empty_python, PYTHONPATH=tmp_path / "old")
    hosts("wrong", checked="/nowhere")
    Path("hosts").write_text("good\nstranger\noff\nbare\nold\nwrong\n")
    Path("p.toml").write_text("[software]\ntensorflow = 2")

    done = fleet("--hosts=hosts", "--jobs=2", "--expect=p.toml")

    assert causes(done) == {
        "good": "",
        "stranger": "host-unreachable",
        "off": "host-unreachable",
        "bare": "tfverify-missing",
        "old": "tfverify-version",
        "wrong": "host-refused-options",
    }
    assert "Host key verification failed" in Path("out/stranger.json").read_text()
    assert json.loads(Path("out/good.json").read_text())["profile"]["tensorflow"] == "2"


@needs_sshd
def test_a_host_that_hangs_is_left_with_nothing_running(hosts, scripted_python, tmp_path):
    Path("log").mkdir()
    hosts(
        "slow", checked=scripted_python, SCRIPT_FAULTS="ops.fft=hang", SCRIPT_LOG=tmp_path / "log"
    )

    done = fleet("slow", "--deadline=12s", "-k", "cufft")

    assert (done.status, causes(done)) == (1, {"slow": "host-hung"})
    support.wait_until(lambda: not support.is_running(hung()[0]), 30)


@needs_sshd
def test_a_rerun_reuses_only_a_pass_of_the_same_request(hosts, scripted_python):
    hosts("node1", checked=scripted_python)
    Path("p.toml").write_text("[software]\ntensorflow = 2")
    first = fleet("node1", "-k", "imports")
    assert (first.status, first.json["partial"]) == (0, 1)

    assert "on 0 hosts" in fleet("node1", "-k", "imports", "--rerun", "--time-budget=1m").err
    request = ["-k", "cublas"]
    for more in ("--rerun", "--expect=p.toml", f"--python={scripted_python}"):
        request.append(more)
        assert "on 1 host," in fleet("node1", *request).err


@needs_sshd
def test_a_rerun_does_not_erase_a_wrong_result(hosts, scripted_python, command):
    hosts("node1", checked=scripted_python, SCRIPT_FAULTS="ops.fft=wrong")
    assert causes(fleet("node1", "-k", "cufft")) == {"node1": "wrong-result"}

    again = fleet("node1", "-k", "cublas", "--rerun")

    assert again.status == command("compare", "out").status == 1 and "wrong-result" in again.out
    next(Path("out/earlier").glob("*/node1.json")).unlink()
    assert command("compare", "out").status == 0


@needs_sshd
def test_a_login_script_may_print(hosts, scripted_python):
    hosts("chatty", checked=scripted_python)
    Path("own").write_text(f'#!/bin/sh\nprintf "Welcome!\\n{{no end"\nexec {sys.executable} "$@"\n')
    assert causes(fleet("chatty", "-k", "hello")) == {"chatty": ""}


@needs_sshd
def test_a_redacted_fleet_names_no_host_or_user_and_can_be_rerun(hosts, scripted_python):
    hosts("kiwi", checked=scripted_python, LD_LIBRARY_PATH="/home/alice/lib")
    hosts("lime", up=False)
    Path("tfverify.toml").write_text("redact = true")

    done = fleet("kiwi", "lime", "-k", "hello")

    kept = "".join(f"{file}{file.read_text()}" for file in Path("out").glob("*.json"))
    assert [name for name in ("kiwi", "lime", "alice") if name in kept + done.out + done.err] == []
    assert causes(done)[f"host-{hashlib.sha256(b'lime').hexdigest()[:8]}"] == "host-unreachable"
    assert "on 1 host," in fleet("kiwi", "lime", "-k", "hello", "--rerun").err
