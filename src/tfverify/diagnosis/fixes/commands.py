"""Lines to paste, for the user's shell and the tool that made the environment."""

import ntpath
import os
import re
import shlex
from collections.abc import Callable

from tfverify.machine.facts import Machine

_PLAIN = re.compile(r"[\w./:+@-][\w./:+@=-]*", re.ASCII)


class Install(str):
    """A line that installs `specs`. `plan` may write it again with others."""

    specs: tuple[str, ...]
    again: Callable[..., list[str]]


def _installing(
    lines: list[str], specs: tuple[str, ...], again: Callable[..., list[str]]
) -> list[str]:
    last = Install(lines[-1])
    last.specs, last.again = specs, again
    return [*lines[:-1], last]


def _no_variables(text: str) -> str:
    """cmd expands %NAME% even between quotes, where nothing can escape it."""
    return text.replace("%", '"^%"')


class Commands:
    def __init__(self, machine: Machine) -> None:
        self._host = machine.host
        self._environment = machine.environment
        self._shell = {"tcsh": "csh"}.get(machine.host.shell, machine.host.shell)
        self.path_variable = "PATH" if machine.host.is_windows else "LD_LIBRARY_PATH"
        self._separator = ";" if machine.host.is_windows else ":"

    def quote(self, word: str) -> str:
        if _PLAIN.fullmatch(word) and not word.startswith("@"):
            return word
        if self._shell == "cmd":
            return word if re.fullmatch(r"[\w.:\\/-]+", word) else f'"{_no_variables(word)}"'
        if self._shell == "pwsh":
            return "'" + re.sub("['\u2018\u2019\u201a\u201b]", r"\g<0>\g<0>", word) + "'"
        if self._shell == "fish":
            return "'" + re.sub(r"['\\]", r"\\\g<0>", word) + "'"
        quoted = shlex.quote(word)
        return quoted.replace("!", r"\!") if self._shell == "csh" else quoted

    def line(self, *words: str) -> str:
        text = " ".join(map(self.quote, words))
        return f"& {text}" if self._shell == "pwsh" and text.startswith("'") else text

    def as_root(self, *words: str) -> str:
        return self.line(*words) if self._host.is_root else self.line("sudo", *words)

    def set(self, name: str, value: str) -> str:
        if self._shell == "cmd":
            special = r'"[^"]*"|[\^&|<>()%]'
            return f"set {name}=" + re.sub(special, lambda m: "^" * (m[0][0] != '"') + m[0], value)
        if self._shell == "pwsh":
            return f"$env:{name} = '{self.quote(' ' + value)[2:]}"
        forms = {"fish": "set -gx {} {}", "csh": "setenv {} {}"}
        return forms.get(self._shell, "export {}={}").format(name, self.quote(value))

    def unset(self, name: str) -> str:
        forms = {"fish": "set -e {}", "csh": "unsetenv {}", "pwsh": "Remove-Item Env:{}"}
        return {**forms, "cmd": "set {}="}.get(self._shell, "unset {}").format(name)

    def add_to_path(self, folders: list[str]) -> str:
        name, joined = self.path_variable, self._separator.join(dict.fromkeys(folders))
        if self._shell == "cmd" and "%" not in joined:
            return f'set "{name}={joined};%{name}%"'
        if self._shell == "pwsh":
            return f"{self.set(name, joined + self._separator)} + $env:{name}"
        in_csh = f':"${name}"' if self._host.variables.get(name) else ""
        rest = {"cmd": f";%{name}%", "fish": f" ${name}", "csh": in_csh}
        return self.set(name, joined) + rest.get(self._shell, f"${{{name}:+:${name}}}")

    def drop_from_path(self, folder: str) -> str:
        """A filter and not a new value, so that several fixes can follow each other."""
        name, separator = self.path_variable, self._separator
        entries = self._host.variables.get(name, "").split(separator)
        same = ntpath.normcase if name == "PATH" else os.path.normpath
        spellings = [e for e in entries if same(e).rstrip("\\") == same(folder).rstrip("\\")]
        spellings = list(dict.fromkeys(spellings or [folder]))
        if self._shell == "cmd":
            entry = f";{spellings[0]}" if entries[-1] == spellings[0] else f"{spellings[0]};"
            return f'set "{name}=%{name}:{entry}=%"'
        if self._shell == "pwsh":
            unwanted = ", ".join(f"'{self.quote(' ' + spelling)[2:]}" for spelling in spellings)
            kept = f"$env:{name} -split '{separator}' | Where-Object {{ $_ -notin {unwanted} }}"
            return f"$env:{name} = ({kept}) -join '{separator}'"
        patterns = " ".join(f"-e {self.quote(spelling)}" for spelling in spellings)
        kept = f"printenv {name} | tr : '\\n' | grep -vxF {patterns} | paste -sd: -"
        forms = {"fish": "set -gx {} ({})", "csh": 'setenv {} "`{}`"'}
        return forms.get(self._shell, 'export {}="$({})"').format(name, kept)

    def _pip(self, verb: str, pip_flags: list[str], uv_flags: list[str], *specs: str) -> list[str]:
        environment = self._environment
        python, uv = environment.python, environment.tools.get("uv")
        system = ["--break-system-packages"] if environment.externally_managed else []
        if uv and (environment.made_by == "uv" or not environment.has_pip):
            return [self.line(uv, "pip", verb, "--python", python, *system, *uv_flags, *specs)]
        first = [] if environment.has_pip else [self.line(python, "-m", "ensurepip")]
        return [*first, self.line(python, "-m", "pip", verb, *system, *pip_flags, *specs)]

    def install(self, *specs: str) -> list[str]:
        return _installing(self._pip("install", [], [], *specs), specs, self.install)

    def upgrade(self, *specs: str) -> list[str]:
        flags = ["--upgrade", "--no-deps"]
        return _installing(self._pip("install", flags, flags, *specs), specs, self.upgrade)

    def reinstall(self, *specs: str) -> list[str]:
        # uv links files from its cache, so a damaged file may be damaged there too.
        uv_flags = ["--reinstall", "--no-deps", "--no-cache"]
        return self._pip("install", ["--force-reinstall", "--no-deps"], uv_flags, *specs)

    def uninstall(self, *names: str) -> list[str]:
        return self._pip("uninstall", ["-y"], [], *names)

    def conda_install(self, *specs: str, force: bool = False) -> list[str]:
        conda = self._environment.tools.get("conda", "conda")
        flags = ["-y", "-p", self._environment.prefix, "-c", "conda-forge"]
        return [self.line(conda, "install", *flags, *(["--force-reinstall"] * force), *specs)]

    def system_install(self, debian: str, fedora: str) -> list[str]:
        """Nothing where the distribution, or the package's name in it, is unknown."""
        family = set(self._host.distributions)
        if debian and family & {"debian", "ubuntu"}:
            steps = (("update",), ("install", "-y", debian))
            return [self.as_root("apt-get", *step) for step in steps]
        if fedora and family & {"fedora", "rhel"}:
            return [self.as_root("dnf", "install", "-y", fedora)]
        return []
