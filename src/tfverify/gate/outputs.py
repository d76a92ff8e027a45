"""Whether a user's model still gives the outputs that it gave."""

from collections.abc import Iterable

from tfverify.gate.samples import Benchmark

Outputs = tuple[tuple[float, ...], ...]

# Timings keep TF32 and the model's own precision, and cuDNN may choose another algorithm in each
# process. The allowance follows the values' spread, since a softmax can sit near one value.
_OF_SPREAD, _OF_LARGEST = 2e-2, 2e-3


def difference(before: Outputs, after: Outputs) -> str:
    """The first value that is off, in words, or ""."""
    if list(map(len, before)) != list(map(len, after)):
        return "the outputs have other shapes"
    for number, (was, now) in enumerate(zip(before, after, strict=True)):
        spread = max(was, default=0) - min(was, default=0)
        allowed = _OF_SPREAD * spread + _OF_LARGEST * max(map(abs, was), default=0)
        for old, new in zip(was, now, strict=True):
            if not abs(new - old) <= allowed:
                return f"output {number} has {new:.6g} for {old:.6g}; allowed: {allowed:.2g}"
    return ""


def changed_outputs(before: Iterable[Benchmark], after: Iterable[Benchmark]) -> str:
    """The first model whose outputs are not the earlier ones, in words, or ""."""
    earlier = {(each.key, each.workload): each.outputs for each in before if each.outputs}
    for each in after:
        was = earlier.get((each.key, each.workload)) if earlier else None
        if was and (differs := difference(was, each.outputs)):
            return f"{each.id} no longer gives the same outputs: {differs}"
    return ""
