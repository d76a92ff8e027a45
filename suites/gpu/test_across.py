import numpy as np
import pytest

from tfverify.fixtures.checks import Notes, Rng
from tfverify.fixtures.reference import assert_close, normal
from tfverify.worker.api import across
from tfverify.worker.process import Worker

pytestmark = pytest.mark.layer("across")


def test_copies_between_every_pair(joint_worker: Worker, notes: Notes) -> None:
    """Bytes that are copied from any device to any other arrive unchanged."""
    numbers = joint_worker.target.together

    bad = joint_worker.run(across.copy_between_pairs, mib=16)

    pairs = [f"{numbers[a]} to {numbers[b]} ({wrong:,} bytes)" for a, b, wrong in bad]
    assert not pairs, f"copies were corrupted from device {', '.join(pairs)}"
    kind = "GPUs" if joint_worker.target.gpu is not None else "logical CPU devices"
    notes.detail = f"copies between every pair of {len(numbers)} {kind} are whole"


def test_all_reduce_sums(joint_worker: Worker, rng: Rng, notes: Notes) -> None:
    """After an all-reduce, each device holds the sum of all their rows."""
    rows = normal(rng, len(joint_worker.target.together), 1 << 18)

    sums = joint_worker.run(across.all_reduce, rows)

    expected = rows.astype(np.float64).sum(axis=0)
    assert_close(sums, np.broadcast_to(expected, rows.shape), what="the sum, by [device, value],")
    notes.detail = "an all-reduce gives every device the sum"


def test_mirrored_step_matches_one_device(joint_worker: Worker, rng: Rng, notes: Notes) -> None:
    """A step that is shared among the devices gives the weights that one device gets alone."""
    count = len(joint_worker.target.together)
    weights, x, y = normal(rng, 32, 16) / 8, normal(rng, 8 * count, 32), normal(rng, 8 * count, 16)

    mirrored = joint_worker.run(across.mirrored_step, weights, x, y)
    alone = joint_worker.run(across.single_step, weights, x, y)

    assert np.abs(alone - weights).max() > 0.01, "the step did not change the weights"
    assert_close(mirrored, np.stack([alone] * count), what="a weight, by [device, row, column],")
    notes.detail = "a MirroredStrategy step matches one device's"
