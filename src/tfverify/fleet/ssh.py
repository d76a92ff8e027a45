"""One host's turn: its report, or a failed one that says why it gave none."""

import shlex
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tfverify import __version__
from tfverify.child.process import ChildError, ChildHung, Children
from tfverify.diagnosis.kinds import Kind
from tfverify.diagnosis.rules import fleet as kinds
from tfverify.errors import USAGE_EXIT, UsageError
from tfverify.judging.verdict import EXIT_STATUS, judged_again
from tfverify.report.format import Report, new_report
from tfverify.report.storage import parse_report

# Never ask a question, so an unknown host key is refused. Notice a dead host within a minute.
_SSH = "-o BatchMode=yes -o ServerAliveInterval=15 -o ServerAliveCountMax=4 -o ConnectTimeout=30"
_RUN_THE_FIRST_MESSAGE = "import json,sys;exec(json.loads(sys.stdin.readline().split(None,1)[1]))"


@dataclass(frozen=True)
class RemoteRequest:
    """What every host is asked to do."""

    arguments: list[str]
    profile: str
    on_gpu: bool
    python: str
    ssh_config: str | None
    deadline_s: float
    redacted: bool

    @property
    def identity(self) -> tuple[str, ...]:
        """What decides a run's checks. With the profile, it says whether a pass still holds."""
        words = (word for word in self.arguments if not word.startswith("--time-budget"))
        return (f"--remote-python={self.python}", *words)

    def command(self, host: str) -> list[str]:
        # The host's shell is to expand a leading ~ and nothing else.
        home = "~/" if self.python.startswith("~/") else ""
        python = home + shlex.quote(self.python.removeprefix(home))
        config = ["-F", self.ssh_config] if self.ssh_config else []
        agent = f'{python} -c "{_RUN_THE_FIRST_MESSAGE}"'
        return ["ssh", "-CT", *_SSH.split(), *config, "--", host, agent]


def no_report(
    host: str, request: RemoteRequest, kind: Kind, *evidence: str, summary: str = ""
) -> Report:
    return new_report(request.on_gpu, host=host, findings=(kind.finding(summary, evidence),))


def _last_lines(log: str) -> list[str]:
    return [line.strip()[:300] for line in log.splitlines() if line.strip()][-2:]


def _from_answer(host: str, request: RemoteRequest, answer: dict[str, Any]) -> Report:
    last_lines, status = _last_lines(answer.get("log", "")), answer.get("status")
    if not answer["version"]:
        looked = f"it is not on the PATH that ssh gives, nor installed for {answer['python']}"
        return no_report(host, request, kinds.TFVERIFY_MISSING, *(last_lines or [looked]))
    if answer["version"] != __version__:
        summary = f"The host has tfverify {answer['version']}, and this machine {__version__}."
        return no_report(host, request, kinds.TFVERIFY_VERSION, summary=summary)
    if status == USAGE_EXIT:
        return no_report(host, request, kinds.HOST_REFUSED_OPTIONS, *last_lines)
    try:
        report = judged_again(parse_report(answer.get("report", "").encode(), "its report"))
    except UsageError as error:
        return no_report(
            host, request, kinds.HOST_DIED, f"{error}; exit status {status}", *last_lines
        )
    if status != EXIT_STATUS[report.verdict]:
        return no_report(
            host, request, kinds.HOST_DIED, f"the run ended with status {status}", *last_lines
        )
    # Hosts may share a name of their own, such as localhost. The caller's names differ.
    return replace(report, host=host, request=request.identity)


def visit(children: Children, host: str, request: RemoteRequest) -> Report:
    end, failure = time.monotonic() + request.deadline_s, kinds.HOST_UNREACHABLE
    message = {"arguments": request.arguments, "profile": request.profile, "version": __version__}
    with children.launch(request.command(host), {}) as child:
        try:
            child.send_message(Path(__file__).with_name("agent.py").read_text())
            child.receive(request.deadline_s)
            failure = kinds.HOST_DIED
            child.send_message(message)
            answer = child.receive(end - time.monotonic())
        except ChildHung:
            return no_report(
                host, request, kinds.HOST_HUNG, f"its deadline was {request.deadline_s:g} s"
            )
        except ChildError as error:
            last_lines = _last_lines(error.log) or _last_lines(str(error))
            return no_report(host, request, failure, *last_lines)
    return _from_answer(host, request, answer)
