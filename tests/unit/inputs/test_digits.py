import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfverify.errors import UsageError
from tfverify.inputs import bundled, digits


def idx(array):
    return struct.pack(f">I{array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def write_idx(joint="-", pack=bytes, suffix=""):
    for prefix, (images, labels) in zip(("train", "t10k"), bundled.digits(), strict=True):
        Path(f"{prefix}-images{joint}idx3-ubyte{suffix}").write_bytes(pack(idx(images[:600])))
        Path(f"{prefix}-labels{joint}idx1-ubyte{suffix}").write_bytes(pack(idx(labels[:600])))


@pytest.mark.parametrize(
    "form", [("-", bytes, ""), (".", bytes, ""), ("-", gzip.compress, ".gz"), ("-", bytes, ".gz")]
)
def test_idx_files_read_like_the_npz(form):
    write_idx(*form)
    (x, y), (test_x, test_y) = bundled.digits()
    np.savez("same.npz", x_train=x[:600], y_train=y[:600], x_test=test_x[:600], y_test=test_y[:600])

    one, other = digits.read_digits(Path(".")), digits.read_digits(Path("same.npz"))

    np.testing.assert_equal(
        (one.training, one.validation, one.test), (other.training, other.validation, other.test)
    )
    assert (len(one.training[1]), len(one.validation[1])) == (550, 50)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: gzip.compress(data)[:500], "is cut off, as when a download breaks"),
        (lambda data: data[:-1], "is cut off"),
        (lambda data: b"<html>", "is not an IDX file"),
        (lambda data: idx(bundled.digits()[0][0][:5]), "has 5 digits, and 600 labels"),
    ],
)
def test_bad_digits_are_refused(change, cause, command):
    write_idx()
    file = Path("train-images-idx3-ubyte")
    file.write_bytes(change(file.read_bytes()))

    command("train", "mnist", "--device=cpu", "--data=.").assert_refused(file, cause)


@given(
    st.binary(max_size=40), st.sampled_from([b"", b"\0\0\x08\x01", b"\0\0\x08\x03", b"\x1f\x8b"])
)
def test_any_bytes_are_an_array_or_a_clear_error(tmp_path_factory, data, start):
    file = tmp_path_factory.getbasetemp() / "fuzz"
    file.write_bytes(start + data)

    try:
        assert digits.read_idx(file).dtype == np.uint8
    except UsageError as error:
        assert str(file) in str(error)  # noqa: PT017
