"""Host names, from the command line and from a file."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from tfverify.errors import UsageError
from tfverify.files import read_text

# Nothing that ssh could take for an option, or a ProxyCommand's shell for anything but a word.
_HOST = re.compile(r"(\w[\w.-]{0,63}@)?[\w:][\w.:-]{0,179}", re.ASCII)


def _checked(name: str, where: str = "") -> str:
    if not _HOST.fullmatch(name):
        raise UsageError(
            f"{where}{name[:80]!r} is not a host name: it must be [USER@]HOST, in letters, digits "
            "and . _ : - and may not begin with -. Ports and options go in ssh's configuration"
        )
    return name


def read_hosts(names: Iterable[str], file: Path | None) -> list[str]:
    hosts = [_checked(name) for name in names]
    for number, line in enumerate(read_text(file, limit_mib=4).split("\n") if file else (), 1):
        # A byte order mark turns up in the middle where two files were joined.
        if name := re.split(r"(?:^|\s)#", line.strip("\ufeff"))[0].strip():
            hosts.append(_checked(name, f"{file}, line {number}: "))
    if not hosts:
        raise UsageError(f"{file}: names no host" if file else "name a host, or give --hosts FILE")
    # Two runs on one host would spoil each other's timings.
    return list({host.lower(): host for host in hosts}.values())


def report_name(host: str) -> str:
    return f"{host.replace(':', '%3A')}.json"


def alias_of(host: str) -> str:
    """For --redact. It is the same in every folder, so reruns and roll-outs still find the host."""
    return f"host-{hashlib.sha256(host.encode()).hexdigest()[:8]}"
