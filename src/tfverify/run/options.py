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
        help="install: no workloads; standard (default): plus MNIST and Inception; full: everything",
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
