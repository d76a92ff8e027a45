"""A card's speed against the limits that it states itself. docs/limits.md gives the reasons."""

from collections.abc import Iterator

from tfverify.diagnosis.findings import Finding
from tfverify.diagnosis.kinds import Group, Kind
from tfverify.diagnosis.registry import rule
from tfverify.diagnosis.slowness import (
    Blame,
    clock_shares,
    hardware_cause,
    likely_cause,
    saving_power,
)
from tfverify.diagnosis.topics import Topic
from tfverify.machine.facts import Gpu, Machine, NvmlCard
from tfverify.machine.speeds import CardSpeed, Conditions, Rate
from tfverify.versions import numbers

GPU_UNDERPERFORMS = Kind(
    "gpu-underperforms",
    Group.HEALTH,
    "The card's arithmetic or memory is far below its own limit. A warning where something "
    "harmless explains it, or where it keeps 40% of its arithmetic and shows no fault.",
    "Stop other programs that use it, and look at `nvidia-smi -q -d PERFORMANCE,CLOCK` under load.",
    headline="a GPU is far slower than it should be",
)
TENSORFLOW_UNDERPERFORMS = Kind(
    "tensorflow-underperforms",
    Group.HEALTH,
    "The card reaches its limit, and TensorFlow's matrix product is far below that.",
    "Suspect the software: a cuBLAS older than the card, or a setting that slows it.",
)
BELOW_FLOOR = Kind(
    "below-floor",
    Group.HEALTH,
    "A speed is below the profile's floor, or could not be measured.",
    "Fix the machine, or the profile if the change was meant.",
    headline="this machine is slower than the profile allows",
)

# Healthy cards reach 81% or more of the arithmetic, and about two thirds or more of the memory.
_LEAST_ARITHMETIC, _LEAST_BANDWIDTH = 0.6, 0.45
# Of the card's measured arithmetic. Under its power cap, a T4's product reaches about half.
_LEAST_PRODUCT = 0.25
# Below this share of its arithmetic, a card fails unless something harmless explains it.
_FAILING_ARITHMETIC = 0.4
# From capability 6.1 on, each measured GeForce boosts beyond 1,700 MHz, whatever it states.
_LEAST_BOOST_MHZ = 1500


def arithmetic_limit(gpu: Gpu) -> float | None:
    """In TFLOP/s. A MIG slice states its own multiprocessors."""
    capability = numbers(gpu.capability)
    if not (gpu.multiprocessors and gpu.clock_mhz and (3,) <= capability < (13,)):
        return None
    narrow = capability in ((6, 0), (8, 0)) or capability[0] == 7
    lanes = 192 if capability[0] == 3 else 64 if narrow else 128
    return 2e-6 * lanes * gpu.multiprocessors * gpu.clock_mhz


def bandwidth_limit(machine: Machine, gpu: Gpu) -> float | None:
    """In GB/s. Memory that is shared with the host does not follow the formula."""
    bits: float | None = gpu.bus_bits
    if gpu.is_slice:  # it has the share of the bus that it has of the memory
        card = machine.card(gpu) or NvmlCard()
        share = (gpu.memory_mib or 0) / card.memory_mib if card.memory_mib else 0
        bits = share * (card.bus_bits or 0)
    if not (bits and gpu.memory_clock_mhz) or machine.shares_memory(gpu):
        return None
    return 2e-3 * bits / 8 * gpu.memory_clock_mhz


def _is_far_too_slow(gpu: Gpu, rate: Rate) -> bool:
    """By the clock at which it runs, since some cards state only two thirds of that."""
    boosts = "GeForce" in gpu.name and numbers(gpu.capability) >= (6, 1)
    seen_mhz = (rate.conditions and rate.conditions.clock_mhz) or 0
    stated_mhz = gpu.clock_mhz or 1
    share = (rate.share or 1) * stated_mhz / max(stated_mhz, seen_mhz, _LEAST_BOOST_MHZ * boosts)
    return (rate.share or 1) < _LEAST_ARITHMETIC and share < _FAILING_ARITHMETIC


def _fits_its_clocks(gpu: Gpu, speed: CardSpeed, seen: Conditions) -> bool:
    """A slow core cannot keep the memory busy either."""
    core, memory = clock_shares(gpu, seen)
    computes = (speed.arithmetic.share or 1) >= _LEAST_ARITHMETIC * core
    return computes and (speed.bandwidth.share or 1) >= _LEAST_BANDWIDTH * min(core, memory)


def underperforms(machine: Machine, gpu: Gpu, speed: CardSpeed) -> Iterator[Finding]:
    rates = {"arithmetic": speed.arithmetic, "memory bandwidth": speed.bandwidth}
    bounds = zip(rates.items(), (_LEAST_ARITHMETIC, _LEAST_BANDWIDTH), strict=True)
    slow = [(name, rate) for (name, rate), least in bounds if (rate.share or 1) < least]
    if not slow:
        return
    seen = slow[0][1].conditions or Conditions()
    cause = likely_cause(machine, gpu, seen, _fits_its_clocks(gpu, speed, seen))
    fails = cause.blame == Blame.FAULT or (
        cause.blame == Blame.OPEN and _is_far_too_slow(gpu, speed.arithmetic)
    )
    shares = " and ".join(f"{rate.share:.0%} of its {name}" for name, rate in slow)
    why = f"Most likely {cause.text}." if cause.text else "Its readings show no cause."
    yield GPU_UNDERPERFORMS.finding(
        f"{gpu.label} reaches only {shares}. {why}",
        [str(speed)],
        fix=cause.fix if cause.text else "",
        severity="error" if fails else "warning",
        gpu=gpu.index,
    )


@rule(Topic.CLOCKS, needs=[Topic.DRIVER])
def nothing_brakes_the_card(machine: Machine) -> Iterator[Finding]:
    """These two show at rest. A plain hardware slowdown also shows while a clock changes."""
    for gpu in machine.gpus:
        card = machine.card(gpu) or NvmlCard()
        lasting = {"power brake", "hardware thermal slowdown"} & set(card.throttle_reasons)
        seen = Conditions(clock_mhz=card.clock_mhz, throttle_reasons=tuple(lasting))
        if (cause := hardware_cause(gpu, seen)) and not saving_power(machine, gpu, seen):
            summary = f"{gpu.label} cannot reach its speed, since {cause.text}."
            yield GPU_UNDERPERFORMS.finding(summary, fix=cause.fix, gpu=gpu.index)


def software_underperforms(speed: CardSpeed, product_tflops: float) -> Iterator[Finding]:
    rate = speed.arithmetic
    at_its_limit = rate.share is not None and rate.share >= _LEAST_ARITHMETIC
    if at_its_limit and rate.measured and product_tflops < _LEAST_PRODUCT * rate.measured:
        yield TENSORFLOW_UNDERPERFORMS.finding(
            f"GPU {speed.gpu} reaches {rate.measured:.3g} TFLOP/s, but TensorFlow's float32 "
            f"product only {product_tflops:.3g}. The software is at fault, not the card.",
            severity="warning",
            gpu=speed.gpu,
        )


def below_floor(what: str, found: str, floor: str, gpu: int | None) -> Finding:
    return BELOW_FLOOR.finding(f"{what} is {found}; the profile's floor is {floor}.", gpu=gpu)
