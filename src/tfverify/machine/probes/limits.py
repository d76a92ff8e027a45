"""A card's arithmetic, memory bandwidth and link, from the driver alone. Needs `cuda.enter`."""

from __future__ import annotations

import array
import ctypes
import statistics
import time
from ctypes import byref, c_float, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, Callable

from tfverify.errors import WrongResult
from tfverify.machine.probes.cuda import L2_BYTES, CudaError, call, integer

# Enough to fill any multiprocessor, each with eight sums that do not wait for each other.
_BLOCKS_EACH, _THREADS, _CHAINS, _UNROLLED = 8, 256, 8, 16
# Work doubles only while a launch takes under this. A display's watchdog allows two seconds.
_LAUNCH_S = 0.01
# Each sum then stays below 2**24, and so is exact.
_MOST_ROUNDS = 1 << 16
# A copy this large takes a millisecond or more, so starting it hardly counts.
_COPY_BYTES = 32 << 20
_LOADS, _LOAD_BYTES, _ODD = 4, 16, 2654435761

_INDEX = """
    .reg .u32 %index, %threads, %block, %left, %w<17>, %sum;
    .reg .u64 %out, %at, %step;
    .reg .f32 %x<8>, %factor, %term;
    .reg .pred %more;
    mov.u32 %threads, %ntid.x;
    mov.u32 %block, %ctaid.x;
    mov.u32 %index, %tid.x;
    mad.lo.u32 %index, %block, %threads, %index;
    mov.u32 %block, %nctaid.x;
    mul.lo.u32 %threads, %threads, %block;
    ld.param.u32 %left, [rounds];
    ld.param.u64 %out, [results];
    cvta.to.global.u64 %out, %out;
    mad.wide.u32 %out, %index, 4, %out;
"""
_REPEAT = "sub.u32 %left, %left, 1;\nsetp.ne.u32 %more, %left, 0;\n@%more bra AGAIN;"


def _kernel(name: str, parameters: str, *lines: str) -> str:
    head = f".visible .entry {name}(.param .u64 results, .param .u32 rounds, {parameters})"
    return "\n".join([head, "{", _INDEX, *lines, "st.global.u32 [%out], %sum;", "ret;", "}\n"])


# The factor and the term come as arguments, so that the compiler cannot fold the loop.
PTX = ".version 5.0\n.target sm_30\n.address_size 64\n" + "".join(
    [
        _kernel(
            "multiply_add",
            ".param .f32 factor, .param .f32 term",
            "ld.param.f32 %factor, [factor];\nld.param.f32 %term, [term];",
            "and.b32 %sum, %index, 1023;",
            *(f"cvt.rn.f32.u32 %x{n}, %sum;\nadd.u32 %sum, %sum, 1;" for n in range(_CHAINS)),
            "AGAIN:",
            *[f"fma.rn.f32 %x{n}, %x{n}, %factor, %term;" for n in range(_CHAINS)] * _UNROLLED,
            _REPEAT,
            *(f"add.rn.f32 %x0, %x0, %x{n};" for n in range(1, _CHAINS)),
            "cvt.rzi.u32.f32 %sum, %x0;",
        ),
        # words[i] = i * _ODD, one word a round.
        _kernel(
            "write_words",
            ".param .u64 words",
            "ld.param.u64 %at, [words];\ncvta.to.global.u64 %at, %at;\nAGAIN:",
            f"mul.lo.u32 %sum, %index, {_ODD};\nmad.wide.u32 %step, %index, 4, %at;",
            "st.global.u32 [%step], %sum;\nadd.u32 %index, %index, %threads;",
            _REPEAT,
        ),
        _kernel(
            "sum_words",
            ".param .u64 words",
            "ld.param.u64 %at, [words];\ncvta.to.global.u64 %at, %at;\nmov.u32 %sum, 0;",
            f"mad.wide.u32 %at, %index, {_LOAD_BYTES}, %at;",
            f"mul.wide.u32 %step, %threads, {_LOAD_BYTES};\nAGAIN:",
            *(
                f"ld.global.v4.u32 {{%w{n}, %w{n + 1}, %w{n + 2}, %w{n + 3}}}, [%at];\n"
                "add.u64 %at, %at, %step;"
                for n in range(0, 4 * _LOADS, 4)
            ),
            *(f"add.u32 %sum, %sum, %w{n};" for n in range(4 * _LOADS)),
            _REPEAT,
        ),
    ]
)


class _Clock:
    """The card's own."""

    def __init__(self) -> None:
        self._events = c_void_p(), c_void_p()
        for event in self._events:
            call("cuEventCreate", byref(event), 0)

    def seconds(self, calls: list[tuple[Any, ...]]) -> float:
        milliseconds, (start, end) = c_float(), self._events
        call("cuEventRecord", start, None)
        for each in calls:
            call(*each)
        call("cuEventRecord", end, None)
        call("cuEventSynchronize", end)
        call("cuEventElapsedTime", byref(milliseconds), start, end)
        return max(milliseconds.value, 1e-9) / 1000


