"""What went wrong with the cards between two readings of their health."""

from collections.abc import Iterator

from msgspec.structs import replace

from tfverify.diagnosis.findings import Finding
from tfverify.diagnosis.rules.cards import GPU_LOST, faults_of_cards
from tfverify.diagnosis.rules.health import memory_is_sound
from tfverify.diagnosis.rules.nvlink import cards_are_linked
from tfverify.diagnosis.rules.run import XID_DURING_RUN
from tfverify.diagnosis.xid import Harm, described, event_of
from tfverify.machine.facts import Machine, NvmlCard, Xid


def _new_events(before: Machine, after: Machine) -> tuple[Xid, ...]:
    """The log may have dropped old lines meanwhile, so a lower count means nothing."""
    known = {(xid.pci_id, xid.code, xid.fatal): xid for xid in before.xids or ()}

    def is_new(xid: Xid) -> bool:
        old = known.get((xid.pci_id, xid.code, xid.fatal))
        return old is None or xid.count > old.count or (xid.at_s or 0) > (old.at_s or 0)

    return tuple(filter(is_new, after.xids or ())) if before.xids is not None else ()


def _with_lasting_count(before: Machine, card: NvmlCard) -> NvmlCard:
    """The count since the driver was loaded starts again whenever it lets go of the card."""
    old = next((old for old in before.cards if old.uuid == card.uuid), NvmlCard())
    if card.ecc_uncorrected_ever is None or old.ecc_uncorrected_ever is None:
        return card
    gained = card.ecc_uncorrected_ever - old.ecc_uncorrected_ever
    return replace(card, ecc_uncorrected=max(gained, card.ecc_uncorrected or 0))


def _faults(machine: Machine, events_are_new: bool = False) -> list[Finding]:
    of_cards = faults_of_cards(machine, events_are_new)
    return [*of_cards, *memory_is_sound(machine), *cards_are_linked(machine)]


def _stopped_answering(before: Machine, after: Machine) -> Iterator[Finding]:
    if before.nvml and before.cards and after.nvml and after.nvml.error and not after.cards:
        summary = "NVML no longer answers, so the cards' health is unknown."
        yield GPU_LOST.finding(summary, [after.nvml.error])


def brought_on(before: Machine, after: Machine) -> Iterator[Finding]:
    """An old fault is left to its own finding, which --accept may have named."""
    events = _new_events(before, after)
    cards = tuple(_with_lasting_count(before, card) for card in after.cards)
    now = replace(after, xids=events, nvml=after.nvml and replace(after.nvml, cards=cards))
    known = {(f.id, f.gpu, f.severity, f.summary) for f in _faults(before)}
    found = _faults(now, events_are_new=True)
    new = [f for f in found if (f.id, f.gpu, f.severity, f.summary) not in known]
    for finding in new or _stopped_answering(before, after):
        summary = f"{finding.summary} This came on during the run."
        yield replace(finding, summary=summary, topics=())
    for gpu in before.gpus:
        ours = (xid for xid in events if gpu.pci_id.startswith(xid.pci_id))
        if seen := [described(xid) for xid in ours if event_of(xid).harm == Harm.PROGRAM]:
            summary = f"The driver logged a program's fault on {gpu.label} during the run."
            yield XID_DURING_RUN.finding(summary, seen, severity="warning", gpu=gpu.index)
