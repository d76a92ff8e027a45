"""Verify and benchmark TensorFlow on NVIDIA GPUs.

The commands, options, exit codes, ids and file formats in the docs are the public interface.
Every module in this package is private.
"""

__version__ = "0.3.0"
