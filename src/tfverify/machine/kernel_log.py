"""What NVIDIA's driver has put in the kernel's log since boot."""

import contextlib
import subprocess

from msgspec.structs import replace

from tfverify.machine.driver_messages import failed_starts, xid_in
from tfverify.machine.facts import Machine, Xid

# Most systems let only root run dmesg, while an administrator's groups may read the journal.
_READERS = ("dmesg", "journalctl --dmesg --quiet --no-pager --output=short-monotonic")
# The lines of one fault come within this time of each other. No reset is as quick.
_BURST_S = 1.0


def read_kernel_log() -> str | None:
    for reader in _READERS:
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(reader.split(), capture_output=True, timeout=5, check=True)
            if done.stdout or reader == "dmesg":  # the journal hides what it may not show
                return done.stdout.decode(errors="replace")
    return None


def _is_another_fault(earlier: Xid, since: list[Xid], xid: Xid) -> bool:
    recovered = any(other.pci_id == xid.pci_id and other.recovery_action == 0 for other in since)
    if recovered or earlier.at_s is None or xid.at_s is None:
        return True
    return xid.at_s - earlier.at_s > _BURST_S


def with_kernel_log(machine: Machine, log: str | None) -> Machine:
    """The events are in the order in which each kind last came."""
    if log is None:
        return replace(machine, xids=None, failed_starts=())
    events: dict[tuple[str, int, bool], Xid] = {}
    for xid in filter(None, map(xid_in, log.splitlines())):
        key, count, came_back = (xid.pci_id, xid.code, xid.fatal), 1, False
        if earlier := events.get(key):
            since = list(events.values())[list(events).index(key) + 1 :]
            count = earlier.count + 1
            came_back = earlier.came_back or _is_another_fault(earlier, since, xid)
            del events[key]
        events[key] = replace(xid, count=count, came_back=came_back)
    return replace(machine, xids=tuple(events.values()), failed_starts=failed_starts(log))
