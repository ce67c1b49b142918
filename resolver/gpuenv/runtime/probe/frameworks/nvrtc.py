"""The test kernel without nvcc, compiled by the environment's NVRTC."""

import ctypes
import os
import re
import sys
from pathlib import Path

from ..checks import Failed
from .extension import HERE


def find(site: Path, cuda: str) -> str:
    places = [site / "torch" / "lib", *sorted(site.glob("nvidia/*/lib")), Path(sys.prefix, "lib")]
    major = ".so." + cuda.split(".")[0]
    libraries = (path for place in places for path in sorted(place.glob("libnvrtc*.so*")))
    return next((str(p) for p in libraries if major in p.name and not re.search(r"builtins|\.alt", p.name)), "")


def compile_kernel(library: str, arch: str) -> bytes:
    """Return machine code for a name such as `sm_86`, and PTX for `compute_86` or before CUDA 11.1."""
    # NVRTC opens its builtins by name, and does not always look beside itself.
    for builtins in sorted(Path(library).parent.glob("libnvrtc-builtins*.so*")):
        ctypes.CDLL(str(builtins))
    nvrtc = ctypes.CDLL(library)
    kind = "CUBIN" if arch.startswith("sm_") and hasattr(nvrtc, "nvrtcGetCUBIN") else "PTX"
    option = arch if kind == "CUBIN" else arch.replace("sm_", "compute_")
    program = ctypes.c_void_p()

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.raw

    source = Path(HERE, "kernel.cu").read_bytes()
    options = (ctypes.c_char_p * 1)(f"--gpu-architecture={option}".encode())
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernel.cu", 0, None, None)
    if nvrtc.nvrtcCompileProgram(program, 1, options):
        log = fetch("ProgramLog").decode(errors="replace").strip("\0\n")
        raise Failed(f"{os.path.basename(library)} cannot compile for {arch}: {log}")
    return fetch(kind)
