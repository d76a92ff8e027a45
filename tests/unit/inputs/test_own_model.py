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


def test_a_model_changes_with_the_modules_beside_it_that_it_imports():
    Path("nets").mkdir()
    Path("net.py").write_text("import os\nfrom nets import deep\ndef build(): ...")
    Path("nets/deep.py").write_text("from .layers import *\nimport net")
    seen = set()
    for changed in ("nets/layers.py", "nets/__init__.py", "unused.py"):
        Path(changed).write_text("WIDTH = 2")
        seen.add(read_own_model(Path("net.py")).fingerprint)

    Path("nets/layers.py").write_text("WIDTH = 3")

    assert len(seen) == 2 and read_own_model(Path("net.py")).fingerprint not in seen
