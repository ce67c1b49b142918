"""Which part of a lock a machine gets, and what each command then does. The drivers and the Mac are stand-ins."""

import json
import os
import platform
import shutil
from pathlib import Path

import pytest

from gpuenv import api
from gpuenv.export.exporter import FORMATS
from gpuenv.host import parts
from gpuenv.install import installer as installing
from gpuenv.install.environment import Environment
from gpuenv.runtime.setup import removal
from gpuenv.runtime.setup.sources.build import build_variables
from gpuenv.tables import tomllib
from tests.parts.conftest import EVERYWHERE, GPU, MAC, NONE
from tests.support.exports import run, smi, with_functions
from tests.support.faults import PREFIX
from tests.support.installing import in_environment, python
from tests.support.servers.world import PYTHON

FOR_CPU = "The environment is the lock's part for linux-64 without a GPU. It leaves out xformers."
NVML_MISMATCH = "18"


@pytest.fixture
def lock(solved):
    return solved("torch", "xformers", "six", *EVERYWHERE)


def has_cuda():
    return python("import torch; print(torch.version.cuda)") != "None"


def with_gpu(machine, monkeypatch):
    machine.nvml()
    machine.smi(smi("550.120", "NVIDIA GeForce RTX 3080:8.6"))


def with_hidden_gpu(machine, monkeypatch):
    with_gpu(machine, monkeypatch)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def with_broken_driver(machine, monkeypatch):
    machine.nvml(init=NVML_MISMATCH)
    machine.smi("echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18")


def with_card_and_no_driver(machine, monkeypatch):
    machine.write("sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de\n")
    machine.write("sys/bus/pci/devices/0000:01:00.0/class", "0x030200\n")


def script_takes(machine, *flags):
    """Returns the part that setup.sh chooses, as `gpu` or `cpu`, or its exit code, and what it says."""
    text = Path("setup.sh").read_text().replace("/sys/bus/pci", f"{machine.root}/sys/bus/pci")
    Path("copy.sh").write_text(text)
    result = with_functions("copy.sh", f'check_nvcc() {{ echo "part=$for_gpu"; exit 0; }}; main {" ".join(flags)}')
    return result.returncode or {"part=1\n": "gpu", "part=\n": "cpu"}[result.stdout], result.stderr


def test_a_machine_without_a_gpu_gets_the_part_without_cuda_and_is_told(gpuenv, lock, world, monkeypatch):
    world.requests.clear()
    result = gpuenv("install")
    assert (result.code, FOR_CPU in result.err, has_cuda()) == (0, True, False)
    assert "pytorch-2.10.0-cpu" in str(world.requests)
    assert not any(word in str(world.requests) for word in ("cuda", "nvidia", "xformers"))
    assert "Already installed" in gpuenv("install").out
    assert "warning" not in in_environment("python", "-c", "").stderr
    assert (gpuenv("check").code, gpuenv("doctor", "--json").json["findings"], gpuenv("doctor").code) == (0, [], 0)
    result = gpuenv("verify", "--json")
    passed = [check["name"] for check in result.json["checks"] if check["status"] == "passed"]
    assert (result.code, result.json["verified"], passed) == (0, False, ["torch", "torch-matmul"])
    monkeypatch.setenv("STANDIN_ERROR", "1")
    assert gpuenv("verify").code == 1


@pytest.mark.parametrize("state", [with_gpu, with_hidden_gpu, with_broken_driver, with_card_and_no_driver])
def test_any_sign_of_a_gpu_gets_the_part_for_gpus_and_never_the_other(gpuenv, lock, machine, monkeypatch, state):
    api.write_export(lock, "script", "setup.sh")
    assert script_takes(machine)[0] == "cpu"
    state(machine, monkeypatch)
    assert (script_takes(machine)[0], script_takes(machine, *NONE)[0]) == ("gpu", "cpu")
    assert (gpuenv("install").code, has_cuda()) == (0, True)

    only_cpu = lock.parts[1]
    api.write_export(only_cpu, "script", "setup.sh")
    code, said = script_takes(machine, "-p", "other")
    assert (code, "pass --gpu none" in said) == (1, True)
    with pytest.raises(api.IncompatibleError, match="pass --gpu none"):
        api.install(only_cpu, "other")
    assert not os.path.lexists("other")


def test_a_login_node_keeps_the_part_for_gpus_once_it_is_installed(gpuenv, lock, machine):
    api.write_export(lock, "script", "setup.sh")
    assert script_takes(machine, "--ignore-gpu")[0] == "gpu"
    assert (gpuenv("install", "--gpu", "RTX 3080", "--driver", "550.120").code, has_cuda()) == (0, True)
    result = gpuenv("install")
    assert ("Already installed" in result.out, "pass --gpu none" in result.err) == (True, True)
    assert script_takes(machine, "-p", str(PREFIX))[0] == "gpu"
    assert (gpuenv("add", "low").code, has_cuda(), python("import low; print(low.__version__)")) == (0, True, "2.0")
    assert gpuenv("verify", *NONE).code == 2
    assert (gpuenv("install", *NONE).code, has_cuda()) == (0, False)


