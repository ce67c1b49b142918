"""The test extension, built the way real ones are: by setuptools and BuildExtension."""

import ctypes
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any, Callable

from ...launch import output_of
from ..checks import Failed

Launch = Callable[[Any, Any], None]
"""Runs the kernel from one float32 tensor on the current GPU into another."""

HERE = os.path.dirname(os.path.abspath(__file__))
_SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

extension = CUDAExtension("gpuenv_test", {sources!r}, extra_compile_args={{"cxx": ["-O0", "-g0"], "nvcc": []}})
setup(name="gpuenv_test", py_modules=[], ext_modules=[extension], cmdclass={{"build_ext": BuildExtension}})
"""
_ERROR = re.compile(r"\berror\b[: ]|\bfatal\b|cannot find|undefined reference|^[\w.]+Error\b|^ERROR:")


def has_operators(torch: Any) -> bool:
    """TORCH_LIBRARY came with torch 1.6."""
    return os.path.exists(os.path.join(os.path.dirname(torch.__file__), "include", "torch", "library.h"))


def first_error(log: str) -> str:
    """Return the first real error in a build's log, whose last lines only say that ninja stopped."""
    # CMake gives the place on one line and the message on the next.
    log = re.sub(r"CMake Error( at .*|):\s*\n\s*", r"CMake error\1: ", log)
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    return next(
        (line for line in lines if _ERROR.search(line) and len(line) < 500),
        lines[-1] if lines else "no output",
    )


def failure_cause(torch: Any, error: str) -> str:
    """Return the compiler's error, or for a missing CUDA header, where it is or how to get it."""
    missing = re.search(r"\b(cu\w+\.h): No such file", error)
    if not missing:
        return error
    wheels = Path(torch.__path__[0]).parent.glob("nvidia/*/include/" + missing.group(1))
    if any(wheels) or any(Path(sys.prefix).glob("targets/*/include/" + missing.group(1))):
        return (
            f"{missing.group(1)} is in the environment, but not on the compiler's path; "
            f"`gpuenv install --builds-only -p {shlex.quote(sys.prefix)}` puts it there"
        )
    return f"neither the environment nor its nvcc has {missing.group(1)}; `gpuenv solve` locks the package with it"


def build(torch: Any, folder: str, arch_list: str) -> str:
    """Compile in the folder, and return the library's path."""
    sources = ["kernel.cu", "operator.cpp"] if has_operators(torch) else ["kernel.cu"]
    for source in sources:
        shutil.copy(os.path.join(HERE, source), folder)
    with open(os.path.join(folder, "setup.py"), "w") as file:
        file.write(_SETUP.format(sources=sources))
    os.environ["TORCH_CUDA_ARCH_LIST"] = arch_list
    code, log = output_of([sys.executable, "setup.py", "build_ext", "--inplace"], cwd=folder)
    print(log)
    if code:
        raise Failed("the test extension does not compile: " + failure_cause(torch, first_error(log)))
    return os.path.join(folder, next(name for name in os.listdir(folder) if name.endswith(".so")))


def load(torch: Any, path: str) -> Launch:
    if has_operators(torch):
        torch.ops.load_library(path)
        if torch.ops.gpuenv.count(torch.zeros(3, 5)) != 15:
            raise Failed("the test extension loads, but misreads a tensor: it does not share torch's C++ ABI")
    launcher = ctypes.CDLL(path).gpuenv_launch
    launcher.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int]
    launcher.restype = ctypes.c_char_p

    def launch(x: Any, y: Any) -> None:
        error = launcher(x.data_ptr(), y.data_ptr(), x.numel())
        if error:
            raise Failed("the kernel did not run: " + error.decode())

    return launch
