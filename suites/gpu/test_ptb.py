import numpy as np
import pytest

from tfverify.benchmarks.training import train_ptb
from tfverify.closeness import DEFAULTS
from tfverify.fixtures.checks import Notes, Rng
from tfverify.fixtures.reference import assert_close, normal
from tfverify.fixtures.training_reference import lstm
from tfverify.inputs import text
from tfverify.progress import silent
from tfverify.worker.api import training
from tfverify.worker.process import Worker

pytestmark = [pytest.mark.layer("workloads")]


def test_lstm_and_gradients_match_the_reference(worker: Worker, rng: Rng) -> None:
    """One layer is NumPy's. cuDNN's may use TF32 or fast exponentials of its own accord."""
    (upstream, x), (h, c) = normal(rng, 2, 5, 3, 200), normal(rng, 2, 3, 200)
    inputs = upstream, x, np.tanh(h), c, normal(rng, 400, 800) / 20, normal(rng, 800)

    got = worker.run(training.lstm_with_gradients, *inputs)

    names = ("input", "state", "cell", "kernel", "bias")
    parts = ("the output", *(f"the gradient for the {name}" for name in names))
    for what, observed, expected in zip(parts, got, lstm(*inputs), strict=True):
        assert_close(observed, expected, DEFAULTS.for_an_op, what)


@pytest.mark.full
def test_perplexity_falls(worker: Worker, notes: Notes) -> None:
    """One epoch lowers the perplexity of held-out text by a fifth."""
    trained = train_ptb(worker, text.generated(), 1, silent)

    notes.detail, notes.curves = f"{trained.sentence} on generated text", trained.curves
    assert trained.outcome == "passed", trained.sentence
