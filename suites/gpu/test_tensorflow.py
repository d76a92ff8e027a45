import pytest

from tfverify.diagnosis.diagnose import LISTING_NEEDS
from tfverify.diagnosis.findings import Topic
from tfverify.fixtures.checks import NotApplicable

pytestmark = pytest.mark.layer("tensorflow")


def test_imports(machine, assert_no_fault, notes):
    assert_no_fault(Topic.IMPORT)

    assert machine.runtime.version
    notes.detail = machine.runtime.version


def test_software_matches_the_profile(lab, assert_no_fault):
    profile = lab.settings.profile
    if not (profile and (profile.driver or profile.tensorflow)):
        raise NotApplicable("no --expect profile describes the software")

    assert_no_fault(Topic.EXPECTED_SOFTWARE)


@pytest.mark.gpu_only
def test_is_a_cuda_build(machine, assert_no_fault, assert_unblocked):
    assert_no_fault(Topic.CUDA_BUILD)
    assert_unblocked(Topic.IMPORT)

    assert machine.runtime.is_cuda


@pytest.mark.gpu_only
@pytest.mark.needs(Topic.DRIVER, Topic.CUDA_BUILD)
def test_has_code_for_the_gpu(gpu, machine, assert_no_fault, assert_unblocked):
    assert_no_fault(Topic.CODE, gpu)
    assert_unblocked(Topic.IMPORT, Topic.FIT, gpu=gpu)

    if not (machine.build.machine_code and gpu.capability):
        raise NotApplicable("the build does not list its capabilities; the compute checks tell")


@pytest.mark.gpu_only
@pytest.mark.needs(Topic.DRIVER, Topic.CUDA_BUILD, Topic.library("cudnn"))
def test_cudnn_supports_the_gpu(gpu, assert_no_fault, assert_unblocked):
    assert_no_fault(Topic.CUDNN_SUPPORT, gpu)
    assert_unblocked(Topic.IMPORT, Topic.CODE, gpu=gpu)


@pytest.mark.gpu_only
def test_xla_has_its_tools(machine, assert_no_fault, assert_unblocked, notes):
    assert_no_fault(Topic.XLA)
    assert_unblocked(Topic.IMPORT, Topic.CUDA_BUILD, Topic.library("cudart"))

    tools = machine.toolchain
    if not (tools and tools.ptxas and tools.libdevice):
        raise NotApplicable("no ptxas or libdevice was found; the XLA check tells")
    notes.detail = f"ptxas {tools.ptxas_version} at {tools.ptxas}"


@pytest.mark.gpu_only
@pytest.mark.needs(*LISTING_NEEDS)
def test_lists_the_drivers_gpus(machine, assert_no_fault, assert_unblocked):
    assert_no_fault(Topic.LISTING)
    if len(machine.runtime.gpus or ()) < len(machine.gpus):
        assert_unblocked(Topic.FIT, Topic.CODE)

    assert machine.runtime.gpus, "TensorFlow lists no GPU"


@pytest.mark.gpu_only
@pytest.mark.needs(*LISTING_NEEDS, Topic.LISTING)
def test_mapped_the_libraries_that_were_checked(machine, assert_no_fault, notes):
    assert_no_fault(Topic.MAPPED)

    confirmed = [
        each.name for each in machine.libraries if each.file.path in machine.runtime.mapped
    ]
    if not confirmed:
        raise NotApplicable("the system does not show what a process has mapped")
    notes.detail = ", ".join(confirmed)
