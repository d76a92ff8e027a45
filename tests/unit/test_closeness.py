"""Whether a device's values are close enough to the reference's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfverify.closeness import BFLOAT16, EXACT, PRECISIONS, mismatch

TOLERANCES = [each.for_an_op for each in PRECISIONS.values()] + [BFLOAT16.for_a_convolution]
tolerances = st.sampled_from(TOLERANCES)
odd_values = st.sampled_from([np.inf, -np.inf, np.nan])


@st.composite
def arrays(draw):
    rng = np.random.RandomState(draw(st.integers(0, 1000)))
    scale = draw(st.sampled_from([1e-30, 1e-3, 1, 1e30]))
    shape = draw(st.sampled_from([(4000,), (50, 80), (10, 20, 20)]))
    return (scale * rng.normal(size=shape)).astype(draw(st.sampled_from(["f", "d"])))


def with_value(array, place, value):
    changed = array.copy()
    changed.flat[place] = value
    return changed


@given(arrays(), tolerances, odd_values)
def test_an_array_matches_itself_whatever_it_holds(expected, tolerance, odd):
    expected = with_value(expected, 0, odd)
    assert mismatch(expected.copy(), expected, tolerance) == ""


@given(arrays(), tolerances, st.integers(1, 3999), odd_values | st.just(0.0))
def test_one_wrong_value_is_found_even_beside_an_infinity(expected, tolerance, place, other):
    off = expected.flat[place] + 2 * tolerance.value * np.abs(expected).max()
    expected = with_value(expected, 0, other)
    assert "1 of 4000 values are off" in mismatch(
        with_value(expected, place, off), expected, tolerance
    )


@given(arrays(), tolerances, odd_values)
def test_an_infinity_or_nan_on_one_side_only_is_wrong(plain, tolerance, odd):
    assert mismatch(with_value(plain, 7, odd), plain, tolerance)
    assert mismatch(plain, with_value(plain, 7, odd), tolerance)
    assert mismatch(with_value(plain, 7, -np.inf), with_value(plain, 7, np.inf), tolerance)


@given(arrays(), odd_values)
def test_a_common_factor_is_found_where_each_value_is_allowed(expected, odd):
    expected = with_value(expected, 0, odd)
    assert "1.1 times" in mismatch(1.1 * expected, expected, BFLOAT16.for_a_convolution)


@given(arrays(), st.sampled_from(list(PRECISIONS.values())))
def test_rounding_is_allowed(expected, precision):
    noise = np.random.RandomState(0).uniform(-1, 1, expected.shape) * precision.rounding
    assert mismatch(expected * (1 + noise), expected, precision.for_an_op) == ""


@pytest.mark.parametrize(
    ("observed", "expected", "words"),
    [
        (np.zeros(3), np.zeros((3, 1)), "has shape [3]"),
        (np.uint8([1, 200]), np.uint8([2, 200]), "is 1 at [0], expected 2"),
        (np.array([1j, np.inf]), np.array([-1j, np.inf]), "1 of 2 values"),
        (np.array(2.0), np.array(1.0), "is 2 at []"),
        (np.array([1e-9]), np.zeros(1), "expected 0"),
    ],
)
def test_other_shapes_and_types(observed, expected, words):
    assert words in mismatch(observed, expected, EXACT)
    with pytest.raises(ValueError, match="reference is empty"):
        mismatch(expected[None][:0], expected[None][:0], EXACT)
