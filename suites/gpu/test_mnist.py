import pytest

from tfverify.run import bundled

pytestmark = pytest.mark.layer("workloads")


def test_learns_in_200_steps(device, notes):
    training, held_out = bundled.digits()

    error = device.run("workloads.mnist.learn", training, held_out, steps=200)

    notes.detail = f"MNIST: {error:.1%} error on held-out digits after 200 steps"
    assert error < 0.10, f"{notes.detail}; expected under 10%"
