"""The fixtures that verify stand-in frameworks on the stand-in driver's cards."""

import json
from functools import partial
from pathlib import Path

import pytest

from gpuenv.host.detect import detect
from gpuenv.verify import verifier
from tests.support.gpu.binaries import library
from tests.support.patient import put

SUPPORT = Path(__file__).parent
# TensorFlow leaves out a card of fewer than 8 multiprocessors. STANDIN_HIDE is a card that it loses for no reason.
DEVICE_LIB = """
import ctypes, os, types
def list_local_devices():
    driver, count, size, devices = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int(), []
    driver.cuInit(0), driver.cuDeviceGetCount(ctypes.byref(count))
    for index in range(count.value):
        driver.cuDeviceGetAttribute(ctypes.byref(size), 16, index)
        if driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), index):
            raise RuntimeError("failed initializing StreamExecutor for CUDA device ordinal 0")
        if size.value >= 8 and str(index) != os.environ.get("STANDIN_HIDE"):
            devices.append(types.SimpleNamespace(name=f"/device:GPU:{len(devices)}", device_type="GPU"))
    return devices
"""
JAX = (
    DEVICE_LIB.replace("size.value >= 8", "True")
    + "__version__ = '0.6.2'\ndevices = lambda kind: list_local_devices()\n"
)


def stand_in(name):
    return library(source=(SUPPORT / name).read_text())


@pytest.fixture
def plug_in(machine, monkeypatch):
    """Gives the machine cards as libcuda.c takes them. NVML lists the same, or else `whole_cards`."""

    def plug(*cards, whole_cards=None, driver="550.120", cuda="12040"):
        machine.nvml(driver, ",".join(":".join(card.split(":")[:2]) for card in whole_cards or cards))
        put(machine.root / "libcuda.so.1", stand_in("libcuda.c"))
        monkeypatch.setenv("STANDIN_CARDS", ",".join(cards))
        monkeypatch.setenv("STANDIN_CUDA", cuda)

    return plug


@pytest.fixture
def verify(gpuenv, patient, machine, monkeypatch):
    """Keyword arguments become STANDIN_ variables. Returns the exit code and each check's status and detail."""
    patient.put("torch/__init__.py", (SUPPORT / "torch_on_driver.py").read_text())
    patient.put("nvidia/cuda_nvrtc/lib/libnvrtc.so.12", stand_in("nvrtc.c"))
    monkeypatch.setattr(verifier, "detect", partial(detect, root=machine.root))

    def run(*arguments, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"STANDIN_{name.upper()}", value if isinstance(value, str) else json.dumps(value))
        result = gpuenv("verify", "-p", patient.prefix, "--json", *arguments)
        assert result.json["verified"] == (result.code == 0 and "--compile-only" not in arguments)
        return result.code, {check["name"]: f"{check['status']}: {check['detail']}" for check in result.json["checks"]}

    return run


@pytest.fixture(params=["tensorflow", "jax"])
def xla(request, verify, patient):
    """The name of the framework that takes torch's place."""
    (patient.site / "torch").rename(patient.site / "gone")
    getattr(patient, request.param)()
    if request.param == "jax":
        patient.put("jax/__init__.py", JAX)
    else:
        patient.put("tensorflow/python/client/device_lib.py", DEVICE_LIB)
    return request.param


@pytest.fixture
def only_ptx(patient, monkeypatch):
    """The frameworks hold PTX for cards after the V100, and their lock allows it."""
    settings = verifier.probe_settings
    monkeypatch.setattr(verifier, "probe_settings", lambda *facts: settings(*facts) | {"allow_ptx_jit": True})
    for name in ("torch/lib/libtorch_cuda.so", "tensorflow/libtensorflow_cc.so.2", "jax_plugins/*/xla_cuda_plugin.so"):
        for path in patient.site.glob(name):
            put(path, library("sm_60 sm_70 compute_70 compute_90"))
