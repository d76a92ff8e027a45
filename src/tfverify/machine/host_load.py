"""What the host has to spare at this moment."""

import os
import re
from pathlib import Path

from tfverify.machine.environment import read_if_there

# A TensorFlow process with CUDA's libraries loaded, without the pages that it shares with others.
_PROCESS_BYTES = 2560 << 20
# A process mostly waits for its card. With a quarter of a core, its longest compile still ends
# well before it would count as hung.
_CARDS_PER_CORE = 4


def _in_our_groups(root: Path, controller: str, *names: str) -> list[list[str]]:
    """The words in these files, for each control group that limits this process."""
    groups = re.findall(r"(?m)^\d+:([^:]*):/(.*)", read_if_there(root / "proc/self/cgroup"))
    folders = [
        root / "sys/fs/cgroup" / controllers / folder
        for controllers, group in groups
        if not controllers or controller in controllers.split(",")
        for folder in (Path(group), *Path(group).parents)
    ]
    found = [" ".join(read_if_there(folder / name) for name in names).split() for folder in folders]
    return [words for words in found if words and words[0].isdecimal()]


def room_for_processes(root: Path = Path("/")) -> int:
    """How many the free memory holds, within the limit of a container or a job. Two if unknown."""
    free = re.search(r"MemAvailable:\s*(\d+)", read_if_there(root / "proc/meminfo"))
    limits = _in_our_groups(root, "memory", "memory.max", "memory.limit_in_bytes")
    known = [int(free[1]) << 10 if free else 2 * _PROCESS_BYTES]
    known += [int(words[0]) for words in limits]
    return max(min(known) // _PROCESS_BYTES, 1)


def usable_cores(cpu_count: int, root: Path = Path("/")) -> float:
    """A container may see all of the host's cores, and be given the time of a few."""
    quotas = _in_our_groups(root, "cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([cpu_count or 1, *(int(quota) / int(period) for quota, period in quotas)])


def cards_at_once(cpu_count: int, root: Path = Path("/")) -> int:
    """The host's memory must also hold the process that works out the right answers."""
    for_the_cores = int(_CARDS_PER_CORE * usable_cores(cpu_count, root))
    return max(min(room_for_processes(root) - 1, for_the_cores), 1)


def tells_waiting() -> bool:
    return os.path.exists("/proc/self/schedstat")


def waited_for_a_core_s(pid: int | None) -> float:
    """How long, in all, this process's threads were ready to run and could not."""
    stats = (read_if_there(file).split() for file in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(fields[1]) for fields in stats if fields[1:]) / 1e9
