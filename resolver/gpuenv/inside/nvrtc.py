"""The test kernel without nvcc: compiled by the environment's NVRTC and launched through the driver."""

import ctypes
import os
import sys
from pathlib import Path
from typing import Any, Optional

from .checks import Failed
from .extension import HERE, Launch


def find(torch: Any) -> Optional[str]:
    package = Path(torch.__file__).parent
    places = [package / "lib", *sorted(package.parent.glob("nvidia/*/lib")), Path(sys.prefix, "lib")]
    major = ".so." + torch.version.cuda.split(".")[0]
    libraries = (path for place in places for path in sorted(place.glob("libnvrtc*.so*")))
    return next(
        (str(p) for p in libraries if major in p.name and "builtins" not in p.name and ".alt" not in p.name),
        None,
    )


def compile_kernel(library: str, arch: str) -> bytes:
    """Machine code for an architecture such as `86`, or before CUDA 11.1, PTX."""
    # NVRTC opens its builtins by name, and does not always look beside itself.
    for builtins in sorted(Path(library).parent.glob("libnvrtc-builtins*.so*")):
        ctypes.CDLL(str(builtins))
    nvrtc = ctypes.CDLL(library)
    kind, prefix = ("CUBIN", "sm") if hasattr(nvrtc, "nvrtcGetCUBIN") else ("PTX", "compute")
    program = ctypes.c_void_p()

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.raw

    source = Path(HERE, "kernel.cu").read_bytes()
    options = (ctypes.c_char_p * 1)(f"--gpu-architecture={prefix}_{arch}".encode())
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernel.cu", 0, None, None)
    if nvrtc.nvrtcCompileProgram(program, 1, options):
        log = fetch("ProgramLog").decode(errors="replace").strip("\0\n")
        raise Failed(f"{os.path.basename(library)} cannot compile for sm_{arch}: {log}")
    return fetch(kind)


def launcher(image: bytes) -> Launch:
    def launch(x: Any, y: Any) -> None:
        driver = ctypes.CDLL("libcuda.so.1")

        def call(name: str, *arguments: object) -> None:
            code = getattr(driver, name)(*arguments)
            if code:
                raise Failed(f"the kernel did not run: {name} returned CUDA error {code}")

        # torch has made the GPU's context current by putting the tensors there.
        module, function = ctypes.c_void_p(), ctypes.c_void_p()
        call("cuModuleLoadData", ctypes.byref(module), image)
        call("cuModuleGetFunction", ctypes.byref(function), module, b"gpuenv_kernel")
        values = [ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr()), ctypes.c_int(x.numel())]
        pointers = (ctypes.c_void_p * 3)(*map(ctypes.addressof, values))
        call("cuLaunchKernel", function, (x.numel() + 255) // 256, 1, 1, 256, 1, 1, 0, None, pointers, None)
        call("cuCtxSynchronize")

    return launch
