"""The fixtures of doctor's quick tests."""

import os
from functools import partial

import pytest

from gpuenv.cli import execute
from gpuenv.diagnose.environment import doctor as module
from tests.conftest import Result
from tests.support.patient import Patient, gcc_script, put
from tests.support.servers.world import nvcc_script


def move_to(machine, monkeypatch):
    """Have doctor read the stand-in machine's /proc, /dev/shm and marks of a container."""
    monkeypatch.setattr(module, "doctor", partial(module.doctor, root=machine.root))


@pytest.fixture
def patient(tmp_path):
    """A venv with a sound torch."""
    patient = Patient(tmp_path / "my env")
    patient.torch()
    return patient


@pytest.fixture
def doctor(request, patient, machine, tmp_path, monkeypatch, capfd):
    """Examines the patient on the stand-in machine, whose nvcc and gcc suit it. Without a world, it is offline."""
    for name in [
        name for name in os.environ if name.startswith(("CONDA_PREFIX", "CUDA_", "TORCH_", "XLA_", "KUBERNETES"))
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(machine.root))
    monkeypatch.setenv("CC", str(put(machine.root / "gcc-12", gcc_script("12.4.0"))))
    monkeypatch.setenv("CXX", os.environ["CC"])
    for program in ("nvcc", "ptxas"):
        put(machine.root / program, nvcc_script("12.4"))
    move_to(machine, monkeypatch)
    monkeypatch.chdir(tmp_path)

    def run(*arguments, json=True):
        prefix = [] if "-p" in arguments else ["-p", str(patient.prefix)]
        offline = ["--offline"] * ("world" not in request.fixturenames)
        code = execute(["doctor", *prefix, *offline, *map(str, arguments), *["--json"] * json])
        return Result(code, *capfd.readouterr())

    return run


def outline(result):
    """Each fault's id, followed by those of its consequences. The absent GPU is left out."""
    findings = [f for f in result.json["findings"] if f["summary"] != "No GPU can be reached from here."]
    assert (result.code == 1) == bool(findings)
    return [" > ".join(one["id"] for one in (finding, *finding["consequences"])) for finding in findings]


def first(result):
    """All the words of the first finding."""
    finding = result.json["findings"][0]
    return "\n".join([finding["summary"], *finding["evidence"], finding["fix"]])
