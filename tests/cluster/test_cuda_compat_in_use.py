"""One environment with cuda-compat, on machines with different drivers. The driver and its libcuda are stand-ins."""

import os
from pathlib import Path

import pytest

from tests.cluster.conftest import driver_library
from tests.support.exports import run
from tests.support.faults import PREFIX
from tests.support.installing import in_environment, python
from tests.support.servers.world import PYTHON

pytestmark = pytest.mark.skipif(Path("/proc/driver/nvidia").exists(), reason="the real driver would be asked first")

A100, GEFORCE = "NVIDIA A100-SXM4-40GB:8.0", "NVIDIA GeForce RTX 3080:8.6"
LOADED = """import ctypes, os
for name in ("libcuda.so.1", "libnvidia-ptxjitcompiler.so.1"): ctypes.CDLL(name)
files = {line.split()[-1] for line in open("/proc/self/maps") if "/libcuda." in line or "ptxjit" in line}
print(*{os.path.basename(os.path.dirname(path)) for path in files})"""


@pytest.fixture
def installed(gpuenv, solved, compat, machine):
    """It is installed on a machine without a GPU, as on a login node."""
    flags = ("--gpu", "A100", "--driver", "535.183", "--strict-driver", "--forward-compat")
    solved("torch==2.10.0", "--source", "pip", "--python", PYTHON, *flags)
    assert gpuenv("install").code == 0
    assert "cuda-compat" not in in_environment("printenv", "LD_LIBRARY_PATH").stdout
    for soname in ("libcuda.so.1", "libnvidia-ptxjitcompiler.so.1"):
        (machine.root / soname).write_bytes(driver_library(soname))


def test_each_start_takes_the_libcuda_that_suits_its_machine(gpuenv, installed, compat, machine):
    conda_script = f". {PREFIX}/etc/conda/activate.d/~~gpuenv.sh"
    for driver, gpu, folder in [
        ("535.183.01", A100, "cuda-compat"),
        ("580.82.07", A100, "machine"),
        ("525.60.13", A100, "machine"),
        ("535.183.01", GEFORCE, "machine"),
    ]:
        machine.nvml(driver, gpu)
        assert python(LOADED) == folder
        # Without `site`, only the variable can lead the loader there.
        for shell, script in (("bash", f". {PREFIX}/activate.sh"), ("sh", conda_script)):
            result = run(shell, "-euc", f'{script}; {PREFIX}/bin/python -S -c "$0"', LOADED)
            assert (result.stdout.strip(), result.stderr) == (folder, "")
        assert gpuenv("install").code == (driver == "525.60.13" or gpu == GEFORCE)

    machine.nvml("535.183.01", A100)
    assert in_environment("python", "-S", "-c", LOADED).stdout == "cuda-compat\n"
    compat.wheel("plain", "1.0")
    added = gpuenv("add", "plain")
    assert (added.code, python(LOADED)) == (0, "cuda-compat"), added.err
    # A job inherits the variables of the node that submits it, and activates again.
    moved = f". {PREFIX}/activate.sh; export STANDIN_DRIVER=580.82.07; . {PREFIX}/activate.sh; printenv LD_LIBRARY_PATH"
    assert "cuda-compat" not in run("bash", "-c", moved).stdout

    assert gpuenv("solve", "--driver", "580.82.07").code == 0
    machine.nvml("580.82.07", A100)
    assert gpuenv("install").code == 0
    assert not [*PREFIX.glob("lib/*/site-packages/*cuda?compat*"), *PREFIX.glob("cuda-compat/*")]


def test_verify_and_doctor_tell_which_libcuda_is_in_use_and_what_is_wrong(gpuenv, installed, machine, monkeypatch):
    def verified():
        check = gpuenv("verify", "--json").json["checks"][0]
        assert check["name"] == "libcuda"
        return f"{check['status']}: {check['detail']}"

    def driver_faults():
        findings = gpuenv("doctor", "-p", PREFIX, "--json").json["findings"]
        return [f"{each['summary']} {each['fix']}" for each in findings if each["id"].startswith("driver")]

    folder = PREFIX.resolve() / "cuda-compat"
    machine.nvml("535.183.01", A100)
    assert verified() == f"passed: {folder}/libcuda.so.575.57.08 stands in for the driver's own"
    assert driver_faults() == []

    monkeypatch.setenv("STANDIN_CUINIT", "804")
    assert "error 804: it does not support this GPU" in verified()

    machine.nvml("580.82.07", A100)
    monkeypatch.setenv("STANDIN_CUINIT", "803")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=os.pathsep)
    assert "error 803: it does not accept this machine's driver. It is not for this machine" in verified()
    (fault,) = driver_faults()
    assert "is cuda-compat's, which is not for this machine" in fault
    assert f"Take {folder} out of" in fault
