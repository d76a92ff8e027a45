import pytest

from tfverify.worker.api import sessions
from tfverify.worker.process import Worker

pytestmark = [
    pytest.mark.layer("compute"),
    pytest.mark.parametrize("mode", ["eager", "function", "session"]),
]


def test_says_hello(worker: Worker, mode: str) -> None:
    """The first program of every install guide runs."""
    greeting = worker.run(sessions.hello, mode, ["Hello,", "TensorFlow!"])

    assert greeting == "Hello, TensorFlow!", f"the greeting is {greeting!r}"


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_adds_on_the_device(worker: Worker, mode: str, dtype: str) -> None:
    """10 + 32 is 42, and the device is what computed it."""
    result = worker.run(sessions.add, mode, 10, 32, dtype)

    assert result["sum"] == 42, f"10 + 32 gave {result['sum']}"
    wanted = "CPU:0" if worker.target.gpu is None else "GPU:0"
    assert result["ran_on"].endswith(wanted), f"the add ran on {result['ran_on']!r}, not {wanted}"
