import pytest

from tfverify.inputs import text
from tfverify.run.recipes import train_ptb

pytestmark = [pytest.mark.layer("workloads"), pytest.mark.full]


def test_perplexity_falls(device, notes):
    trained = train_ptb(device, text.generated(), 1, lambda news: None)

    notes.detail, notes.curves = f"{trained.sentence} on generated text", trained.curves
    assert trained.verdict == "passed", trained.sentence
