"""Unusual installs that work raise no error, and their broken neighbours still do."""

import pytest
from msgspec.structs import replace

from tests import machines
from tfverify.diagnosis.diagnose import diagnose
from tfverify.machine.facts import (
    Build,
    DamagedFile,
    Driver,
    Environment,
    Failure,
    Gpu,
    Host,
    Library,
    LibraryFile,
    ListedGpu,
    Machine,
    Nvml,
    Package,
    Runtime,
    Trial,
)

A100 = Gpu(index=0, name="NVIDIA A100-SXM4-40GB", capability="8.0")
LISTED_A100 = ListedGpu(name=A100.name, capability="8.0")
CUDNN = LibraryFile(soname="libcudnn.so.9", path="/env/cudnn/libcudnn.so.9", folder="/env/cudnn")
CUBLAS = LibraryFile(soname="libcublas.so.12", path="/env/cublas/libcublas.so.12")
WINDOWS = Host(system="Windows", shell="pwsh", vc_runtime=True)
HEALTHY = Machine(
    host=Host(system="Linux", avx=True),
    environment=Environment(python="python", version="3.11.9"),
    build=Build(
        version="2.18.1",
        distribution="tensorflow",
        is_cuda=True,
        cuda="12.5.1",
        cudnn="9.3",
        sonames={"cudnn": CUDNN.soname, "cublas": CUBLAS.soname},
    ),
    driver=Driver(init_code=0, cuda="12.8", gpus=(A100,)),
    nvml=Nvml(code=0),
    runtime=Runtime(is_cuda=True, gpus=(LISTED_A100,)),
)
CONVOLVES = (Trial(gpu=0, op="cudnn"),)
FAILS_TO_CONVOLVE = (Trial(gpu=0, op="cudnn", error="No DNN in stream executor"),)


def verdicts(machine=HEALTHY, **changes):
    findings = diagnose(replace(machine, **changes))
    return sorted((found.id, found.severity) for found in findings if found.severity != "info")


def trials_asked(machine):
    return {found.trial for found in diagnose(machine) if found.trial}


def with_library(name, file, *, mapped=(), **fields):
    return replace(
        HEALTHY,
        libraries=(Library(name=name, file=file, required=True, **fields),),
        runtime=replace(HEALTHY.runtime, mapped=mapped),
    )


def with_packages(*packages):
    return replace(HEALTHY.environment, packages=packages)


def listing(*gpus):
    return replace(HEALTHY.runtime, gpus=gpus)


def test_the_healthy_machine_has_no_finding():
    assert verdicts() == []


@pytest.mark.parametrize("dll", ["cublas64_11.dll", "cudnn64_8.dll"])
def test_a_dll_that_only_tensorflow_finds_is_a_warning(dll):
    machine = replace(with_library(dll.partition("64")[0], LibraryFile(soname=dll)), host=WINDOWS)

    assert verdicts(machine) == [("library-missing", "warning")]
    assert verdicts(machine, runtime=listing()) == [("library-missing", "error")]
    assert verdicts(machine, runtime=None) == [("library-missing", "error")]


def test_a_dependency_that_fails_our_load_is_a_warning_if_tensorflow_mapped_another():
    old = LibraryFile(soname="libnvJitLink.so.12", path="/usr/lib/libnvJitLink.so.12")
    fields = {"dependencies": (old,), "error": "undefined symbol: __nvJitLinkAddData_12_5"}

    preloaded = with_library("cublas", CUBLAS, mapped=("/torch/libnvJitLink.so.12",), **fields)
    same = with_library("cublas", CUBLAS, mapped=(old.path,), **fields)

    assert verdicts(preloaded) == [("library-too-old", "warning")]
    assert verdicts(same) == [("library-too-old", "error")]


def test_a_stub_is_an_error_though_tensorflow_lists_the_gpu():
    error = "cublasGetProperty failed with status 1"

    machine = with_library("cublas", CUBLAS, mapped=(CUBLAS.path,), error=error)

    assert verdicts(machine) == [("library-damaged", "error")]


def test_a_listing_does_not_excuse_what_a_part_of_cudnn_needs():
    needed = (LibraryFile(soname="libcublas.so.11"),)

    machine = with_library("cudnn", CUDNN, mapped=(CUDNN.path,), dependencies=needed)

    assert verdicts(machine) == [("library-missing", "error")]


