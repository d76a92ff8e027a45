"""Reads many hosts' reports."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from tfverify.errors import UsageError
from tfverify.judging.differences import training_packages
from tfverify.judging.fleet import Node
from tfverify.machine.facts import Machine
from tfverify.report.format import Report
from tfverify.report.redaction import REDACTED, card_alias, redact_for_a_fleet
from tfverify.run.stored import read_run


class Aliases:
    """A name keeps its alias from one folder to the next."""

    def __init__(self) -> None:
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)

    def of(self, kind: str, name: str) -> str:
        numbers = self._numbers[kind]
        return f"{kind}-{numbers.setdefault(name, len(numbers) + 1)}"


def _without_bulk(report: Report) -> Report:
    """Most of a report is lists of files and packages, which no fleet's page shows."""
    if (machine := report.machine) is None:
        return report
    environment = replace(machine.environment, packages=training_packages(machine))
    return replace(report, machine=replace(machine, environment=environment))


def _cards(report: Report) -> frozenset[str]:
    machine = report.machine or Machine()
    uuids = [*(card.uuid for card in machine.cards), *(gpu.uuid for gpu in machine.gpus)]
    return frozenset(card_alias(uuid) for uuid in uuids if uuid)


def read_nodes(
    files: Iterable[Path], folder: Path | None = None, aliases: Aliases | None = None
) -> list[Node]:
    """A report that names no host goes by its file. With `aliases`, reports are redacted."""
    nodes = []
    for file in files:
        place = str(file).removeprefix(os.path.join(folder, "") if folder else "")
        name = place.removesuffix(".json")
        try:
            report = _without_bulk(read_run(file))
            host = name if report.host in ("", REDACTED) else report.host
            node = Node(host, report, file=place, cards=_cards(report))
        except UsageError as error:
            node = Node(name, None, str(error), place)
        if aliases is not None:
            alias, place = aliases.of("host", node.host), aliases.of("file", place)
            problem = node.problem.replace(str(file), "its report")
            node = Node(
                alias,
                node.report and redact_for_a_fleet(node.report, alias),
                problem,
                place,
                node.cards,
            )
        nodes.append(node)
    return nodes
