"""Keeps one workload's model between calls, so that the parent can train it and show progress."""

from __future__ import annotations

import importlib
from typing import Any

from tfverify.worker import placement

_model: Any = None


def begin(workload: str, **arguments: Any) -> None:
    global _model
    _model = None
    with placement.scope():
        _model = importlib.import_module(f"tfverify.worker.workloads.{workload}").build(**arguments)


def call(method: str, *arguments: Any) -> Any:
    with placement.scope():
        return getattr(_model, method)(*arguments)
