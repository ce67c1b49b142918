"""Launching the test kernel through the CUDA driver itself, with no framework's help."""

import ctypes
from contextlib import suppress
from typing import List, Tuple

from .checks import Failed

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


class CudaError(Failed):
    def __init__(self, function: str, code: int, words: str) -> None:
        super().__init__(f"the kernel did not run: {function} returned CUDA error {code}" + (words and f" ({words})"))
        self.code = code


def call(function: str, *arguments: object) -> None:
    library, words = ctypes.CDLL("libcuda.so.1"), ctypes.c_char_p()
    code = getattr(library, function)(*arguments)
    if code:
        with suppress(AttributeError):
            library.cuGetErrorString(code, ctypes.byref(words))
        raise CudaError(function, code, (words.value or b"").decode(errors="replace"))


def newest_cuda() -> str:
    """Return the newest CUDA that this machine's driver supports in full, or nothing if there is no driver."""
    version = ctypes.c_int()
    with suppress(OSError, AttributeError, Failed):
        call("cuDriverGetVersion", ctypes.byref(version))
    return f"{version.value // 1000}.{version.value % 1000 // 10}" if version.value else ""


def launch(image: bytes, x: int, y: int, count: int) -> None:
    """Run the kernel between two addresses on the GPU whose context is current."""
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    call("cuModuleLoadData", ctypes.byref(module), image)
    call("cuModuleGetFunction", ctypes.byref(function), module, b"gpuenv_kernel")
    values = [ctypes.c_void_p(x), ctypes.c_void_p(y), ctypes.c_int(count)]
    pointers = (ctypes.c_void_p * 3)(*map(ctypes.addressof, values))
    call("cuLaunchKernel", function, (count + 255) // 256, 1, 1, 256, 1, 1, 0, None, pointers, None)
    call("cuCtxSynchronize")


def device(index: int) -> ctypes.c_int:
    handle = ctypes.c_int()
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(handle), index)
    return handle


def attribute(handle: ctypes.c_int, which: int) -> int:
    value = ctypes.c_int()
    call("cuDeviceGetAttribute", ctypes.byref(value), which, handle)
    return value.value


def capability(handle: ctypes.c_int) -> Tuple[int, int]:
    return attribute(handle, _CAPABILITY_MAJOR), attribute(handle, _CAPABILITY_MINOR)


def select(index: int) -> Tuple[int, int]:
    """Make a GPU current, and return its capability."""
    handle, context = device(index), ctypes.c_void_p()
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), handle)
    call("cuCtxSetCurrent", context)
    return capability(handle)


def run(image: bytes, numbers: List[float]) -> List[float]:
    """Return the kernel's output for these numbers, on the current GPU. What it leaves unwritten is NaN."""
    count = len(numbers)
    host = (ctypes.c_float * (2 * count))(*numbers, *[float("nan")] * count)
    memory, size = ctypes.c_void_p(), ctypes.c_size_t(ctypes.sizeof(host))
    call("cuMemAlloc_v2", ctypes.byref(memory), size)
    call("cuMemcpyHtoD_v2", memory, host, size)
    address = memory.value or 0
    launch(image, address, address + 4 * count, count)
    call("cuMemcpyDtoH_v2", host, memory, size)
    return list(host)[count:]
