from pathlib import Path

import pytest

from tests.support import report, saved
from tfverify.errors import UsageError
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


@pytest.mark.parametrize(
    "section", ["tfverify", "tool.TFVerify", "tool.tf-verify", "tools.tfverify", "tool.tfverfy"]
)
@pytest.mark.parametrize("file", ["pyproject.toml", "tfverify.toml"])
def test_a_misnamed_section_is_refused(command, file, section):
    Path(file).write_text(f'[{section}]\nbaseline = "baselines"')
    command("doctor").assert_refused(file, f"[{section}]", "call it [tool.tfverify]")


def test_a_project_may_depend_on_tfverify():
    Path("pyproject.toml").write_text(
        '[project]\ndependencies = ["tfverify"]\n[tool.uv.sources]\ntfverify = {path = "."}'
    )
    assert read_settings_file(None) == (None, {})


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("tfverify.toml", "strict = true\n[tool.tfverify]", "strict belongs under"),
        (".tfverify.toml", "strict = true", "call it tfverify.toml"),
        ("tfverify.toml.txt", "strict = true", "call it tfverify.toml"),
    ],
)
def test_settings_that_would_be_passed_over_are_refused(file, text, cause):
    Path(file).write_text(text)
    with pytest.raises(UsageError, match=cause):
        read_settings_file(None)


@pytest.mark.parametrize("line", ["compare --gate a.json b.json --markdown=a.md", "show a.json"])
def test_a_command_names_the_file_and_the_keys_that_it_took(command, line):
    saved("a.json", report()), saved("b.json", report(1.2))
    Path("tfverify.toml").write_text('tolerance = 50\nredact = false\nlevel = "full"')

    done = command(*line.split())

    assert "Settings from tfverify.toml: redact" in done.err and "level" not in done.err
    assert all("redact, tolerance" in file.read_text() for file in Path().glob("a.md"))


@pytest.mark.parametrize("dependency", ["tf-vis", "tfverify"])
def test_a_projects_file_without_our_section_is_left_alone(dependency):
    Path("pyproject.toml").write_text(f'python = "3.11"\ndependencies = ["{dependency}"]')
    assert read_settings_file(None) == (None, {})
