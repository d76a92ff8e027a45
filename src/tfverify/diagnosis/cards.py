"""Every card that any source knows of: the PCI bus, the kernel's log, NVML and CUDA."""

import re
from dataclasses import dataclass

from tfverify.machine.facts import Gpu, Machine, NvmlCard, PciCard, Xid


@dataclass(frozen=True)
class Card:
    # Without the function, as the kernel's log writes it. Empty where no source tells.
    address: str
    on_bus: PciCard | None = None
    nvml: NvmlCard | None = None
    # Several for a card with MIG slices, and none for one that CUDA does not list.
    gpus: tuple[Gpu, ...] = ()
    xids: tuple[Xid, ...] = ()
    failed_to_start: bool = False

    @property
    def label(self) -> str:
        if len(self.gpus) == 1:
            return self.gpus[0].label
        name = (self.nvml and self.nvml.name) or "card"
        return f"The {name} at {self.address}" if self.address else "A card"


def _address(pci_id: str | None) -> str:
    domain, colon, rest = (pci_id or "").lower().partition(".")[0].partition(":")
    return f"{domain.lstrip('0'):0>4}:{rest}" if colon else ""


def all_cards(machine: Machine) -> list[Card]:
    """A card for which NVML has only an error is the one that neither it nor CUDA names."""
    bus = {_address(card.address): card for card in machine.host.pci_cards}
    gpus: dict[str, tuple[Gpu, ...]] = {}
    nvml = {_address(card.pci_id): card for card in machine.cards if card.pci_id}
    for gpu in machine.gpus:
        card = machine.card(gpu)
        address = _address(gpu.pci_id or (card or NvmlCard()).pci_id) or f"GPU {gpu.index}"
        gpus[address] = (*gpus.get(address, ()), gpu)
        nvml |= {address: card} if card else {}
    logged = [*(xid.pci_id for xid in machine.xids or ()), *machine.failed_starts]
    driven = [address for address, card in bus.items() if card.driver == "nvidia"]
    nameless = [card for card in machine.cards if card.fault and card not in nvml.values()]
    unclaimed = [
        a for a in dict.fromkeys([*driven, *gpus, *map(_address, logged)]) if a not in nvml
    ]
    unlisted = [address for address in unclaimed if address not in gpus] or unclaimed
    if len(unlisted) == len(nameless):
        nvml |= dict(zip(unlisted, nameless, strict=True))
        nameless = []
    found = [
        Card(
            address,
            bus.get(address),
            nvml.get(address),
            gpus.get(address, ()),
            tuple(xid for xid in machine.xids or () if _address(xid.pci_id) == address),
            address in map(_address, machine.failed_starts),
        )
        for address in dict.fromkeys([*gpus, *nvml, *bus, *map(_address, logged)])
    ]
    return found + [Card("", nvml=card) for card in nameless]


def _has_nodes_for_fewer(machine: Machine) -> bool:
    """The driver gives each of its cards a /dev/nvidiaN, and a card that fails keeps its own.

    LXC and containerd leave no other mark, and pass on only the nodes of the cards that they give.
    """
    nodes = sum(bool(re.fullmatch(r"/dev/nvidia\d+", node)) for node in machine.host.device_nodes)
    shown = sum(bool(card.gpus or card.nvml) for card in all_cards(machine))
    return 0 < nodes == shown < sum(card.driver == "nvidia" for card in machine.host.pci_cards)


def why_given_fewer(machine: Machine) -> str:
    """What may keep whole cards from this process, so that NVML does not show them either."""
    host = machine.host
    causes = {
        "a container": host.container,
        "a Slurm job": host.slurm_job,
        "WSL2": host.wsl,
        "the permissions of /dev/nvidia*": any(node[-1].isdigit() for node in host.refused_nodes),
        "the lack of their /dev/nvidia*": _has_nodes_for_fewer(machine),
    }
    return next((cause for cause, holds in causes.items() if holds), "")


def why_cuda_lists_fewer(machine: Machine) -> str:
    """What may keep from CUDA a card that NVML shows."""
    users = (user.name for card in machine.cards for user in card.users)
    causes = {
        "CUDA_VISIBLE_DEVICES": "CUDA_VISIBLE_DEVICES" in machine.host.variables,
        "MIG": any(card.mig for card in machine.cards) or any(g.is_slice for g in machine.gpus),
        "MPS": any(name.startswith("nvidia-cuda-mps") for name in users),
    }
    return why_given_fewer(machine) or next((cause for cause, holds in causes.items() if holds), "")
