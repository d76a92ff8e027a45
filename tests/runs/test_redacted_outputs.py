"""With --redact, nothing that a command writes or prints names the user or the host."""

import platform
from pathlib import Path

import pytest

from tests.support import suite, tfverify

pytestmark = pytest.mark.usefixtures("short_table")
FORMS = ("--html=out/h", "--markdown=out/m", "--csv=out/c", "--junitxml=out/x")


@pytest.fixture
def home(scripted_python):
    """The home of another user than the one who runs the tests."""
    folder = Path("home/alice").absolute()
    (folder / "checks").mkdir(parents=True)
    (folder / "python").symlink_to(scripted_python)
    (folder / "net.py").write_text("def build(): ...")
    (folder / "gpu.toml").write_text("redact = true")
    (folder / "checks/test_node.py").write_text(
        "import pytest\n"
        "@pytest.mark.parametrize('path', [__file__])\n"
        "def test_data(path, record_property):\n"
        "    record_property('data', path); print(path); assert not path\n"
        "def test_left_out(): pass"
    )
    return folder


def assert_names_nobody(done):
    files = [*Path().glob("out/*"), *Path().glob("report.json")]
    texts = {"terminal": done.out + done.err, **{file.name: file.read_text() for file in files}}
    leaks = [
        (name, line)
        for name, text in texts.items()
        for line in text.splitlines()
        if "alice" in line or f'"{platform.node()}"' in line
    ]
    assert leaks == [] and len(files) >= 4, done.err


@pytest.mark.parametrize("more", [[], ["-v", "--tb=long", "-n2", "-o", "junit_logging=all"]])
def test_a_run_with_a_teams_tests_and_model(home, more):
    own = (f"--tests={home}/checks", f"--workload={home}/net.py", f"--python={home}/python")
    chosen = ("-k", "test_data or timed and own", "--benchmark-json=out/b")

    done = suite("--device=cpu", f"--config={home}/gpu.toml", *own, *chosen, *FORMS, *more)

    assert done.status == 1 and len(done.outcomes("custom/")) == 1
    assert_names_nobody(done)


@pytest.mark.parametrize(
    "line",
    [
        "show {home}/a.json",
        "compare --gate {home}/a.json {home}/a.json",
        "compare {home}/a.json {home}/a.json {home}/a.json",
        "compare {home} {home}",
        "ab {home}/python {home}/python --device=cpu --workload={home}/net.py",
        "train ptb --device=cpu --python={home}/python --data={home}/book.txt --epochs=1",
    ],
)
def test_the_other_commands(home, line):
    (home / "book.txt").write_text("one two three " * 900)
    own = (f"--python={home}/python", f"--report={home}/a.json", f"--baseline-dir={home}/kept")
    assert tfverify("run", "--device=cpu", "--record-baseline", *own).status == 0

    words = line.format(home=home).split()

    assert_names_nobody(tfverify(*words, f"--config={home}/gpu.toml", *FORMS, "--json"))
