"""One op through each library that TensorFlow computes with."""

import numpy as np
import pytest

from tfverify.diagnosis.topics import Topic
from tfverify.fixtures import reference
from tfverify.fixtures.checks import Rng
from tfverify.fixtures.reference import assert_close, normal
from tfverify.worker.api import ops
from tfverify.worker.process import Worker

pytestmark = pytest.mark.layer("compute")


def test_cublas_multiplies(worker: Worker, rng: Rng) -> None:
    """A matrix product is NumPy's."""
    a, b = normal(rng, 128, 256), normal(rng, 256, 64)

    assert_close(worker.run(ops.matmul, a, b), a.astype(np.float64) @ b)


@pytest.mark.needs(Topic.CUDNN_SUPPORT)
def test_cudnn_convolves(worker: Worker, rng: Rng) -> None:
    """A 2-D convolution is NumPy's."""
    images, filters = normal(rng, 4, 20, 20, 16), normal(rng, 3, 3, 16, 32)

    assert_close(worker.run(ops.conv2d, images, filters), reference.conv2d(images, filters))


def test_cufft_transforms(worker: Worker, rng: Rng) -> None:
    """A Fourier transform is NumPy's."""
    signal = (normal(rng, 8, 512) + 1j * normal(rng, 8, 512)).astype(np.complex64)

    assert_close(worker.run(ops.fft, signal), np.fft.fft(signal.astype(np.complex128)))


def test_cusolver_factorises(worker: Worker, rng: Rng) -> None:
    """A Cholesky factor is NumPy's."""
    # Well conditioned, so that rounding in the input is not magnified.
    a = normal(rng, 96, 96)
    matrix = a @ a.T + 96 * np.eye(96, dtype=np.float32)

    assert_close(worker.run(ops.cholesky, matrix), np.linalg.cholesky(matrix.astype(np.float64)))


def test_cusparse_solves(worker: Worker, rng: Rng) -> None:
    """The solution of a tridiagonal system is NumPy's."""
    above, below, right = np.tanh(normal(rng, 64)), np.tanh(normal(rng, 64)), normal(rng, 64, 4)
    main = np.full(64, 4, np.float32)
    above[-1] = below[0] = 0  # these lie outside the matrix

    solution = worker.run(ops.tridiagonal_solve, np.stack([above, main, below]), right)

    matrix = np.diag(main) + np.diag(above[:-1], 1) + np.diag(below[1:], -1)
    assert_close(solution, np.linalg.solve(matrix.astype(np.float64), right))


@pytest.mark.needs(Topic.XLA)
def test_xla_compiles(worker: Worker, rng: Rng) -> None:
    """XLA compiles a function that needs libdevice, and it gives NumPy's values."""
    x = normal(rng, 32, 64)

    exact = x.astype(np.float64)
    assert_close(worker.run(ops.xla_fusion, x), (np.sin(exact) * np.exp(exact)).sum(axis=1))
