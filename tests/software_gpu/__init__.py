"""A GPU in software, on which an unmodified TensorFlow runs its own GPU kernels.

machine.py    a machine as data; machines.py has healthy ones, and faults.py the silent faults
build.py      compiles the libraries that take the place of NVIDIA's
native/       libcuda, libcudart and libnvidia-ml, in C
ptx/          turns a kernel's PTX into C at its first launch
libraries/    cuBLAS, cuDNN, cuFFT, cuSOLVER, cuSPARSE and NCCL, in NumPy
bridge.py     where calls from C arrive
__main__.py   runs a command on it

Every call has finished when it returns, so races are not modelled, and speeds and delays are only
played as described. An entry point or instruction that is lacking ends the process with its name.
A call that breaks one of NVIDIA's rules is refused and logged; docs/development.md lists the rules.
"""
