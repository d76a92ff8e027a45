import pytest

from tfverify.diagnosis.topics import Topic
from tfverify.fixtures.checks import AssertHolds, NotApplicable, Notes
from tfverify.machine.facts import Machine
from tfverify.machine.known_names import LIBRARIES

pytestmark = [pytest.mark.layer("libraries"), pytest.mark.gpu_only]


@pytest.mark.parametrize("name", LIBRARIES)
def test_library_loads(
    name: str, machine: Machine, assert_holds: AssertHolds, notes: Notes
) -> None:
    """The library loads from where TensorFlow will look, in a version that fits."""
    library = machine.library(name)

    assert_holds(Topic.library(name))

    assert library
    if not library.version and not library.required:
        raise NotApplicable(f"{name} is not usable, and no installed TensorFlow needs it")
    if not library.version and machine.runtime and machine.runtime.gpus:
        raise NotApplicable(f"{name} did not load by itself, yet TensorFlow lists a GPU")
    assert library.version, f"{library.file.soname} gave no version"
    notes.detail = f"{library.version} at {library.file.path}"


def test_wheels_are_whole(machine: Machine, assert_holds: AssertHolds) -> None:
    """None of NVIDIA's wheels has lost files, or has been overwritten by another."""
    assert_holds(Topic.PACKAGES)

    if not any(p.name.startswith("nvidia-") and p.binaries for p in machine.environment.packages):
        raise NotApplicable("none of NVIDIA's wheels is installed")
