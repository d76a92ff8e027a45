from pathlib import Path

import pytest

from tfverify.errors import UsageError
from tfverify.inputs.own_model import read_own_model


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.py", "def build(:", "not valid Python"),
        ("a.py", "x = 1", "defines no build"),
        ("a.keras", "PK", "not a Keras model"),
        ("a.onnx", "", "must be a .keras file"),
    ],
)
def test_a_bad_own_model_is_refused(name, content, cause):
    Path(name).write_text(content)

    with pytest.raises(UsageError, match=cause):
        read_own_model(Path(name))
