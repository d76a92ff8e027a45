"""The options of `pytest suites/gpu` and `tfverify run`."""

from collections.abc import Callable

from tfverify.run import arguments
from tfverify.run.arguments import path_option
from tfverify.run.settings import LEVELS


def add_options(add: Callable[..., object]) -> None:
    arguments.add_device(add)
    add(
        "--level",
        choices=LEVELS,
        default="standard",
        help="install: no workloads; standard (default): plus MNIST and Inception; full: all",
    )
    add(
        "--gpu",
        metavar="LIST",
        type=arguments.gpu_names,
        help="check only these of the visible GPUs, by index or UUID, as in 0,2",
    )
    arguments.add_python(add)
    arguments.add_expect(add)
    add(
        "--report",
        metavar="FILE",
        type=path_option,
        help="where the JSON report goes (default: a new file under reports/)",
    )
    arguments.add_redact(add)
    add(
        "--record-baseline",
        action="store_true",
        help="keep this run, if it passes, as a baseline for this hardware",
    )
    add(
        "--baseline",
        metavar="FILE|DIR",
        type=path_option,
        help="gate on it: only a run shown to be within the tolerance passes",
    )
    arguments.add_tolerance(add)
    arguments.add_time_limits(add)
    arguments.add_workload(add)
    add(
        "--soak",
        metavar="DURATION",
        type=arguments.duration,
        help=(
            "keep each device under load for this long, as in 10m; fails on a changed value or a "
            "sag"
        ),
    )
    add(
        "--libtensorflow",
        metavar="PATH",
        type=path_option,
        help="check the C API of this library (--level full checks the wheel's)",
    )
    arguments.add_cache(add)
