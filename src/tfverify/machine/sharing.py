"""How processes can share one card."""

from tfverify.machine.facts import Gpu, Machine

# What a process needs beside TensorFlow's allocator: its context, and the libraries' kernels.
_PROCESS_MIB = 1024


def free_mib(gpu: Gpu) -> int:
    return gpu.free_mib or gpu.memory_mib or 2048


def most_for_one_check_mib(gpu: Gpu) -> int:
    """A quarter of the free memory is left to other programs."""
    return free_mib(gpu) * 3 // 4


def admits(gpu: Gpu | None, processes: int) -> bool:
    """Whether that many small programs can be on it at once. The CPU admits any number."""
    if gpu is None or processes < 2:
        return True
    return gpu.compute_mode != "exclusive" and free_mib(gpu) >= processes * _PROCESS_MIB


def limit_for_one_of_two(machine: Machine, gpu: Gpu) -> int:
    """Without a limit, the first one's autotuning keeps what the second would need."""
    half = free_mib(gpu) // (4 if machine.shares_memory(gpu) else 2)
    return half - min(_PROCESS_MIB, half // 3)