def test_an_old_cudnn_is_an_error_only_if_tensorflow_mapped_it():
    used = with_library("cudnn", CUDNN, mapped=(CUDNN.path,), version="9.1.0")
    unused = with_library("cudnn", CUDNN, mapped=("/opt/libcudnn.so.9.8.0",), version="9.1.0")

    assert verdicts(used) == [("library-too-old", "error")]
    assert ("library-too-old", "warning") in verdicts(unused)


@pytest.mark.parametrize(
    ("version", "cuda", "expected"),
    [
        ("2.15.1", "12.2", "error"),
        ("2.15.0+nv24.1", "12.2", "warning"),
        ("2.15.1", "11.8", "warning"),
    ],
)
def test_the_tables_cudnn_binds_only_the_official_wheel(version, cuda, expected):
    build = replace(HEALTHY.build, version=version, cuda=cuda, cudnn="8")
    machine = replace(with_library("cudnn", CUDNN, version="8.6.0"), build=build)

    assert verdicts(machine) == [("library-too-old", expected)]
    assert verdicts(machine, trials=FAILS_TO_CONVOLVE) == [("library-too-old", "error")]


@pytest.mark.parametrize(
    ("parts", "after_a_convolution"),
    [
        (["engines_runtime_compiled"], "warning"),
        (["adv"], "error"),
        (["heuristic", "adv"], "error"),
    ],
)
def test_a_convolution_excuses_only_the_parts_of_cudnn_that_it_tests(parts, after_a_convolution):
    absent = tuple(LibraryFile(soname=f"libcudnn_{part}.so.9") for part in parts)
    machine = with_library("cudnn", CUDNN, version="9.3.0", dependencies=absent)

    assert verdicts(machine) == [("library-missing", "error")]
    assert verdicts(machine, trials=CONVOLVES) == [("library-missing", after_a_convolution)]


def test_a_preloaded_library_is_a_warning():
    machine = with_library("cublas", CUBLAS, mapped=("/torch/lib/libcublas.so.12",))

    assert verdicts(machine) == [("library-mismatch", "warning")]


def test_a_preloaded_cudnn_is_put_to_a_convolution():
    machine = with_library("cudnn", CUDNN, mapped=("/torch/lib/libcudnn.so.9",))

    assert trials_asked(machine) == {"cudnn"}
    assert verdicts(machine) == [("library-mismatch", "warning")]
    assert verdicts(machine, trials=FAILS_TO_CONVOLVE) == [("library-mismatch", "error")]


@pytest.mark.parametrize("path", ["/opt/libcudnn.so.9.1.0", "/wheel/libcudnn.so.9"])
def test_a_preloaded_cudnn_that_is_known_to_be_too_old_is_an_error(path):
    wheel = Package(
        name="nvidia-cudnn-cu12", version="9.1.0.70", binaries=("/wheel/libcudnn.so.9",)
    )
    machine = with_library("cudnn", CUDNN, mapped=(path,))

    assert verdicts(machine, environment=with_packages(wheel)) == [("library-mismatch", "error")]


@pytest.mark.parametrize(
    ("gpu", "listed"),
    [
        (replace(A100, name=f"{A100.name} MIG 1g.5gb"), LISTED_A100),
        (replace(A100, name=""), LISTED_A100),
        (A100, ListedGpu()),
    ],
)
def test_a_gpu_under_another_name_is_still_listed(gpu, listed):
    assert verdicts(driver=replace(HEALTHY.driver, gpus=(gpu,)), runtime=listing(listed)) == []


def test_the_gpu_that_is_not_listed_is_the_one_named():
    gpus = (replace(A100, name="NVIDIA A30"), replace(A100, index=1))

    findings = diagnose(replace(HEALTHY, driver=replace(HEALTHY.driver, gpus=gpus)))

    assert [found.evidence for found in findings if found.is_error] == [
        ("not listed: GPU 0 (NVIDIA A30)",)
    ]


def test_another_gpu_is_a_warning_beside_the_drivers_and_an_error_in_its_place():
    other = ListedGpu(name="Tesla T4", capability="7.5")

    assert verdicts(runtime=listing(LISTED_A100, other)) == [("gpu-not-listed", "warning")]
    assert verdicts(runtime=listing(other)) == [("gpu-not-listed", "error")]