def test_the_part_without_cuda_does_not_pass_in_silence_on_a_gpu_machine(gpuenv, lock, machine, monkeypatch):
    assert gpuenv("install").code == 0
    with_gpu(machine, monkeypatch)
    assert "will not use this machine's GPU" in in_environment("python", "-c", "").stderr
    assert "This environment has no CUDA" in run("bash", "-c", f"source {PREFIX}/activate.sh").stderr
    assert (gpuenv("verify").code, gpuenv("verify", *NONE).code, gpuenv("verify", "--gpu", "A100").code) == (1, 0, 1)
    fixes = {finding["id"]: finding["fix"] for finding in gpuenv("doctor", "--json").json["findings"]}
    assert "`gpuenv install`" in fixes["cpu-build-installed"]
    assert gpuenv("doctor", *NONE).code == 0
    result = gpuenv("add", "low")
    assert (result.code, FOR_CPU in result.err, has_cuda()) == (0, True, False)
    assert (gpuenv("install").code, has_cuda()) == (0, True)
    assert "warning" not in in_environment("python", "-c", "").stderr


def test_solve_installs_the_kind_of_machine_that_its_flags_name(gpuenv, machine, monkeypatch):
    with_gpu(machine, monkeypatch)
    result = gpuenv("solve", "torch==2.10.0", *NONE, "--python", PYTHON, "--verify")
    assert (result.code, has_cuda()) == (0, False)
    machine.nvml(init="9")
    machine.smi("echo 'No devices were found'; exit 6")
    assert (gpuenv("solve", *GPU, "--install").code, has_cuda()) == (0, True)


def test_a_part_that_the_lock_lacks_is_refused_with_the_way_to_add_it(gpuenv, solved, machine):
    api.write_export(solved("torch", *GPU), "script", "setup.sh")
    for result in (gpuenv("install", *NONE), gpuenv("check", *NONE)):
        assert (result.code, "gpuenv solve --gpu none" in result.out + result.err) == (1, True)
    assert (script_takes(machine, *NONE)[0], script_takes(machine, "--gpu", "A100")[0]) == (1, 2)
    assert "gpuenv solve --platform osx-arm64" in gpuenv("check", *MAC).out
    solved(*NONE, "--drop-target", "gpu")
    for command in ("install", "check"):
        result = gpuenv(command, "--gpu", "A100")
        assert (result.code, "no part for a GPU" in result.out + result.err) == (1, True)


def test_profiles_of_machines_without_a_gpu_are_targets_and_are_checked(gpuenv, solved):
    profile = gpuenv("detect", "--json").json
    Path("ci.json").write_text(json.dumps(profile))
    Path("old.json").write_text(json.dumps(profile | {"glibc": "2.12"}))
    Path("mac.json").write_text(json.dumps(profile | {"platform": "osx-arm64", "glibc": None}))
    assert len(solved("torch", *GPU, "--host", "ci.json", "--host", "mac.json").parts) == 3
    result = gpuenv("check", "--host", "ci.json", "--host", "mac.json", "--host", "old.json", *NONE, *MAC, "--json")
    assert [host["status"] for host in result.json["hosts"]] == ["passed", "passed", "failed", "passed", "passed"]


def test_a_stand_in_mac_gets_its_own_part_and_needs_no_glibc_or_proc(gpuenv, solved, monkeypatch, tmp_path):
    solved("six", "--no-torch", *GPU)
    for module in (parts, installing):
        monkeypatch.setattr(module, "this_platform", lambda: "osx-arm64")
    monkeypatch.setattr(installing, "this_glibc", lambda: None)
    assert "gpuenv solve --platform osx-arm64" in gpuenv("install").err
    solved(*MAC)
    result = gpuenv("install")
    assert (result.code, Environment.at(PREFIX).installed_lock().label) == (0, "osx-arm64")
    monkeypatch.setattr(removal, "MOUNTS", tmp_path / "absent")
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.delattr(os, "sched_getaffinity")
    monkeypatch.delenv("MAX_JOBS", raising=False)
    assert not removal.is_on_local_disk(PREFIX.resolve())
    recipe = {"gigabytes_per_job": 1, "variables": {}, "kernels": False, "offline": False}
    assert build_variables(recipe)["MAX_JOBS"] == str(os.cpu_count())


def test_every_export_takes_the_part_that_is_named(gpuenv, lock):
    for kind in FORMATS:
        for_gpu, for_cpu, for_mac = (gpuenv("export", kind, *flags) for flags in ((), NONE, MAC))
        assert (for_gpu.code, "For sm_86 on linux-64" in for_gpu.out) == (0, True)
        assert "For linux-64 without a GPU. It leaves out xformers." in for_cpu.out
        if kind in ("script", "dockerfile", "apptainer"):
            assert (for_mac.code, "only for Linux" in for_mac.err) == (2, True)
        else:
            assert "For osx-arm64." in for_mac.out
        if kind != "script":
            assert "It also has linux-64 without a GPU (--gpu none" in for_gpu.err
            assert not any(word in for_cpu.out + for_mac.out for word in ("NVIDIA_", "nvidia-", "cuda", "--gpus"))
    assert tomllib.loads(gpuenv("export", "pixi", *MAC).out)["system-requirements"] == {"macos": "14.0"}
    markers = tomllib.loads(gpuenv("export", "pylock", *MAC).out)["environments"]
    assert markers == ['sys_platform == "darwin" and platform_machine == "arm64"']


def test_setup_sh_knows_the_lock_beside_it_by_the_part_that_it_takes(gpuenv, lock, solved):
    api.write_export(lock, "script", "setup.sh")
    commands = [f"home=$PWD; {take}; check_lock" for take in (":", "take_cpu_part")]
    shutil.copy("setup.sh", "whole.sh")
    Path("setup.sh").write_text(Path("whole.sh").read_text().removesuffix('main "$@"\n') + 'eval "$1"\n')
    assert [run("bash", "setup.sh", command).returncode for command in commands] == [0, 0]
    solved("torch", "low")
    assert [run("bash", "setup.sh", command).returncode for command in commands] == [1, 1]
