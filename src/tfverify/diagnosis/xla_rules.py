"""Whether XLA will find a ptxas and a libdevice that serve."""

import re
from collections.abc import Iterator

from tfverify.diagnosis import compatibility, wheels
from tfverify.diagnosis.commands import Commands
from tfverify.diagnosis.findings import Finding, Fix, Topic
from tfverify.diagnosis.package_rules import reinstall
from tfverify.machine.facts import Build, Machine, Toolchain
from tfverify.versions import numbers

_FLAG = "--xla_gpu_cuda_data_dir"


def _unfit(machine: Machine, build: Build, version: str, targets: tuple[str, ...]) -> str:
    if not version:
        return "is not found"
    if version in compatibility.cuda().bad_ptxas:
        return f"{version} is a release that miscompiles"
    if numbers(version)[:1] < numbers(build.cuda)[:1]:
        return f"{version} is older than the build's CUDA {build.cuda}"
    for gpu in machine.gpus:
        runs = compatibility.has_machine_code(
            build.machine_code, gpu.capability
        ) or compatibility.has_ptx(build.ptx, gpu.capability)
        if targets and runs and gpu.capability not in targets:
            return f"{version} cannot compile for capability {gpu.capability}"
    return ""


def _use_the_wheel(machine: Machine, build: Build, tools: Toolchain) -> Fix:
    commands = Commands(machine)
    folder, lines = tools.wheel_dir, []
    wheel = wheels.wheel_of("cuda_nvcc", build.cuda)
    if wheels.from_conda(machine):
        folder = machine.environment.prefix
        lines = commands.conda_install("cuda-nvcc-tools", "cuda-nvvm-tools")
    elif (package := machine.environment.package(wheel)) and not tools.wheel_ptxas_version:
        lines = reinstall(machine, package)
    elif _unfit(machine, build, tools.wheel_ptxas_version, tools.wheel_targets):
        lines = commands.upgrade(wheel)
    others = re.sub(rf"{_FLAG}=.*?(?= +--|\s*$)", "", machine.host.variables.get("XLA_FLAGS", ""))
    value = f'"{folder}"' if " " in folder else folder
    lines.append(commands.set("XLA_FLAGS", " ".join([*others.split(), f"{_FLAG}={value}"])))
    return Fix(
        summary="Point XLA at this environment's own ptxas and libdevice.", commands=tuple(lines)
    )


def xla_has_its_tools(machine: Machine) -> Iterator[Finding]:
    tools, build = machine.toolchain, machine.build
    if tools is None or build is None:
        return
    problems = []
    if not tools.libdevice:
        problems.append("libdevice is not found")
    if unfit := _unfit(machine, build, tools.ptxas_version, tools.ptxas_targets):
        problems.append(f"ptxas {unfit}")
    points_nowhere = tools.data_dir and not tools.data_dir_exists
    if not problems and not points_nowhere:
        return
    evidence = [
        f"XLA_FLAGS names {tools.data_dir}, which has no nvvm/libdevice" if points_nowhere else "",
        tools.ptxas and f"XLA takes {tools.ptxas}",
        tools.libdevice and f"XLA takes {tools.libdevice}",
    ]
    summary = (
        f"XLA cannot compile for the GPU: {'; '.join(problems)}."
        if problems
        else "XLA_FLAGS points at no CUDA toolkit, so XLA falls back on another."
    )
    yield Finding(
        id="xla-toolchain",
        # From 2.11 on, Keras's optimizers and many plain ops compile at run time.
        severity="error" if problems and numbers(build.version) >= (2, 11) else "warning",
        summary=summary,
        evidence=tuple(filter(None, evidence)),
        fix=_use_the_wheel(machine, build, tools),
        topics=(Topic.XLA,),
        trial="xla" if problems else "",
    )
