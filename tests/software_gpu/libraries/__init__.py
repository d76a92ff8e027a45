"""NVIDIA's libraries in NumPy. Importing a module registers its entry points."""

from tests.software_gpu.libraries import (  # noqa: F401
    cublas,
    cublas_lt,
    cudnn_convolutions,
    cudnn_graph,
    cudnn_layers,
    cudnn_rnn,
    nccl,
    solvers,
)
from tests.software_gpu.libraries.calls import ENTRY_POINTS

__all__ = ["ENTRY_POINTS"]
