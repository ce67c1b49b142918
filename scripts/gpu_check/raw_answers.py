"""Print as JSON what NVML, nvidia-smi or the CUDA driver answers, call by call, for the tests' stand-ins to follow.

Errors are answers too: which calls a driver refuses is what a stand-in most easily gets wrong.
"""

import ctypes
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import pynvml

_NVML_SYSTEM = ("SystemGetDriverVersion", "SystemGetNVMLVersion", "SystemGetCudaDriverVersion", "DeviceGetCount")
_NVML_DEVICE = (
    "Name",
    "UUID",
    "CudaComputeCapability",
    "MemoryInfo",
    "PciInfo",
    "ComputeMode",
    "MigMode",
    "DisplayActive",
    "VirtualizationMode",
    "Architecture",
    "NumGpuCores",
)
_TABLE = "--format=csv,noheader,nounits"
_SMI_ARGUMENTS: tuple[list[str], ...] = (
    [],
    ["--version"],
    ["-L"],
    ["--query-gpu=driver_version,name,memory.total,uuid,compute_cap", _TABLE],
    ["--query-gpu=index,pci.bus_id,compute_mode,memory.free,mig.mode.current,display_active", _TABLE],
    # How it refuses a field, as drivers before 510 do compute_cap.
    ["--query-gpu=name,no_such_field", _TABLE],
)
_CUDA_ATTRIBUTES = {"multiprocessors": 16, "compute_mode": 20, "major": 75, "minor": 76}
_EMPTY_KERNEL = ".version {}\n.target sm_{}\n.address_size 64\n.visible .entry gpuenv_kernel() {{ ret; }}\n"


def _nvml_call(name: str, *arguments: object) -> Any:
    try:
        answer = getattr(pynvml, f"nvml{name}")(*arguments)
    except pynvml.NVMLError as error:
        return {"error": error.value}
    if isinstance(answer, ctypes.Structure):
        return {field[0]: getattr(answer, field[0]) for field in answer._fields_}
    return answer


def nvml() -> dict[str, Any]:
    answers = {name: _nvml_call(name) for name in ("Init", *_NVML_SYSTEM)}
    count = answers["DeviceGetCount"]
    handles = [_nvml_call("DeviceGetHandleByIndex", index) for index in range(count if isinstance(count, int) else 0)]
    answers["devices"] = [
        handle if isinstance(handle, dict) else {name: _nvml_call(f"DeviceGet{name}", handle) for name in _NVML_DEVICE}
        for handle in handles
    ]
    files = [Path("/proc/sys/kernel/osrelease"), Path("/proc/driver/nvidia/version")]
    files += sorted(Path("/proc/driver/nvidia").glob("gpus/*/information"))
    return answers | {"files": {str(path): path.read_text() for path in files if path.exists()}}


def nvidia_smi() -> dict[str, Any]:
    program = shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path="/usr/lib/wsl/lib")
    if not program:
        return {"error": "There is no nvidia-smi."}
    runs = []
    for arguments in _SMI_ARGUMENTS:
        result = subprocess.run([program, *arguments], capture_output=True, errors="replace")
        runs.append({"arguments": arguments, "code": result.returncode, "out": result.stdout, "err": result.stderr})
    return {"runs": runs}


def _cuda_device(driver: ctypes.CDLL, index: int) -> dict[str, Any]:
    """Each call's return code, followed by its results."""
    device, value, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    context, module, free, total = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
    answers: dict[str, Any] = {"cuDeviceGet": [driver.cuDeviceGet(ctypes.byref(device), index), device.value]}
    answers["cuDeviceGetName"] = [driver.cuDeviceGetName(name, len(name), device), name.value]
    for label, attribute in _CUDA_ATTRIBUTES.items():
        answers[label] = [driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, device), value.value]
    answers["cuDevicePrimaryCtxRetain"] = [driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)]
    driver.cuCtxSetCurrent(context)
    answers["cuMemGetInfo"] = [driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)), free.value, total.value]
    # PTX that any card takes, PTX for a newer card than most, and PTX of a CUDA that is yet to come.
    for version, arch in (("6.0", 50), ("8.7", 120), ("99.0", 50)):
        image = _EMPTY_KERNEL.format(version, arch).encode()
        answers[f"cuModuleLoadData, PTX {version} for sm_{arch}"] = [
            driver.cuModuleLoadData(ctypes.byref(module), image)
        ]
    driver.cuDevicePrimaryCtxRelease(device)
    return answers


def cuda() -> dict[str, Any]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return {"error": str(error)}
    version, count = ctypes.c_int(), ctypes.c_int()
    return {
        "cuInit": [driver.cuInit(0)],
        "cuDriverGetVersion": [driver.cuDriverGetVersion(ctypes.byref(version)), version.value],
        "cuDeviceGetCount": [driver.cuDeviceGetCount(ctypes.byref(count)), count.value],
        "devices": [_cuda_device(driver, index) for index in range(count.value)],
    }


def main() -> None:
    answers = {"nvml": nvml, "nvidia-smi": nvidia_smi, "cuda": cuda}[sys.argv[1]]()
    print(json.dumps(answers, indent=2, default=lambda raw: raw.decode(errors="replace")))


if __name__ == "__main__":
    main()
