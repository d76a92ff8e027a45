"""Why TensorFlow is not a CUDA build, lists other GPUs, or maps other libraries."""

from collections import Counter
from collections.abc import Iterator

from tfverify.diagnosis import wheels
from tfverify.diagnosis.commands import Commands
from tfverify.diagnosis.findings import Finding, Fix, Topic
from tfverify.diagnosis.logs import telling_lines
from tfverify.diagnosis.package_rules import tensorflow_files
from tfverify.machine.facts import Gpu, Machine
from tfverify.versions import numbers

LAST_FOR_WINDOWS = "2.10.1"


def is_cuda_build(machine: Machine) -> Iterator[Finding]:
    build, runtime = machine.build, machine.runtime
    if build is None:
        return
    is_cuda = runtime.is_cuda if runtime and runtime.is_cuda is not None else build.is_cuda
    files = tensorflow_files(machine)
    if is_cuda is not False or (files and files.id == "packages-overlap"):
        return
    commands, version = Commands(machine), build.version
    if machine.host.system == "Windows" and numbers(version)[:2] > numbers(LAST_FOR_WINDOWS)[:2]:
        yield Finding(
            id="windows-native",
            summary=(
                f"TensorFlow {version} has no GPU support on native Windows; 2.10 was the last."
            ),
            fix=Fix(
                summary=(
                    "Install TensorFlow inside WSL2, or use 2.10 with Python 3.10, CUDA 11.2 and "
                    "cuDNN 8.1."
                ),
                commands=("wsl --install",),
            ),
            topics=(Topic.CUDA_BUILD,),
        )
        return
    lines = wheels.install_with_cuda(machine, version)
    if lines and not wheels.from_conda(machine):
        lines = [*commands.uninstall(build.distribution), *lines]
    yield Finding(
        id="tensorflow-cpu-build",
        summary=f"{build.distribution} {version} is a build without CUDA.",
        evidence=(f"installed in {build.folder}",),
        fix=Fix(summary="Install the CUDA build of the same version.", commands=tuple(lines)),
        topics=(Topic.CUDA_BUILD,),
    )


def _too_small(machine: Machine, gpu: Gpu) -> bool:
    """TensorFlow passes over a card of under 8 multiprocessors beside a larger one."""
    largest = max(each.multiprocessors or 0 for each in machine.gpus)
    setting = machine.host.variables.get("TF_MIN_GPU_MULTIPROCESSOR_COUNT", "")
    floor = int(setting) if setting.isdecimal() else min(8, largest)
    return gpu.multiprocessors is not None and gpu.multiprocessors < floor


def lists_the_drivers_gpus(machine: Machine) -> Iterator[Finding]:
    runtime = machine.runtime
    if runtime is None or (runtime.gpus is None and not runtime.listing_error):
        return
    listed = Counter((gpu.name, gpu.capability) for gpu in runtime.gpus or ())
    absent = []
    for gpu in sorted(machine.gpus, key=lambda gpu: _too_small(machine, gpu)):
        if listed[gpu.name, gpu.capability] > 0:
            listed[gpu.name, gpu.capability] -= 1
        elif _too_small(machine, gpu):
            yield Finding(
                id="gpu-ignored",
                severity="warning" if runtime.gpus else "error",
                summary=(
                    f"TensorFlow passes over GPU {gpu.index} ({gpu.name}), which has only "
                    f"{gpu.multiprocessors} multiprocessors."
                ),
                fix=Fix(
                    summary="Lower the bar if you want it used.",
                    commands=(
                        Commands(machine).set(
                            "TF_MIN_GPU_MULTIPROCESSOR_COUNT", str(gpu.multiprocessors)
                        ),
                    ),
                ),
                topics=(Topic.LISTING,),
                gpu=gpu.index,
            )
        else:
            absent.append(f"not listed: GPU {gpu.index} ({gpu.name})")
    extra = [f"listed by TensorFlow alone: {name}" for name, _ in listed.elements()]
    if absent or extra:
        yield Finding(
            id="gpu-not-listed",
            summary="TensorFlow does not list the same GPUs as the driver. The cause is unknown.",
            evidence=tuple(
                filter(None, (*absent, *extra, runtime.listing_error, *telling_lines(runtime.log)))
            ),
            fix=Fix(
                summary=(
                    "Import TensorFlow with TF_CPP_MAX_VLOG_LEVEL=1 to see each library that it "
                    "tries."
                )
            ),
            topics=(Topic.LISTING,),
        )


def mapped_the_checked_files(machine: Machine) -> Iterator[Finding]:
    runtime = machine.runtime
    for library in machine.libraries if runtime else ():
        mapped = runtime.mapped_copies(library.file.soname) if runtime else []
        if library.file.path and mapped and mapped != [library.file.path]:
            yield Finding(
                id="library-mismatch",
                summary=(
                    f"TensorFlow mapped another {library.file.soname} than its search path gives."
                ),
                evidence=(f"checked {library.file.path}", *(f"mapped {path}" for path in mapped)),
                fix=Fix(
                    summary=(
                        "Something loads it before TensorFlow does: look for a .pth file, "
                        "sitecustomize.py or LD_PRELOAD."
                    )
                ),
                topics=(Topic.MAPPED,),
            )
