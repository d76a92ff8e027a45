"""Each card against the driver, the build and cuDNN, and how its probes went."""

from collections.abc import Iterator

from tfverify.diagnosis import compatibility, wheels
from tfverify.diagnosis.commands import Commands
from tfverify.diagnosis.findings import Finding, Fix, Topic
from tfverify.diagnosis.kernel_module import install_driver
from tfverify.machine.facts import Build, Gpu, Machine
from tfverify.versions import numbers

_OUT_OF_MEMORY = "returned 2 "


def _label(gpu: Gpu) -> str:
    return f"GPU {gpu.index} ({gpu.name})"


def driver_serves_the_build(machine: Machine) -> Iterator[Finding]:
    build, driver = machine.build, machine.driver
    if not (build and build.cuda and driver and driver.cuda and driver.gpus):
        return
    if numbers(driver.cuda)[0] >= numbers(build.cuda)[0]:
        return
    toolkit = compatibility.toolkit_of(build.cuda)
    windows = machine.host.system == "Windows" or machine.host.wsl
    lowest = (
        f"driver {toolkit.lowest_driver(windows)} or later"
        if toolkit
        else f"a driver for CUDA {build.cuda}"
    )
    where = " in Windows" if windows else " on the host" if machine.host.container else ""
    yield Finding(
        id="driver-too-old",
        summary=(
            f"The driver supports CUDA {driver.cuda}; TensorFlow {build.version} needs CUDA "
            f"{numbers(build.cuda)[0]}."
        ),
        evidence=(
            f"driver {machine.driver_version or 'of unknown version'}",
            f"built for CUDA {build.cuda}",
        ),
        fix=Fix(
            summary=f"Install {lowest}{where}, and reboot.", commands=tuple(install_driver(machine))
        ),
        topics=(Topic.FIT,),
    )


def _older_release(machine: Machine, gpu: Gpu) -> Fix:
    source = f"build from source with TF_CUDA_COMPUTE_CAPABILITIES={gpu.capability}"
    rows = [row for row in compatibility.releases() if compatibility.runs_on(row, gpu.capability)]
    usable = [row for row in rows if row.runs_python(machine.environment.version)]
    if usable:
        lines = wheels.install_with_cuda(machine, usable[0].latest)
        return Fix(
            summary=f"Install TensorFlow {usable[0].latest}, or {source}.", commands=tuple(lines)
        )
    if rows:
        python = " to ".join(rows[0].python)
        return Fix(
            summary=f"Use TensorFlow {rows[0].latest}, which needs Python {python}, or {source}."
        )
    return Fix(summary="No release has code for this card. Run with --device cpu.")


def _runs(build: Build, gpu: Gpu) -> bool:
    return compatibility.has_machine_code(
        build.machine_code, gpu.capability
    ) or compatibility.has_ptx(build.ptx, gpu.capability)


def build_has_code(machine: Machine) -> Iterator[Finding]:
    build = machine.build
    if build is None or not build.machine_code:
        return
    toolkit = compatibility.toolkit_of(build.cuda)
    code = (
        f"machine code for {', '.join(build.machine_code)}; PTX for "
        f"{', '.join(build.ptx) or 'none'}"
    )
    for gpu in machine.gpus:
        if not gpu.capability or compatibility.has_machine_code(build.machine_code, gpu.capability):
            continue
        card = f"{_label(gpu)}, capability {gpu.capability}"
        if _runs(build, gpu):
            yield Finding(
                id="gpu-too-new",
                severity="warning",
                summary=(
                    f"TensorFlow {build.version} has only PTX for {card}: first calls compile "
                    "slowly, and some ops may fail."
                ),
                evidence=(code,),
                fix=Fix(
                    summary=(
                        f"Use a build for capability {gpu.capability}: a newer release, NVIDIA's "
                        "TensorFlow container, or one from source."
                    )
                ),
                topics=(Topic.CODE,),
                gpu=gpu.index,
                trial="kernel",
            )
            continue
        below_cuda = toolkit is not None and numbers(gpu.capability) < numbers(toolkit.lowest)
        yield Finding(
            id="gpu-too-old",
            summary=f"TensorFlow {build.version} has no code that runs on {card}.",
            evidence=(code,),
            fix=_older_release(machine, gpu),
            topics=(Topic.FIT if below_cuda else Topic.CODE,),
            gpu=gpu.index,
            trial="kernel",
        )