@pytest.mark.parametrize(
    ("name", "soname", "expected"),
    [("cusolver", "libcusolver.so.11", "warning"), ("cudnn", "libcudnn.so.9", "error")],
)
def test_an_overwritten_library_that_loads_is_an_error_only_for_cudnn(name, soname, expected):
    file = LibraryFile(soname=soname, path=f"/env/nvidia/{name}/lib/{soname}")
    changed = DamagedFile(
        path=file.path, problem="has 2 bytes, but 1 were installed", unusable=False
    )
    twins = with_packages(
        Package(name=f"nvidia-{name}-cu11", version="1", binaries=(file.path,)),
        Package(name=f"nvidia-{name}-cu12", version="1", binaries=(file.path,), damaged=(changed,)),
    )

    assert verdicts(with_library(name, file), environment=twins) == [("packages-overlap", expected)]


def test_the_visual_cpp_runtime_is_an_error_only_once_a_dll_fails_to_load():
    machine = replace(HEALTHY, host=replace(WINDOWS, vc_runtime=False))
    failed = Runtime(import_error="ImportError: Could not find the DLL(s) 'msvcp140_1.dll'")

    assert verdicts(machine) == []
    assert verdicts(machine, runtime=None) == [("tensorflow-import-failed", "warning")]
    assert verdicts(machine, runtime=failed) == [("tensorflow-import-failed", "error")]


def test_the_visual_cpp_runtime_is_not_blamed_for_another_failure():
    host, runtime = replace(WINDOWS, vc_runtime=False), Runtime(import_error="RuntimeError: odd")

    findings = diagnose(replace(HEALTHY, host=host, runtime=runtime))

    assert [found.summary for found in findings if found.is_error] == [
        "TensorFlow 2.18.1 does not import. The cause is unknown."
    ]


@pytest.mark.parametrize(("cuda", "expected"), [("12.5.1", "error"), ("12.8", "warning")])
def test_only_the_official_wheel_is_known_to_need_avx(cuda, expected):
    host, build = Host(system="Linux", avx=False), replace(HEALTHY.build, cuda=cuda)
    machine = replace(HEALTHY, host=host, build=build)
    killed = Runtime(import_error="killed", import_failure=Failure("crashed", -4))

    assert verdicts(machine, runtime=None) == [("cpu-without-avx", expected)]
    assert verdicts(machine, runtime=killed) == [("cpu-without-avx", "error")]


def tensorflow_2_8_with_a_new_protobuf(installer):
    environment = with_packages(
        Package(name="tensorflow", version="2.8.4", installer=installer),
        Package(name="numpy", version="1.23.5"),
        Package(name="protobuf", version="4.21.12"),
    )
    build = replace(HEALTHY.build, version="2.8.4", cuda="11.2", cudnn="8")
    return replace(HEALTHY, environment=environment, build=build, runtime=None)


@pytest.mark.parametrize(("installer", "expected"), [("pip", "error"), ("conda", "warning")])
def test_the_tables_pins_bind_only_the_official_wheel(installer, expected):
    machine = tensorflow_2_8_with_a_new_protobuf(installer)
    failed = Runtime(import_error="TypeError: Descriptors cannot not be created directly.")

    assert verdicts(machine) == [("tensorflow-import-failed", expected)]
    assert verdicts(machine, runtime=failed) == [("tensorflow-import-failed", "error")]


def test_protobuf_in_pure_python_reads_old_generated_code():
    host = Host(system="Linux", variables={"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"})

    assert verdicts(tensorflow_2_8_with_a_new_protobuf("pip"), host=host) == []


@pytest.mark.parametrize(
    ("listed", "left_out", "expected"),
    [
        ("B", (1,), [("gpu-not-listed", 0)]),
        ("B", (), [("gpu-busy", 1), ("gpu-not-listed", 0)]),
        ("", (1,), [("gpu-not-listed", None)]),
        ("A", (), [("gpu-busy", 1)]),
        ("A", (1,), []),
    ],
)
def test_another_cards_fault_hides_nothing(listed, left_out, expected):
    gpus = Gpu(0, "A", capability="8.6"), Gpu(1, "B", capability="8.0", compute_mode="prohibited")
    seen = tuple(ListedGpu(gpu.name, gpu.capability) for gpu in gpus if gpu.name in listed)
    machine = replace(
        machines.HEALTHY,
        driver=replace(machines.HEALTHY.driver, gpus=gpus),
        runtime=replace(machines.HEALTHY.runtime, gpus=seen),
    )

    found = diagnose(machine, left_out=left_out)

    assert [(each.id, each.gpu) for each in found if each.is_error] == expected
