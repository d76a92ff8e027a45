"""Which collected items are checks, what they are called, and in which order they run."""

import functools
import os
from collections.abc import Generator, Iterable
from pathlib import Path

import pytest

from tfverify.benchmarks.specs import Spec
from tfverify.layers import ACROSS, COMPUTE, CUSTOM, LAYERS, SPEED, Layer, Needs
from tfverify.machine.environment import read_if_there
from tfverify.run.settings import Settings
from tfverify.worker.process import Target


@functools.cache
def is_suite(folder: Path) -> bool:
    """A clone's suite need not be the installed one, and a team may have its own suites/gpu."""
    start = read_if_there(folder / "__init__.py")
    return start.startswith('"""tfverify\'s checks')


def paths_of(arguments: Iterable[object]) -> list[Path]:
    """Without the names of tests that may follow them."""
    return [Path(os.path.abspath(str(argument).partition("::")[0])) for argument in arguments]


def is_in_the_suite(path: Path) -> bool:
    return is_suite(path) or is_suite(path.parent)


def asks_for_the_suite(config: pytest.Config) -> bool:
    places = ("..", "", "gpu", "suites/gpu")
    return any(
        is_suite((path / place).resolve()) for path in paths_of(config.args) for place in places
    )


def is_check(node: pytest.Item) -> bool:
    return is_suite(node.path.parent) and node.get_closest_marker("layer") is not None


def subject(file: Path) -> str:
    return file.stem.removeprefix("test_").replace("_", "-")


def custom_id(node: pytest.Item | pytest.Collector) -> str:
    """Of a file or folder of a team's own tests."""
    path = os.path.relpath(node.path, node.config.invocation_params.dir)
    return f"{CUSTOM.name}/{Path(path).as_posix()}"


def check_id(item: pytest.Item) -> str:
    """The same however tfverify was installed, which a node id is not."""
    if not is_check(item):
        return f"{custom_id(item)}::{item.nodeid.partition('::')[2] or item.name}"
    name, bracket, parameters = item.name.removeprefix("test_").partition("[")
    return f"{subject(item.path)}/{name.replace('_', '-')}{bracket}{parameters}"


def layer_of(item: pytest.Item) -> Layer:
    marker = item.get_closest_marker("layer")
    return LAYERS[marker.args[0]] if marker and is_check(item) else CUSTOM


def _parameter(item: pytest.Item, name: str) -> object:
    return item.callspec.params.get(name) if hasattr(item, "callspec") else None


def target_of(item: pytest.Item) -> Target | None:
    target = _parameter(item, "target")
    return target if isinstance(target, Target) else None


def spec_of(item: pytest.Item) -> Spec | None:
    spec = _parameter(item, "spec")
    return spec if isinstance(spec, Spec) else None


def _in_level(item: pytest.Item, settings: Settings) -> bool:
    asked_by, full = item.get_closest_marker("asked_by"), item.get_closest_marker("full")
    if asked_by and getattr(settings, asked_by.args[0]):
        return True
    if full or (asked_by and not item.get_closest_marker("standard")):
        return bool(full) and settings.level == "full"
    return settings.level != "install" or layer_of(item).needs < Needs.RIGHT_VALUES


def _run_order(item: pytest.Item) -> tuple[int, int, int, int, bool, bool, bool]:
    """Layer by layer, but one device's compute, workloads and timings before the next one's."""
    layer, compute = map(list(LAYERS.values()).index, (layer_of(item), COMPUTE))
    target = target_of(item)
    device = (target.gpu or 0) if target and layer >= compute else 0
    timed, simplest = spec_of(item) is not None, subject(item.path) == "sessions"
    # A check that needs the device to itself ends the worker that the others share.
    last = timed, item.get_closest_marker("alone") is not None, not simplest
    after_every_device = layer * (layer_of(item) in (SPEED, ACROSS))
    return min(layer, compute), after_every_device, device, layer, *last


def _not_collected(config: pytest.Config, items: list[pytest.Item]) -> list[str]:
    """The files of the suite that the arguments left out, whole or in part."""
    folders = {item.path.parent for item in items}
    narrowed = {Path(arg.partition("::")[0]).name for arg in config.args if "::" in arg}
    whole = {item.path.name for item in items} - narrowed
    files = sorted(file for folder in folders for file in folder.glob("test_*.py"))
    return [f"{subject(file)}/*" for file in files if file.name not in whole]


class Selection:
    """Deselects the checks outside the level, and keeps track of what else was left out."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.selected: dict[str, pytest.Item] = {}
        self.left_out: list[str] = []

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        item.extra_keyword_matches.add(check_id(item))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        checks = list(filter(is_check, items))
        in_level = sorted(
            (check for check in checks if _in_level(check, self._settings)), key=_run_order
        )
        in_level += (item for item in items if not is_check(item))
        # As with pytest's own node ids, the start of an id will do.
        unwanted = tuple(start.rstrip("*") for start in config.option.deselect or ())
        kept = [check for check in in_level if not check_id(check).startswith(unwanted)]
        if (earlier := self._settings.continued) and earlier.left_out:
            ids = set(earlier.expected)
            kept = [item for item in kept if check_id(item) in ids or not is_check(item)]
        is_kept = set(kept)
        config.hook.pytest_deselected(items=[check for check in items if check not in is_kept])
        items[:] = kept
        yield
        self.selected = {check_id(item): item for item in items}
        deselected = (id for id in map(check_id, in_level) if id not in self.selected)
        self.left_out = [*deselected, *_not_collected(config, checks)]
