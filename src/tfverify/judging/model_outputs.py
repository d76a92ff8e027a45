"""Whether a user's model still gives the outputs that it gave."""

import math
from collections.abc import Iterable

from tfverify.report.samples import Benchmark

Outputs = tuple[tuple[float, ...], ...]

# Timings keep TF32 and the model's own precision, and cuDNN may choose another algorithm in each
# process. The allowance follows the values' spread, since a softmax can sit near one value.
_OF_SPREAD, _OF_LARGEST = 2e-2, 2e-3


# Masked logits are minus infinity, which JSON cannot hold. These lie beyond float32's range.
_INFINITY, _NAN = 1e300, 1e301


def storable(outputs: Iterable[Iterable[float]]) -> Outputs:
    def stand_in(value: float) -> float:
        return _NAN if math.isnan(value) else max(-_INFINITY, min(value, _INFINITY))

    return tuple(tuple(map(stand_in, values)) for values in outputs)


def _shown(value: float) -> str:
    return {_NAN: "NaN", _INFINITY: "inf", -_INFINITY: "-inf"}.get(value, f"{value:.6g}")


def difference(before: Outputs, after: Outputs) -> str:
    """The first value that is off, in words, or ""."""
    if list(map(len, before)) != list(map(len, after)):
        return "the outputs have other shapes"
    for number, (was, now) in enumerate(zip(before, after, strict=True)):
        finite = [value for value in was if abs(value) < _INFINITY] or [0.0]
        allowed = _OF_SPREAD * (max(finite) - min(finite)) + _OF_LARGEST * max(map(abs, finite))
        for old, new in zip(was, now, strict=True):
            if not abs(new - old) <= allowed:
                change = f"{_shown(new)} for {_shown(old)}"
                return f"output {number} has {change}; allowed: {allowed:.2g}"
    return ""


def changed_outputs(before: Iterable[Benchmark], after: Iterable[Benchmark]) -> str:
    """The first model whose outputs are not the earlier ones, in words, or ""."""
    earlier = {
        (benchmark.key, benchmark.workload): benchmark.outputs
        for benchmark in before
        if benchmark.outputs
    }
    for benchmark in after:
        was = earlier.get((benchmark.key, benchmark.workload)) if earlier else None
        if was and (differs := difference(was, benchmark.outputs)):
            return f"{benchmark.id} no longer gives the same outputs: {differs}"
    return ""
