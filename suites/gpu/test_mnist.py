import pytest

from tfverify.inputs import bundled
from tfverify.inputs.digits import bundled_digits
from tfverify.run.recipes import MNIST_EPOCHS, train_mnist

pytestmark = pytest.mark.layer("workloads")


def test_learns_in_200_steps(device, notes):
    (digits, labels), held_out = bundled.digits()

    device.run("training.begin", "mnist", batch=64, digits=digits, labels=labels)
    device.run("training.call", "advance", 0, 200)
    error = device.run("training.call", "error", *held_out)

    notes.detail = f"MNIST: {error:.1%} error on held-out digits after 200 steps"
    assert error < 0.10, f"{notes.detail}; expected under 10%"


@pytest.mark.full
def test_whole_recipe_meets_its_bound(device, notes):
    trained = train_mnist(device, bundled_digits(), MNIST_EPOCHS, lambda news: None)

    notes.detail, notes.curves = trained.sentence, trained.curves
    assert trained.verdict == "passed", trained.sentence
