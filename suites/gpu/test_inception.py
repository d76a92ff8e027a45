import pytest

from tfverify.fixtures.reference import NETWORK_TOLERANCE, assert_close
from tfverify.run import bundled

pytestmark = pytest.mark.layer("workloads")


def test_logits_match_the_reference(device, notes):
    logits = device.run("workloads.inception.classify", bundled.photos())

    assert_close(logits, bundled.reference("inception-logits"), NETWORK_TOLERANCE, "a logit")
    notes.detail = "Inception v3, seeded weights: arithmetic checked, labels not checked"
