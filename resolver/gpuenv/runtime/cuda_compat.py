"""Deciding on each machine whether an environment's cuda-compat stands in for the driver's libcuda.

This file is copied into site-packages. Activation runs it, and the environment's Python imports it at each start. It
must stay quick, and so imports what it needs late.
"""

import os
import sys

FOLDER = "cuda-compat"
"""Where the package has its libraries, below the prefix."""
_PROC = "/proc"
_LIBRARIES = ("libcuda.so.1", "libnvidia-ptxjitcompiler.so.1", "libnvidia-nvvm.so.4")
"""libcuda opens the others by name to compile PTX, and would get the machine's, which are too old for it."""


def _read(path: str) -> str:
    try:
        with open(f"{_PROC}/{path}", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _driver_from_kernel() -> str:
    words = _read("driver/nvidia/version").partition("\n")[0].split()
    return next((word for word in words if "." in word and word.replace(".", "").isdigit()), "")


def _cards_from_kernel() -> "list[str]":
    """Return the names of the GPUs, or none if the kernel module does not know them all."""
    folder = "driver/nvidia/gpus"
    addresses = os.listdir(f"{_PROC}/{folder}") if os.path.isdir(f"{_PROC}/{folder}") else []
    texts = (_read(f"{folder}/{address}/information") for address in addresses)
    names = [text.partition("Model:")[2].partition("\n")[0].strip() for text in texts]
    return names if {"", "Unknown"}.isdisjoint(names) else []


def _ask_nvml() -> "tuple[str, list[str]]":
    """Return the driver and the names of the GPUs. NVML may take seconds to wake them, so it is asked last."""
    import ctypes

    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if nvml.nvmlInitWithFlags(0):
            return "", []
    except (OSError, AttributeError):
        return "", []
    text, count, gpu, names = ctypes.create_string_buffer(96), ctypes.c_uint(), ctypes.c_void_p(), []
    nvml.nvmlSystemGetDriverVersion(text, len(text))
    driver = text.value.decode()
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    for index in range(count.value):
        failed = nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(gpu))
        if not failed and not nvml.nvmlDeviceGetName(gpu, text, len(text)):
            names.append(text.value.decode(errors="replace"))
    nvml.nvmlShutdown()
    return driver, names


def _numbers(version: str) -> "list[int]":
    return [int(part) for part in version.split(".")]


def is_wanted(needed: str, branches: str, cards: str) -> bool:
    """Return whether this machine's driver is older than `needed` and of one of the branches, with one of the cards."""
    if "microsoft" in _read("sys/kernel/osrelease").lower():
        return False
    driver, names = _driver_from_kernel(), None
    if not driver:
        driver, names = _ask_nvml()
    if driver.partition(".")[0] not in branches.split() or _numbers(driver) >= _numbers(needed):
        return False
    import re

    return any(re.search(cards, name, re.IGNORECASE) for name in names or _cards_from_kernel() or _ask_nvml()[1])


def load(folder: str, *rule: str) -> None:
    """Load the libraries where they are wanted, in a Python that was not activated.

    Whatever asks for one of their names later gets the one that is loaded. `rule` is the arguments of `is_wanted`.
    """
    if folder not in os.environ.get("LD_LIBRARY_PATH", "").split(":") and is_wanted(*rule):
        import ctypes

        for path in filter(os.path.exists, (f"{folder}/{name}" for name in _LIBRARIES)):
            ctypes.CDLL(path)


if __name__ == "__main__":
    sys.exit(0 if is_wanted(*sys.argv[1:]) else 1)
