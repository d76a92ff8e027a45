"""Makes the fixes' installs one consistent set, within the bounds of all that is installed."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tfverify.diagnosis.findings import Finding, Fix
from tfverify.diagnosis.fixes import wheels
from tfverify.diagnosis.fixes.commands import Commands, Install
from tfverify.diagnosis.fixes.platforms import fitted
from tfverify.machine.facts import Machine
from tfverify.machine.known_names import is_tensorflow
from tfverify.versions import numbers


def _overlap(one: SpecifierSet, other: SpecifierSet) -> bool:
    """If any version meets both, then so does one that they name, or one just above or below."""
    named = [".".join(map(str, numbers(clause.version))) for clause in (*one, *other)]
    nearby = ["0", "99999", *named, *(f"{version}.0.0.1" for version in named)]
    return any(version in one & other for version in nearby if version[:1].isdigit())


class _Plan:
    def __init__(self, machine: Machine, specs: Iterable[str]) -> None:
        self._machine = machine
        self._asked: dict[str, Requirement] = {}
        for wanted in wheels.parsed(specs):
            earlier = self._asked.setdefault(wanted.name, wanted)
            if _overlap(earlier.specifier, wanted.specifier):
                earlier.specifier &= wanted.specifier
                earlier.extras |= wanted.extras
        own = wheels.tensorflow_package(machine)
        stays = own and own.version in self._asked.get(own.name, Requirement("any")).specifier
        self._own = {r.name: r for r in wheels.stated(machine, "and-cuda")} if stays else {}

    def _bound(self, name: str) -> SpecifierSet:
        asked, own = (
            side[name].specifier if name in side else SpecifierSet()
            for side in (self._asked, self._own)
        )
        return asked & own if _overlap(asked, own) else asked

    def _others(self, name: str) -> Iterator[tuple[str, Requirement]]:
        """The bounds of the packages that are to stay as they are."""
        for package in self._machine.environment.packages:
            if not is_tensorflow(package.name) and package.name not in self._asked:
                for requirement in wheels.requirements(package, self._machine):
                    if requirement.name == name and not package.name.startswith("nvidia-"):
                        yield f"{package.name} {package.version}", requirement

    def spec(self, name: str) -> str:
        bound = self._bound(name)
        for _, other in self._others(name):
            bound = bound & other.specifier if _overlap(bound, other.specifier) else bound
        extras = ",".join(sorted(self._asked[name].extras))
        return f"{name}{f'[{extras}]' * bool(extras)}{bound}"

    def clashes(self, names: Sequence[str]) -> dict[str, Requirement]:
        """For each package that these would break, one bound that shows it."""
        with_cuda = any(self._asked[name].extras for name in names)
        changed = [*names, *(name for name in self._own if with_cuda)]
        return {
            package: other
            for name in changed
            for package, other in self._others(name)
            if not _overlap(self._bound(name), other.specifier)
        }


def _rewritten(machine: Machine, plan: _Plan, line: Install, names: list[str]) -> list[str]:
    """pip never writes over conda's files."""
    installed = (machine.environment.package(name) for name in names)
    condas = [p.name for p in installed if p and p.installer == "conda"]
    pips = [plan.spec(name) for name in names if name not in condas]
    lines = Commands(machine).conda_install(*map(plan.spec, condas)) if condas else []
    return [*lines, *(line.again(*pips)[-1:] if pips else ())]


def planned(machine: Machine, findings: Sequence[Finding]) -> list[Finding]:
    lines = [c for finding in findings for c in finding.fix.commands if isinstance(c, Install)]
    plan, result = _Plan(machine, (spec for line in lines for spec in line.specs)), []
    for finding in findings:
        commands: list[str] = []
        clashes: dict[str, Requirement] = {}
        for line in finding.fix.commands:
            if isinstance(line, Install):
                names = [requirement.name for requirement in wheels.parsed(line.specs)]
                clashes |= plan.clashes(names)
                commands += _rewritten(machine, plan, line, names) or [line]
            else:
                commands.append(line)
        summary = finding.fix.summary
        if clashes:
            needs = "; ".join(f"{package} needs {bound}" for package, bound in clashes.items())
            summary += (
                f" But {needs}, so they cannot share an environment with this TensorFlow, and "
                "these commands may break them. To keep them, give it a separate environment "
                "(`python -m venv tf-env`) and install it there."
            )
        fix = Fix(summary, tuple(str(command) for command in commands))
        result.append(fitted(machine, replace(finding, fix=fix)))
    return result