class _Launcher:
    def __init__(self, multiprocessors: int) -> None:
        self.threads = multiprocessors * _BLOCKS_EACH * _THREADS
        self._module, self._results = c_void_p(), _allocate(4 * self.threads)
        call("cuModuleLoadData", byref(self._module), PTX.encode())
        self._clock = _Clock()

    def seconds(self, name: str, rounds: int, *more: Any, times: int = 1) -> float:
        """Of one launch, by the card's own clock."""
        kernel = c_void_p()
        call("cuModuleGetFunction", byref(kernel), self._module, name.encode())
        values = (self._results, c_uint32(rounds), *more)
        arguments = (c_void_p * len(values))(*map(ctypes.addressof, values))
        shape = (self.threads // _THREADS, 1, 1, _THREADS, 1, 1)
        launch = ("cuLaunchKernel", kernel, *shape, 0, None, arguments, None)
        return self._clock.seconds([launch] * times) / times

    def expect(self, what: str, of_thread: Callable[[int], int]) -> None:
        back = ctypes.create_string_buffer(4 * self.threads)
        call("cuMemcpyDtoH_v2", back, self._results, c_size_t(len(back)))
        for index, got in enumerate(array.array("I", back.raw)):
            if got != (expected := of_thread(index) & 0xFFFFFFFF):
                raise WrongResult(f"{what} of thread {index} is {got}, expected {expected}")


def _allocate(size: int) -> c_uint64:
    address = c_uint64()
    call("cuMemAlloc_v2", byref(address), c_size_t(size))
    return address


def _sustained(rate_at: Callable[[int], float], most: int, seconds: float) -> tuple[float, int]:
    """The median rate of the second half, when the card is warm; and the last size."""
    size, rates, start = 1, [], time.monotonic()
    while True:
        before = time.monotonic()
        rate, after = rate_at(size), time.monotonic()
        if after - start > seconds / 2:
            rates.append(rate)
        if after - start > seconds:
            return statistics.median(rates), size
        if after - before < _LAUNCH_S:
            size = min(2 * size, most)


def arithmetic(multiprocessors: int, seconds: float) -> float:
    """TFLOP/s of fused multiply-adds."""
    launcher = _Launcher(multiprocessors)

    def rate_at(rounds: int) -> float:
        elapsed = launcher.seconds("multiply_add", rounds, c_float(1), c_float(1))
        return 2e-12 * launcher.threads * _CHAINS * _UNROLLED * rounds / elapsed

    rate, rounds = _sustained(rate_at, _MOST_ROUNDS, seconds)
    constant = _CHAINS * _UNROLLED * rounds + sum(range(_CHAINS))
    launcher.expect("the sum of products", lambda index: _CHAINS * (index & 1023) + constant)
    return rate


def bandwidth(index: int, multiprocessors: int, free_mib: int, seconds: float) -> float | None:
    """GB/s of reading; None if too little memory is free to get past the cache."""
    cache = integer("cuDeviceGetAttribute", L2_BYTES, integer("cuDeviceGet", index))
    launcher = _Launcher(multiprocessors)
    round_bytes = launcher.threads * _LOADS * _LOAD_BYTES
    most = min(max(16 * cache, 256 << 20), (free_mib << 20) // 2) // round_bytes
    if most * round_bytes < max(4 * cache, 1):
        return None
    words, written = _allocate(most * round_bytes), 0

    def rate_at(size: int) -> float:
        """Past the whole buffer, it is read several times."""
        nonlocal written
        if (rounds := min(size, most)) != written:
            launcher.seconds("write_words", 4 * _LOADS * rounds, words)
            written = rounds
        elapsed = launcher.seconds("sum_words", rounds, words, times=size // rounds)
        return 1e-9 * rounds * round_bytes / elapsed

    rate = _sustained(rate_at, 64 * most, seconds)[0]
    loads = _LOADS * written
    constant = 6 * loads + 8 * launcher.threads * loads * (loads - 1)
    launcher.expect("the sum of words", lambda index: _ODD * (16 * loads * index + constant))
    return rate


def link(seconds: float) -> float | None:
    """GB/s of copying to the card and back; None if the buffers cannot be had.

    The host's buffer is page-locked, so the CPU takes no part in the copy.
    """
    host, size, clock = c_void_p(), c_size_t(_COPY_BYTES), _Clock()
    try:
        device = _allocate(_COPY_BYTES)
        call("cuMemHostAlloc", byref(host), size, 0)
    except CudaError:
        return None
    both_ways = [("cuMemcpyHtoD_v2", device, host, size), ("cuMemcpyDtoH_v2", host, device, size)]
    return _sustained(lambda _: 2e-9 * _COPY_BYTES / clock.seconds(both_ways), 1, seconds)[0]
