"""What real drivers have answered, as scripts/gpu-check saved it. Each folder of `recorded` is one machine."""

# ruff: noqa: F811

import io
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from gpuenv.diagnose.log.explanation import explain
from gpuenv.host.detect import detect
from gpuenv.host.inventory.reading import read_host_files
from tests.support.gpu.gpu_machine import plug_in  # noqa: F401

RAW_ANSWERS = Path(__file__).parents[2] / "scripts/gpu_check/raw_answers.py"
MACHINES = sorted(Path(__file__).with_name("recorded").iterdir())
pytestmark = pytest.mark.parametrize("folder", MACHINES, ids=lambda folder: folder.name)


def recorded(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def by_nvml(folder):
    """The driver, and each card's name, capability and memory."""
    answers = recorded(folder, "nvml")
    cards = [
        (card["Name"], "{}.{}".format(*card["CudaComputeCapability"]), card["MemoryInfo"]["total"] >> 20)
        for card in answers["devices"]
    ]
    return answers["SystemGetDriverVersion"], cards


def seen(host):
    return str(host.driver), [(gpu.name, str(gpu.capability), gpu.memory_mib) for gpu in host.gpus]


def test_nvidia_smi_gives_what_nvml_does(folder, machine):
    cases = (
        f"{shlex.quote(' '.join(run['arguments']))}) printf %s {shlex.quote(run['out'])}; exit {run['code']};;"
        for run in recorded(folder, "nvidia-smi")["runs"]
    )
    machine.smi(f'case "$*" in {" ".join(cases)} esac; exit 1')
    host = detect()
    assert (host.source, seen(host)) == ("nvidia-smi", by_nvml(folder))


def test_the_kernels_files_give_it_too_but_for_the_memory(folder, machine):
    for path, text in recorded(folder, "nvml")["files"].items():
        machine.write(path.lstrip("/"), text)
    host, (driver, cards) = detect(), by_nvml(folder)
    assert (host.source, seen(host)) == ("kernel", (driver, [(*card[:2], None) for card in cards]))


def test_its_profile_opens(folder):
    assert [seen(host) for host in read_host_files([folder / "detect.json"]).values()] == [by_nvml(folder)]


def test_explain_reads_the_card_and_driver_from_nvidia_smis_table(folder):
    log = recorded(folder, "nvidia-smi")["runs"][0]["out"] + "RuntimeError: no kernel image is available\n"
    facts = " ".join(fact.value for fact in explain(io.BytesIO(log.encode())).facts if fact.source == "log")
    driver, cards = by_nvml(folder)
    assert (driver in facts, cards[0][0].removeprefix("NVIDIA ") in facts) == (True, True)


def test_the_stand_in_driver_takes_and_refuses_the_ptx_that_the_real_one_does(folder, plug_in):
    real = recorded(folder, "cuda")
    card = real["devices"][0]
    described = f"{card['cuDeviceGetName'][1]}:{card['major'][1]}.{card['minor'][1]}:{card['multiprocessors'][1]}"
    plug_in(described, cuda=str(real["cuDriverGetVersion"][1]))
    ours = json.loads(subprocess.check_output([sys.executable, RAW_ANSWERS, "cuda"]))["devices"][0]
    assert ours | {"cuMemGetInfo": None} == card | {"cuMemGetInfo": None}
