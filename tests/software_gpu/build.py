"""Compiles the libraries that take the place of NVIDIA's. Needs gcc 12 and x86-64."""

import fcntl
import hashlib
import json
import shutil
import subprocess
from pathlib import Path

from tests.software_gpu import headers
from tests.software_gpu.headers import NVIDIA

HERE = Path(__file__).parent
NATIVE = HERE / "native"

# Each library that is written in NumPy: its header, names and version macros.
_IN_PYTHON = {
    "cublas": ("cublas_v2.h", "cublas", "CUBLAS_VER_MAJOR, CUBLAS_VER_MINOR"),
    "cublasLt": ("cublasLt.h", "cublasLt", "CUBLAS_VER_MAJOR, CUBLAS_VER_MINOR"),
    "cudnn": ("cudnn.h", "cudnn", "CUDNN_MAJOR, CUDNN_MINOR, CUDNN_PATCHLEVEL"),
    "cufft": ("cufft.h", "cufft", "CUFFT_VER_MAJOR, CUFFT_VER_MINOR"),
    "cusolver": ("cusolverDn.h", "cusolver", "CUSOLVER_VER_MAJOR, CUSOLVER_VER_MINOR"),
    "cusparse": ("cusparse.h", "cusparse", "CUSPARSE_VER_MAJOR, CUSPARSE_VER_MINOR"),
    "nccl": ("nccl.h", "nccl", "NCCL_MAJOR, NCCL_MINOR"),
}
# TensorFlow asks for versions on one thread while another holds the GIL, so these are in C.
_VERSION_CALLS = {
    "cublas": "cublasStatus_t cublasGetVersion_v2(cublasHandle_t h, int *v) "
    "{ return *v = CUBLAS_VERSION, 0; }",
    "cudnn": "size_t cudnnGetVersion(void) { return CUDNN_VERSION; }",
    "nccl": "ncclResult_t ncclGetVersion(int *v) { return *v = NCCL_VERSION_CODE, 0; }",
}
_PTXAS = """#!/bin/bash
# The real ptxas, and a note of which PTX each cubin came from.
"{real}" "$@" || exit
while [ $# -gt 0 ]; do case $1 in -o) cubin=$2; shift;; /*) ptx=$1;; esac; shift; done
if [ -f "$cubin" ] && [ -f "$ptx" ]; then
    note="{kernels}/$(sha1sum < "$cubin" | cut -c1-40).ptx"
    cp "$ptx" "$note.$$" && mv "$note.$$" "$note"
fi
"""


def _link(target, sources, declared, *libraries):
    """Whatever is declared and not defined becomes a function that ends the process."""
    target.parent.mkdir(exist_ok=True)
    flags = ["-O2", "-fPIC", "-shared", "-Wno-deprecated-declarations", f"-I{NATIVE}"]
    flags += [*headers.INCLUDES, f"-Wl,-soname,{target.name}", "-Wl,-Bsymbolic"]
    lacking = target.parent.with_name(f"{target.name}-lacking.c")
    body = '__attribute__((weak)) void {0}(void) {{ not_implemented("{0}"); }}\n'
    lacking.write_text('#include "machine.h"\n' + "".join(map(body.format, declared)))
    subprocess.run(["gcc", *flags, *sources, lacking, *libraries, "-o", target], check=True)


def _link_native(target, sources, header, prefix, *libraries):
    declared = headers.prototypes(headers.preprocessed(header), prefix)
    _link(target, [NATIVE / f"{name}.c" for name in sources.split()], declared, *libraries)


def _forwarder(name, result, declarations):
    addresses = ", ".join(f"(void *)&{headers.type_and_name(each)[1]}" for each in declarations)
    may_fail = "" if "*" in result or "void" in result else "MAY_FAIL;"
    call = f'call_python("{name}", (void *[]){{{addresses}}})'
    return f"{result} {name}({', '.join(declarations)}) {{ {may_fail} return ({result}){call}; }}"


def _build_libraries(folder, libcuda):
    from tests.software_gpu.libraries import ENTRY_POINTS

    interface = {"functions": {}, "enumerations": {}}
    for library, (header, prefix, version) in _IN_PYTHON.items():
        text = headers.preprocessed(header)
        declared = headers.prototypes(text, prefix)
        ours = {name: declared[name] for name in declared if name in ENTRY_POINTS}
        interface["enumerations"] |= headers.enumerations(text)
        for name, (_, declarations) in ours.items():
            interface["functions"][name] = list(map(headers.type_and_name, declarations))
        lines = [
            f'#include <{header}>\n#include "driver.h"',
            f'int property(int part, int *value) asm("{library}GetProperty");',
            f"static int version[3] = {{{version}}};",
            "int property(int part, int *value) { return *value = version[part], 0; }",
            _VERSION_CALLS.get(library, ""),
            *(_forwarder(name, *prototype) for name, prototype in ours.items()),
        ]
        source = folder / f"{library}.c"
        source.write_text("\n".join(lines))
        real = min(NVIDIA.glob(f"*/lib/lib{library}.so.*"))
        _link(folder / "libraries" / real.name, [source], declared, libcuda)
    (folder / "interface.json").write_text(json.dumps(interface))

    cudart = folder / "libraries/libcudart.so.12"
    _link_native(cudart, "runtime", "cuda_runtime_api.h", "cuda", libcuda)
    # tfverify expects cuDNN's parts beside it.
    for part in NVIDIA.glob("cudnn/lib/libcudnn_*.so.?"):
        (folder / "libraries" / part.name).symlink_to(part)


def _build(folder):
    (folder / "kernels").mkdir(parents=True)
    (folder / "toolkit/bin").mkdir(parents=True)
    (folder / "toolkit/nvvm").symlink_to(NVIDIA / "cuda_nvcc/nvvm")
    ptxas = folder / "toolkit/bin/ptxas"
    ptxas.write_text(_PTXAS.format(real=NVIDIA / "cuda_nvcc/bin/ptxas", kernels=folder / "kernels"))
    ptxas.chmod(0o755)
    libcuda = folder / "driver/libcuda.so.1"
    parts = "machine bridge devices clock memory modules launch graphs"
    _link_native(libcuda, parts, "cuda.h", "cu[A-Z]")
    _link_native(folder / "nvml/libnvidia-ml.so.1", "machine nvml", "nvml.h", "nvml")
    if (NVIDIA / "cudnn").exists():
        _build_libraries(folder, libcuda)


def built_in(cache):
    """The folder with the libraries for this environment. Compiled kernels gather there too."""
    sources = [*NATIVE.iterdir(), *HERE.glob("*/*.py"), HERE / "build.py", HERE / "headers.py"]
    wheels = sorted(NVIDIA.parent.glob("nvidia*.dist-info"))
    digest = hashlib.sha1(b"".join([*map(Path.read_bytes, sorted(sources)), *map(bytes, wheels)]))
    folder = cache / digest.hexdigest()[:12]
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            shutil.rmtree(folder, ignore_errors=True)
            _build(folder)
            (folder / "done").touch()
    return folder
