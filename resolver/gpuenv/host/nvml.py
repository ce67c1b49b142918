"""Ask NVML about the driver and print its answer as JSON.

This runs as a process of its own, because a broken driver can hang or crash its caller.
"""

import json
from collections.abc import Callable
from typing import Any

import pynvml

_STATUS = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "no-driver",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "no-driver",
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: "no-driver",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "driver-library-mismatch",
}


def _optional(call: Callable[..., Any], *arguments: object) -> Any:
    """Return None where a call fails: old drivers lack some calls, and WSL and MIG refuse others."""
    try:
        return call(*arguments)
    except pynvml.NVMLError:
        return None


def _describe(index: int) -> dict[str, Any] | None:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    except pynvml.NVMLError_NoPermission:
        # A scheduler's cgroup keeps other jobs' cards out of reach, and CUDA does not count them either.
        return None
    memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
    capability = _optional(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    return {
        "name": pynvml.nvmlDeviceGetName(handle),
        "capability": "{}.{}".format(*capability) if capability else "",
        "memory": memory.total >> 20 if memory else None,
        "uuid": _optional(pynvml.nvmlDeviceGetUUID, handle),
    }


def query() -> dict[str, Any]:
    try:
        pynvml.nvmlInit()
        gpus: list[dict[str, Any]] = []
        faults = []
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                gpus += filter(None, [_describe(index)])
            except pynvml.NVMLError as error:
                faults.append(error)
        if faults and not gpus:
            raise faults[0]
        return {"status": "ok", "driver": pynvml.nvmlSystemGetDriverVersion(), "gpus": gpus, "lost": len(faults)}
    except pynvml.NVMLError as error:
        words = getattr(pynvml.NVMLError, "_errcode_to_string", {}).get(error.value, f"error {error.value}")
        return {"status": _STATUS.get(error.value, "driver-error"), "message": words}


def main() -> None:
    print(json.dumps(query()))
