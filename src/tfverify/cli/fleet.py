"""Run the suite on each host over ssh, gather a report from each, and compare them.

It uses your own ssh configuration and keys, and never asks a question. Each host needs this version
of tfverify.
"""

import argparse
import shutil
from pathlib import Path
from typing import Any

from tfverify.benchmarks.sampling import BUDGET_S
from tfverify.benchmarks.specs import SPECS
from tfverify.cli import output
from tfverify.cli.status_line import progress
from tfverify.errors import UsageError
from tfverify.files import check_writable, new_name, read_bytes, read_text
from tfverify.fleet.collect import collect_reports, earlier_reports, has_passed
from tfverify.fleet.hosts import alias_of, read_hosts, report_name
from tfverify.fleet.reports import read_nodes
from tfverify.fleet.ssh import RemoteRequest
from tfverify.judging.outliers import judge_fleet
from tfverify.judging.tolerances import parse_tolerances
from tfverify.render import fleet_views
from tfverify.report.redaction import local_redactor
from tfverify.run import arguments
from tfverify.run.arguments import add_options

# These are about this machine, or mean something else here.
_NOT_PASSED_ON = ("--report", "--deadline", "--config", "--continue")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, path = parser.add_argument, arguments.path_option
    add("names", metavar="HOST", nargs="*", help="[USER@]HOST, as ssh knows it")
    add("--hosts", metavar="FILE", type=path, help="a host on each line; # starts a comment")
    add("--out", metavar="DIR", type=path, help="for the reports (default: new, under reports/)")
    add("--rerun", action="store_true", help="take only the hosts that have not passed in --out")
    add("--jobs", metavar="N", type=arguments.count, default=16, help="hosts at once (default 16)")
    add(
        "--deadline",
        metavar="DURATION",
        type=arguments.duration,
        dest="host_deadline",
        default=7200.0,
        help="for each host, as in 30m (default 2h)",
    )
    add(
        "--remote-python",
        metavar="PATH",
        default="python3",
        help="the hosts' Python that has tfverify (default: python3, or else tfverify on the PATH)",
    )
    add("--ssh-config", metavar="FILE", type=path, help="instead of ~/.ssh/config")
    add("--gate", action="store_true", help="fail a host that is slower than others like it")
    output.add_arguments(parser)
    run = parser.add_argument_group(
        "passed on to each host's run", "--expect is a file here; other paths are the host's."
    )
    flags = {}

    def passed_on(flag: str, **details: Any) -> None:
        if details.get("type") is path and flag != "--expect":
            del details["type"]  # ~ is the host's home
        if flag not in _NOT_PASSED_ON:
            flags[run.add_argument(flag, **details).dest] = flag

    add_options(passed_on)
    passed_on("-k", metavar="EXPRESSION", help="only the checks that match, as in pytest")
    passed_on("-n", metavar="N", type=arguments.count, help="GPUs at once on each host")
    parser.set_defaults(flags=flags)


def _run_arguments(options: argparse.Namespace) -> list[str]:
    words = []
    for name, flag in options.flags.items():
        given = getattr(options, name)
        for value in given if isinstance(given, list) else [given]:
            if value is True:
                words.append(flag)
            elif value is not None and value is not False and name != "expect":
                text = ",".join(value) if isinstance(value, tuple) else str(value)
                words += [f"{flag}={text}"] if flag.startswith("--") else [flag, text]
    return words


def _folder(options: argparse.Namespace) -> Path:
    if options.rerun and not (options.out and options.out.is_dir()):
        raise UsageError("--rerun needs --out DIR, the folder of the earlier run")
    return options.out or new_name("fleet-{when}")


def main(options: argparse.Namespace) -> int:
    hosts, folder = read_hosts(options.names, options.hosts), _folder(options)
    files = {
        host: folder / report_name(alias_of(host) if options.redact else host) for host in hosts
    }
    given = [
        value.partition("=")[0] for value in options.tolerance or () if value.startswith("own-")
    ]
    tolerances = parse_tolerances(options.tolerance or [], [*(s.id for s in SPECS), *given])
    profile = arguments.read_profile(options.expect)
    if options.ssh_config:
        read_bytes(options.ssh_config, limit_mib=16)
    if not shutil.which("ssh"):
        raise UsageError("there is no ssh on the PATH; install OpenSSH's client")
    output.check(options, [*files.values(), options.hosts, options.expect, options.ssh_config])
    if not options.rerun and (present := next(filter(Path.exists, files.values()), None)):
        raise UsageError(f"{present}: is there already; give another --out, or add --rerun")
    check_writable(files[hosts[0]])
    # A fleet's reports are held against each other, so each host samples as a gate would.
    options.time_budget = BUDGET_S if options.time_budget is None else options.time_budget
    request = RemoteRequest(
        arguments=_run_arguments(options),
        profile=read_text(options.expect, limit_mib=1) if options.expect else "",
        on_gpu=options.device != "cpu",
        python=options.remote_python,
        ssh_config=options.ssh_config and str(options.ssh_config),
        deadline_s=options.host_deadline,
        redacted=options.redact,
    )
    waiting = {host: file for host, file in files.items() if not has_passed(file, request, profile)}
    collect_reports(waiting, request, options.jobs, progress)
    nodes = read_nodes([*files.values(), *earlier_reports(files.values())], folder)
    result = judge_fleet(nodes, tolerances, gated=options.gate)
    page = fleet_views.fleet(result, gated=options.gate, just_run=True)
    page.headline += f" Reports: {local_redactor()(str(folder)) if options.redact else folder}"
    return output.show(page, options)
