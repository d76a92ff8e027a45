"""The facts that only TensorFlow itself can give."""

import os
from collections.abc import Iterator

from msgspec import convert
from msgspec.structs import replace

from tfverify.child.process import Child, ChildBug, ChildError, ChildHung, ChildRaised, Children
from tfverify.diagnosis.diagnose import diagnose
from tfverify.diagnosis.topics import COMPUTE_NEEDS, first_error
from tfverify.machine.facts import Failure, Library, ListedGpu, Machine, Runtime, Trial
from tfverify.machine.libraries import load_libraries
from tfverify.machine.probe_failures import failure_of
from tfverify.run.failures import describe_failure
from tfverify.worker.api import startup, trials
from tfverify.worker.process import Target, Worker

_KEPT_CHARACTERS = 8000


def _listing_would_die(machine: Machine) -> bool:
    failures = (library.failure for library in machine.libraries if library.required)
    nvml_died = machine.nvml and machine.nvml.code is None and not machine.nvml.unread
    return any(failure and failure.kind in ("crashed", "hung") for failure in failures) or bool(
        nvml_died and machine.build and machine.build.needs_nvml
    )


def read_runtime(child: Child, machine: Machine, wants_gpu: bool, deadline_s: float) -> Runtime:
    """`child` has been asked to import TensorFlow."""
    # Importing opens libcuda too, so a driver that hung once is not waited for at length again.
    hung = machine.driver and machine.driver.failure == Failure("hung")
    try:
        runtime = convert(child.receive(min(deadline_s, 3) if hung else deadline_s), Runtime)
    except ChildError as error:
        if hung and isinstance(error, ChildHung):
            return Runtime(version=machine.tensorflow_version)
        trace = error.trace if isinstance(error, ChildRaised) else ""
        return Runtime(
            import_error=str(error),
            import_trace=trace[-_KEPT_CHARACTERS:],
            # An error at our own import statement is still TensorFlow's.
            import_failure=Failure("raised") if trace else failure_of(error),
            log=error.log[-_KEPT_CHARACTERS:],
        )
    log = child.new_log()[-_KEPT_CHARACTERS:]
    if not (wants_gpu and machine.gpus and runtime.is_cuda) or _listing_would_die(machine):
        return replace(runtime, log=log)
    try:
        listing = child.call(deadline_s, startup.list_gpus)
    except ChildBug:
        raise
    except ChildError as error:
        log += error.log[-_KEPT_CHARACTERS:]
        return replace(runtime, listing_error=describe_failure(error), log=log)
    log += child.new_log()[-_KEPT_CHARACTERS:]
    gpus = convert(listing["gpus"], tuple[ListedGpu, ...])
    return replace(runtime, gpus=gpus, mapped=tuple(listing["mapped"]), log=log)


def as_mapped(library: Library, children: Children, machine: Machine, deadline_s: float) -> Library:
    """TensorFlow is the authority: it may have a route to a library that we do not know."""
    runtime = machine.runtime
    mapped = runtime.mapped_copies(library.file.soname) if runtime and runtime.gpus else []
    if library.file.path or not mapped:
        return library
    folder = os.path.dirname(mapped[0])
    file = replace(library.file, path=mapped[0], folder=folder, found_by="TensorFlow itself")
    return load_libraries(
        children, machine.environment.python, (replace(library, file=file),), deadline_s
    )[0]


def _trial(worker: Worker, gpu: int, op: str) -> Trial:
    try:
        worker.run(trials.attempt, op)
    except ChildBug:
        raise
    except ChildError as error:
        return Trial(gpu, op, describe_failure(error))
    return Trial(gpu, op)


def try_predictions(children: Children, machine: Machine, deadline_s: float) -> Iterator[Trial]:
    findings = diagnose(machine)
    certain = [finding for finding in findings if not finding.trial]
    for gpu in machine.gpus if machine.runtime and machine.runtime.gpus else ():
        ops = {finding.trial for finding in findings if finding.concerns(gpu.index)}
        if gpu.context_error is None or first_error(certain, COMPUTE_NEEDS, gpu.index):
            continue
        target = Target(gpu.index, len(machine.gpus))
        with Worker(children, machine.environment.python, target, deadline_s, exact=True) as worker:
            for op in filter(ops.__contains__, ("kernel", "cudnn", "xla")):
                yield (trial := _trial(worker, gpu.index, op))
                # Where no kernel runs, a failed convolution says nothing about cuDNN.
                if op == "kernel" and trial.error:
                    break
