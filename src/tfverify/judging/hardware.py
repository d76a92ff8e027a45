"""Whether two reports are of like hardware, and which card of one is which of the other."""

from msgspec.structs import replace

from tfverify.machine.known_names import model_name
from tfverify.report.format import Check, Report, hardware, hardware_key
from tfverify.report.redaction import card_alias, host_digest


def hardware_for(report: Report, match: str) -> str:
    if match == "gpu" and report.device == "gpu" and report.machine:
        return model_name(", ".join(gpu.name for gpu in report.machine.gpus))
    return hardware_key(report.device, report.machine)


def other_hardware(before: Report, after: Report, match: str = "hardware") -> str:
    keys = [hardware_for(report, match) for report in (before, after)]
    # Reports without facts have only their host's name to show for it.
    same = keys[0] == keys[1] and (
        keys[0] or (before.host, before.device) == (after.host, after.device)
    )
    was, now = (
        hardware(report.device, report.machine) or "unknown hardware" for report in (before, after)
    )
    return "" if same else f"the baseline is for other hardware: {was}, against {now}"


def has_another_cpu(before: Report, after: Report) -> bool:
    hosts = (report.machine.host for report in (before, after) if report.machine)
    return len({(model_name(host.cpu_model), host.cpu_count) for host in hosts}) > 1


def _cards(report: Report) -> dict[str, int]:
    gpus = report.machine.gpus if report.machine else ()
    return {gpu.uuid and card_alias(gpu.uuid): gpu.index for gpu in gpus}


def is_same_machine(one: Report, other: Report) -> bool:
    """By its cards, since a container's host name changes. Without cards, by the host's name."""
    cards = [_cards(report).keys() - {""} for report in (one, other) if report.device == "gpu"]
    if len(cards) == 2 and all(cards):
        return cards[0] == cards[1]
    return "" != host_digest(one) == host_digest(other)


def _new_numbers(before: Report, after: Report) -> dict[int | None, int | None]:
    was, now = _cards(before), _cards(after)
    one, other = ({benchmark.gpu for benchmark in report.benchmarks} for report in (before, after))
    if len(one) == len(other) == 1 and other_hardware(before, after, "gpu"):
        return {one.pop(): other.pop()}
    if was.keys() != now.keys() or "" in was:
        return {}
    # The same cards, which a new driver may list in another order.
    return {index: now[card] for card, index in was.items()}


def _on_gpu(check: Check, gpu: int | None) -> Check:
    return replace(check, gpu=gpu, id=check.id.replace(f"[gpu{check.gpu}", f"[gpu{gpu}"))


def renumbered(before: Report, after: Report) -> Report:
    """The earlier report, with the GPU numbers that its figures are to be held against."""
    if before.device != after.device:  # the CPU against the first GPU
        first = min((b.gpu for b in after.benchmarks if b.gpu is not None), default=None)
        timed = (replace(b, gpu=first) for b in before.benchmarks if not b.gpu)
        return replace(before, benchmarks=tuple(timed), limits=())
    numbers = _new_numbers(before, after)
    return replace(
        before,
        benchmarks=tuple(replace(b, gpu=numbers.get(b.gpu, b.gpu)) for b in before.benchmarks),
        limits=tuple(replace(s, gpu=numbers.get(s.gpu, s.gpu)) for s in before.limits),
        checks=tuple(_on_gpu(c, numbers[c.gpu]) if c.gpu in numbers else c for c in before.checks),
    )
