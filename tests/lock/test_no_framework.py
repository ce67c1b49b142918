"""A lock with none of torch, TensorFlow and JAX: every command works, and claims no more than it knows."""

# ruff: noqa: F811

import pytest

from gpuenv.export.exporter import FORMATS, render_export, write_export
from gpuenv.install.environment import Environment
from tests.conftest import RTX_3080
from tests.support.exports import run, smi
from tests.support.faults import PREFIX
from tests.support.installing import in_environment, installer, micromamba  # noqa: F401
from tests.support.servers.packages import Channel
from tests.support.servers.strict_world import world_server  # noqa: F401
from tests.support.servers.world import PYTHON

SIX_ALONE = ("six", "--no-torch", *RTX_3080, "--python", PYTHON)


def test_it_installs_once_and_runs(solved, installer):
    assert solved(*SIX_ALONE).builds == ()
    said = installer.install()
    first = PREFIX.resolve()
    installer.install()
    assert (PREFIX.resolve(), "None" in said, "Verified" in said) == (first, False, False), said
    assert in_environment("python", "-c", "import six; print(six.__version__)").stdout == "1.16.0\n"


def test_activation_leaves_the_users_toolkit_in_place(solved, monkeypatch):
    solved(*SIX_ALONE, "--install")
    monkeypatch.setenv("CUDA_PATH", "/opt/mine")
    variables = Environment.at().variables()
    assert (variables["CUDA_PATH"], variables["PYTHONNOUSERSITE"]) == ("/opt/mine", "1")


@pytest.mark.parametrize("has_gpu", [False, True])
def test_verify_fails_nothing_and_says_what_is_unchecked(gpuenv, solved, machine, has_gpu):
    solved(*SIX_ALONE, "--install")
    if has_gpu:
        machine.nvml()
    result = gpuenv("verify")
    assert (result.code, gpuenv("verify", "--json").json["verified"]) == (3, False)
    assert result.out.endswith("Nothing failed, but no kernel has run. Unchecked: gpu-code, kernel.\n")
    assert gpuenv("verify", "--compile-only").code == 0


def test_verify_fails_a_python_that_does_not_start(gpuenv, solved):
    solved(*SIX_ALONE, "--install")
    (PREFIX / "bin/python").unlink()
    (PREFIX / "bin/python").write_text("#!/bin/sh\nexit 7\n")
    (PREFIX / "bin/python").chmod(0o755)
    result = gpuenv("verify")
    assert (result.code, "FAILED   python  Python ended with status 7" in result.out) == (1, True), result.out


def test_doctor_misses_no_framework_and_says_what_it_left_out(gpuenv, solved):
    solved(*SIX_ALONE, "--install")
    result = gpuenv("doctor", *RTX_3080, "--json")
    assert (result.code, result.json["findings"]) == (0, [])
    assert "were not judged" in " ".join(result.json["notes"])
    assert gpuenv("doctor", *RTX_3080).out.endswith("Doctor runs no kernel; run your own program on the GPU.\n")


def test_each_export_says_that_the_driver_in_its_header_was_not_judged(solved):
    lock = solved(*SIX_ALONE)
    for kind in FORMATS:
        header = next(line for line in render_export(lock, kind).text.splitlines() if line.startswith("# For sm_86"))
        assert ("with driver" in header, "were not judged" in header) == (True, True), kind


def test_check_and_the_script_do_not_say_that_it_runs(gpuenv, solved, machine):
    write_export(solved(*SIX_ALONE), "script", "setup.sh")
    machine.smi(smi("550.120", "NVIDIA GeForce RTX 3080:8.6"))
    checked, by_script = gpuenv("check", *RTX_3080), run("bash", "setup.sh", "--check")
    for code, said in ((checked.code, checked.out), (by_script.returncode, by_script.stderr)):
        assert (code, "were not judged" in said, "runs on" in said) == (0, True, False), said
    assert gpuenv("check", "--gpu", "RTX 3080", "--driver", "418.87").code == 1


@pytest.mark.parametrize("asks_for_cuda", [False, True])
def test_no_export_names_a_cuda_that_the_lock_lacks(solved, asks_for_cuda, world):
    channel = Channel(world.root / "conda" / "arrays")
    channel.add("arrays", "1.0", depends=["__cuda >=12.2"])
    channel.publish()
    lock = solved(*SIX_ALONE, *(("conda:arrays", "--channel", "arrays") if asks_for_cuda else ()))
    # The scripts that setup.sh embeds are Python, and follow its facts.
    texts = {kind: render_export(lock, kind).text.partition("# The steps, in order.")[0] for kind in FORMATS}
    assert [kind for kind, text in texts.items() if "None" in text] == []
    assert "Installs the locked packages without root" in texts["script"]
    for kind in ("pixi", "environment"):
        assert ("CONDA_OVERRIDE_CUDA=12.2 " in texts[kind], "OVERRIDE" in texts[kind]) == (asks_for_cuda,) * 2
    assert ("\ncuda = " in texts["pixi"]) == asks_for_cuda