def cudnn_supports_the_card(machine: Machine) -> Iterator[Finding]:
    cudnn, build = machine.library("cudnn"), machine.build
    if not (cudnn and cudnn.version and cudnn.required and build):
        return
    for gpu in machine.gpus:
        limit = compatibility.cudnn_limit(gpu.capability)
        if not limit or numbers(cudnn.version) < numbers(limit):
            continue
        if build.machine_code and not _runs(build, gpu):
            continue  # the fix for that replaces cuDNN too
        commands = Commands(machine)
        floor = wheels.lowest_allowed(
            wheels.cuda_bound(machine, wheels.wheel_of("cudnn", build.cuda))
        )
        lines = commands.install(
            *wheels.cudnn_pin(build.cuda, floor or build.cudnn or "9", [gpu.capability])
        )
        if wheels.from_conda(machine):
            lines = commands.conda_install(f"cudnn<{limit}")
        elif (
            not machine.environment.owners(cudnn.file.path)
            and cudnn.file.found_by == "LD_LIBRARY_PATH"
        ):
            lines.append(
                commands.add_to_path([f"{wheels.site_packages(machine)}/nvidia/cudnn/lib"])
            )
        yield Finding(
            id="cudnn-dropped-gpu",
            summary=(
                f"cuDNN {cudnn.version} no longer supports {_label(gpu)}, capability "
                f"{gpu.capability}: convolutions will fail."
            ),
            evidence=(f"loaded {cudnn.file.path}",),
            fix=Fix(summary=f"Install a cuDNN below {limit}.", commands=tuple(lines)),
            topics=(Topic.CUDNN_SUPPORT,),
            gpu=gpu.index,
            trial="cudnn",
        )


def _refused_memory(gpu: Gpu) -> str:
    errors = (gpu.context_error, gpu.copy_error, gpu.kernel_error)
    return next((error for error in errors if error and _OUT_OF_MEMORY in f"{error} "), "")


def memory_is_free(machine: Machine) -> Iterator[Finding]:
    for gpu in machine.gpus:
        card = machine.card(gpu)
        free = gpu.free_mib
        if free is None and card and not card.mig:
            free = card.free_mib
        # A Jetson shares its memory with the page cache, which gives it back when asked.
        share = (
            1.0
            if free is None or not gpu.memory_mib or machine.host.tegra
            else free / gpu.memory_mib
        )
        refused = _refused_memory(gpu)
        if share >= 0.5 and not refused:
            continue
        users = card.users if card else ()
        evidence = [
            f"process {user.pid} ({user.name or 'name unknown'}) holds "
            f"{user.memory_mib or 'an unknown number of'} MiB"
            for user in users
        ]
        amount = f"{free} of {gpu.memory_mib} MiB are free" if free is not None else "none is free"
        yield Finding(
            id="gpu-memory-held",
            severity="error" if refused or share < 0.1 else "warning",
            summary=f"Another process holds the memory of {_label(gpu)}: {amount}.",
            evidence=tuple(filter(None, [refused, *evidence])),
            fix=Fix(
                summary=(
                    "Stop that process. TensorFlow takes nearly all of a card unless it is "
                    "started with TF_FORCE_GPU_ALLOW_GROWTH=true."
                ),
                commands=(
                    Commands(machine).line("ps", "-fp", ",".join(str(user.pid) for user in users)),
                )
                if users and machine.host.system == "Linux"
                else (),
            ),
            topics=(Topic.FIT,),
            blocks=(Topic.COPY, Topic.KERNEL) if refused else (),
            gpu=gpu.index,
            trial="cudnn" if not refused and share < 0.1 else "",
        )


def card_computes(machine: Machine) -> Iterator[Finding]:
    for gpu in machine.gpus:
        copy_error = gpu.context_error or gpu.copy_error
        if _refused_memory(gpu) or not (copy_error or gpu.kernel_error):
            continue
        task = "copy a pattern there and back" if copy_error else "run a small kernel"
        yield Finding(
            id="gpu-copy-failed" if copy_error else "gpu-kernel-failed",
            summary=f"{_label(gpu)} cannot {task}.",
            evidence=(copy_error or gpu.kernel_error or "",),
            fix=Fix(
                summary=(
                    "This is below TensorFlow: look for Xid errors in `dmesg`, reboot, and "
                    "reinstall the driver. If it stays, suspect the card."
                )
            ),
            topics=(Topic.COPY if copy_error else Topic.KERNEL,),
            blocks=(Topic.KERNEL,) if copy_error else (),
            gpu=gpu.index,
        )
