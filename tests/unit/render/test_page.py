import csv
import io
import re
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest

from tests.support import hostile, saved


@pytest.mark.parametrize("name", ["<script>alert(1)</script>", "=cmd", "a|b", "\x1b[2J\n"])
@pytest.mark.parametrize("copies", [1, 2, 3])
def test_a_hostile_name_stays_text(name, copies, command):
    files = [
        saved(f"{n}.json", msgspec.structs.replace(hostile(name), host=f"{name}{n}"))
        for n in range(copies)
    ]

    done = command("compare", *files, "--html=h", "--markdown=m", "--csv=c", "--junitxml=x")

    assert done.status == 0 and "\x1b" not in done.out
    assert "<script>" not in Path("h").read_text()
    markdown = re.sub(r"(?s)```sh.*?```", "", Path("m").read_text())
    assert "<script>" not in markdown and "a|b" not in markdown
    cells = [cell for row in csv.reader(io.StringIO(Path("c").read_text())) for cell in row]
    assert len(cells) > 5 and not any(cell.startswith("=") for cell in cells)
    assert ElementTree.parse("x").find(".//script") is None
