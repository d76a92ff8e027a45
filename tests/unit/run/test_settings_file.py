from pathlib import Path

import pytest

from tests.support import report, saved
from tfverify.run.settings_file import read_settings_file

SETTINGS = '# Größe\nlevel = "install"\ntolerance = ["7", "memory=50"]\ndeadline = "2m"\n'


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_settings_file_reads_the_same_however_it_is_saved(encoding):
    Path("clean.toml").write_text(SETTINGS)
    Path("saved.toml").write_bytes(
        SETTINGS.replace("\n", "\r\n").replace(" = ", "\xa0= ").encode(encoding)
    )
    assert read_settings_file(Path("saved.toml"))[1] == read_settings_file(Path("clean.toml"))[1]


def test_someone_elses_pyproject_is_left_alone():
    Path("pyproject.toml").write_text("[project\n")
    assert read_settings_file(None) == (None, {})


def test_compare_takes_its_tolerance_from_the_settings(command):
    Path("tfverify.toml").write_text('tolerance = 30\nlevel = "full"')
    assert (
        command("compare", "--gate", saved("a.json", report()), saved("b.json", report(1.2))).status
        == 0
    )
