"""Where a machine is not what its profile expects."""

from collections.abc import Iterator

from tfverify.diagnosis.findings import Finding
from tfverify.diagnosis.kinds import Group, Kind
from tfverify.diagnosis.profile import memory_matches, version_matches
from tfverify.diagnosis.registry import Context, rule
from tfverify.diagnosis.topics import Topic, first_error
from tfverify.machine.facts import Machine
from tfverify.machine.known_names import model_name

UNEXPECTED_GPU = Kind(
    "unexpected-gpu",
    Group.COMPATIBILITY,
    "The number, name, capability or memory of the GPUs is not the profile's.",
    "Fix the machine, or the profile if the change was meant.",
    headline="this machine is not what the profile expects",
)
UNEXPECTED_VERSION = Kind(
    "unexpected-version",
    Group.COMPATIBILITY,
    "The driver, TensorFlow or a CUDA library is not the profile's version.",
    "Fix the machine, or the profile if the change was meant.",
    headline="this machine is not what the profile expects",
)


def _miss(kind: Kind, what: str, wanted: object, found: object, gpu: int | None = None) -> Finding:
    summary = f"{what} is {found}; the profile expects {wanted}."
    return kind.finding(summary, [f"expected {wanted}", f"found {found}"], gpu=gpu)


@rule(Topic.EXPECTED_GPU, needs=[Topic.DRIVER], on_cpu=True)
def gpus_match_the_profile(machine: Machine, context: Context) -> Iterator[Finding]:
    profile, count = context.profile, len(machine.gpus)
    if profile.describes_gpus and count != (profile.count or max(count, 1)):
        yield _miss(UNEXPECTED_GPU, "The number of GPUs", profile.count or "at least 1", count)
    for gpu in machine.gpus:
        misses = {}
        if profile.names and model_name(gpu.name) not in map(model_name, profile.names):
            misses["name"] = " or ".join(profile.names), gpu.name
        capability = profile.compute_capability
        if capability and not version_matches(capability, gpu.capability):
            misses["compute capability"] = capability, gpu.capability
        if profile.memory and not memory_matches(profile.memory, gpu.memory_mib):
            misses["memory"] = profile.memory, gpu.memory
        for what, (wanted, found) in misses.items():
            subject = f"The {what} of GPU {gpu.index}"
            yield _miss(UNEXPECTED_GPU, subject, wanted, found or "unknown", gpu.index)


def link_unknown(wanted: int, gpu: int) -> Finding:
    """The link is read under load, so a check compares it, and no rule."""
    return _miss(UNEXPECTED_GPU, f"The PCIe link of GPU {gpu}", f"x{wanted}", "unknown", gpu)


@rule(Topic.EXPECTED_SOFTWARE, on_cpu=True)
def software_matches_the_profile(machine: Machine, context: Context) -> Iterator[Finding]:
    driver = "" if first_error(context.findings, [Topic.DRIVER]) else context.profile.driver
    loaded = {library.name: library.version for library in machine.libraries}
    for what, wanted, found in (
        ("The driver", driver, machine.driver_version),
        ("TensorFlow", context.profile.tensorflow, machine.tensorflow_version),
        *((name, bound, loaded.get(name, "")) for name, bound in context.profile.libraries.items()),
    ):
        if wanted and not version_matches(wanted, found):
            yield _miss(UNEXPECTED_VERSION, what, wanted, found or "absent or unknown")
