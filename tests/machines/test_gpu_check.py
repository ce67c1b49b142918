"""scripts/gpu-check on the stand-in driver. The wheels are made of the packages that the tests run with."""

import json
import os
import runpy
import subprocess
import sys
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest

from tests.support.clinic import doctor, patient  # noqa: F401
from tests.support.gpu.gpu_machine import plug_in, verify  # noqa: F401

# ruff: noqa: F811

SCRIPT = Path(__file__).parents[2] / "scripts/gpu-check"
UUID = "GPU-5d0c9b6e-3a41-7f28-c1d4-90e2b7a6f813"
COMPILED = runpy.run_path(str(SCRIPT.with_name("gpu_check") / "run.py"))["COMPILED"]
PACKAGES = ["annotated-doc", "filelock", "nvidia-ml-py", "packaging", "pip", "platformdirs", "pyelftools", "pyyaml"]
PACKAGES += ["attrs", "cattrs", "shellingham", "typer", "typing-extensions", *COMPILED]
PACKAGES += ["certifi", "dockerfile-parse", "idna", "py-rattler", "requests", "tomli-w", "tree-sitter-bash", "urllib3"]
PACKAGES += ["exceptiongroup", "tomli"] * (sys.version_info < (3, 11))


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """As for a machine with another Python than the one that fetched them, most compiled parts are of no use."""
    folder = tmp_path_factory.mktemp("wheels")
    for name in PACKAGES:
        with zipfile.ZipFile(folder / f"{name}.whl", "w") as wheel:
            for file in distribution(name).files:
                is_usable = name in COMPILED or ".cpython-" not in file.name
                if is_usable and file.suffix != ".pyc" and ".." not in file.parts:
                    wheel.write(file.locate(), file)
    return folder


def gpu_check(*arguments):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return subprocess.run([SCRIPT, *arguments], capture_output=True, text=True, env=os.environ | {"PATH": path})


@pytest.mark.usefixtures("verify", "doctor")
def test_it_verifies_and_saves_the_drivers_answers(wheels, plug_in, patient, machine, tmp_path, monkeypatch):
    plug_in("NVIDIA H100 80GB HBM3:9.0:132")
    machine.smi(f"echo 'GPU 0: NVIDIA H100 80GB HBM3 (UUID: {UUID})'")
    monkeypatch.setenv("OUT", str(tmp_path / "my results"))
    result = gpu_check("--wheels", wheels, "-p", patient.prefix)
    saved = {path.name: path.read_text() for path in (tmp_path / "my results").iterdir()}
    answers = {name.removesuffix(".json"): json.loads(text) for name, text in saved.items() if name.endswith(".json")}
    assert (answers["verify"]["verified"], answers["detect"]["driver"]) == (True, "550.120"), result.stdout
    assert (result.returncode, "kernel matches the CPU" in saved["summary.txt"]) == (
        bool(answers["doctor"]["findings"]),
        True,
    )
    assert answers["nvml"]["devices"][0]["CudaComputeCapability"] == [9, 0]
    assert answers["cuda"]["devices"][0]["cuModuleLoadData, PTX 8.7 for sm_120"] != [0]
    assert ("GPU-00000001-" in saved["nvidia-smi.json"], UUID in str(saved), len(saved)) == (True, False, 8)

    monkeypatch.setenv("STANDIN_ERRORS", '{"mm": "CUDA error: an illegal memory access was encountered"}')
    result = gpu_check("--wheels", wheels, "-p", patient.prefix)
    assert (result.returncode, "illegal memory access" in result.stdout) == (1, True)


@pytest.mark.usefixtures("verify", "doctor")
def test_doctor_answers_there_when_it_finds_a_fault(wheels, plug_in, patient, tmp_path):
    plug_in("Tesla K80:3.7:13", driver="470.256", cuda="11040")
    result = gpu_check("--wheels", wheels, "-p", patient.prefix, tmp_path / "results")
    answer = (tmp_path / "results/doctor.json").read_text()
    assert '"gpu-too-old"' in answer, (tmp_path / "results/log.txt").read_text()
    assert (result.returncode, json.loads(answer)["way_out"]["solved"]) == (1, False)


def test_without_wheels_it_says_how_to_get_them(tmp_path):
    result = gpu_check("--wheels", tmp_path)
    assert (result.returncode, "--pack" in result.stderr.splitlines()[-1]) == (2, True)
