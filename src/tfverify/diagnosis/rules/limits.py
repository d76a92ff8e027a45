"""A card's speed against the limits that it states itself. docs/limits.md gives the reasons."""

from collections.abc import Iterator

from tfverify.diagnosis.findings import Finding, Fix
from tfverify.diagnosis.fixes.commands import Commands
from tfverify.diagnosis.kinds import Group, Kind
from tfverify.machine.facts import Gpu, Machine, NvmlCard
from tfverify.machine.speeds import CardSpeed, Conditions
from tfverify.versions import numbers

GPU_UNDERPERFORMS = Kind(
    "gpu-underperforms",
    Group.HEALTH,
    "The card's arithmetic or memory is far below its own limit.",
    "Stop other programs that use it, and look at `nvidia-smi -q -d PERFORMANCE,CLOCK` under load.",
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
_LOW_CLOCK = 0.7
_HEAT = {"software thermal slowdown", "hardware thermal slowdown"}
_BRAKES = {"power brake", "hardware slowdown"}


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


def _likely_cause(machine: Machine, gpu: Gpu, seen: Conditions) -> tuple[str, Fix]:
    card, reasons = machine.card(gpu) or NvmlCard(), set(seen.throttle_reasons)
    limit, default = card.power_limit_w, card.default_power_limit_w
    clocks = {
        name: f"its {name} runs at {now} of {stated} MHz"
        for name, now, stated in (
            ("clock", seen.clock_mhz, gpu.clock_mhz),
            ("memory clock", seen.memory_clock_mhz, gpu.memory_clock_mhz),
        )
        if now and stated and now < _LOW_CLOCK * stated
    }
    low = " and ".join(clocks.values())

    def smi(*words: str) -> str:
        return Commands(machine).as_root("nvidia-smi", "-i", gpu.pci_id or str(gpu.index), *words)

    if reasons & _HEAT:
        heat = f", at {seen.hottest_celsius} C" if seen.hottest_celsius else ""
        return f"it is too hot{heat}", Fix("Look at its fans, its airflow and any dust.")
    if reasons & _BRAKES:
        return "its hardware slows it down", Fix("Look at its power cables and the power supply.")
    if limit and default and limit < 0.9 * default and "power cap" in reasons:
        fix = Fix("Restore the limit, if the card is yours.", (smi("-pl", f"{default:g}"),))
        return f"its power limit is lowered to {limit:g} of {default:g} W", fix
    if clocks and "power cap" in reasons:
        fix = Fix("Plug a laptop in, and look at the power limit and the power mode.")
        return f"a power cap holds it back: {low}", fix
    if clocks:
        locks = ["gpu", "applications", *["memory"] * ("memory clock" in clocks)]
        resets = tuple(smi(f"--reset-{lock}-clocks") for lock in locks)
        return f"a clock is stuck or locked: {low}", Fix("Unlock it, or reboot.", resets)
    if seen.other_users:
        return f"it is shared with {', '.join(seen.other_users)}", Fix("Wait for that process.")
    if card.virtual or gpu.name.startswith("GRID "):
        fix = Fix("Ask for a whole card, and see that the vGPU has its licence.")
        return "it is a virtual card, which takes turns with other machines", fix
    return "", Fix(GPU_UNDERPERFORMS.fix)


def underperforms(machine: Machine, gpu: Gpu, speed: CardSpeed) -> Iterator[Finding]:
    rates = {"arithmetic": speed.arithmetic, "memory bandwidth": speed.bandwidth}
    bounds = zip(rates.items(), (_LEAST_ARITHMETIC, _LEAST_BANDWIDTH), strict=True)
    slow = [(name, rate) for (name, rate), least in bounds if (rate.share or 1) < least]
    if slow:
        cause, fix = _likely_cause(machine, gpu, slow[0][1].conditions or Conditions())
        shares = " and ".join(f"{rate.share:.0%} of its {name}" for name, rate in slow)
        why = f"Most likely {cause}." if cause else "Its readings show no cause."
        summary = f"{gpu.label} reaches only {shares}. {why}"
        yield GPU_UNDERPERFORMS.finding(
            summary, [str(speed)], fix=fix, severity="warning", gpu=gpu.index
        )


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
