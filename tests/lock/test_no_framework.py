"""A lock with none of torch, TensorFlow and JAX: every command works, and claims no more than it knows."""

# ruff: noqa: F811

import pytest

from gpuenv.export.exporter import FORMATS, render_export, write_export
from gpuenv.install.environment import Environment
from gpuenv.verify.check import check
from tests.conftest import RTX_3080
from tests.support.exports import run, smi
from tests.support.faults import PREFIX
from tests.support.gpu.gpu_machine import plug_in  # noqa: F401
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


def test_verify_without_a_gpu_fails_nothing_and_says_what_is_unchecked(gpuenv, solved):
    solved(*SIX_ALONE, "--install")
    result = gpuenv("verify")
    assert (result.code, gpuenv("verify", "--json").json["verified"]) == (3, False)
    assert "Nothing failed, but no kernel has run. Unchecked: gpu, kernel.\n" in result.out
    assert gpuenv("verify", "--compile-only").code == 0


def test_verify_runs_the_test_kernel_through_the_driver(gpuenv, solved, plug_in, monkeypatch):
    solved(*SIX_ALONE, "--install")
    plug_in("NVIDIA GeForce RTX 3080:8.6:68")
    result = gpuenv("verify")
    assert (result.code, "Verified: a kernel ran" in result.out) == (0, True), result.out
    monkeypatch.setenv("STANDIN_FAULT", "kernel")
    assert "FAILED   kernel" in gpuenv("verify").out


def test_verify_fails_where_the_driver_has_a_gpu_and_cuda_does_not_start(gpuenv, solved, machine):
    solved(*SIX_ALONE, "--install")
    machine.nvml()
    result = gpuenv("verify")
    assert (result.code, "CUDA does not start" in result.out) == (1, True), result.out


def test_verify_fails_a_python_that_does_not_start(gpuenv, solved):
    solved(*SIX_ALONE, "--install")
    (PREFIX / "bin/python").unlink()
    (PREFIX / "bin/python").write_text("#!/bin/sh\nexit 7\n")
    (PREFIX / "bin/python").chmod(0o755)
    result = gpuenv("verify")
    assert (result.code, "FAILED   python  Python ended with status 7" in result.out) == (1, True), result.out


def test_doctor_misses_no_framework(gpuenv, solved):
    solved(*SIX_ALONE, "--install")
    result = gpuenv("doctor", *RTX_3080, "--json")
    assert (result.code, result.json["findings"]) == (0, [])


@pytest.mark.parametrize(
    ("not_judged", "words"),
    [(None, "Any GPU code of six was not judged"), (("six",), "of six was not judged"), ((), "")],
)
def test_the_exports_check_and_the_script_name_what_was_not_judged(solved, machine, not_judged, words):
    lock = solved(*SIX_ALONE).with_changes(not_judged=not_judged)
    write_export(lock, "script", "setup.sh")
    machine.smi(smi("550.120", "NVIDIA GeForce RTX 3080:8.6"))
    texts = [render_export(lock, kind).text.partition("\n\n")[0].replace("\n# ", " ") for kind in FORMATS]
    verdicts = [check(lock, ["RTX 3080"], driver="550.120").hosts[0].reason, run("bash", "setup.sh", "--check").stderr]
    for said in texts + verdicts:
        assert (words in said, "not judged" in said) == (True, bool(words)), said
    assert ["runs on the" in said for said in verdicts] == [True, True]
    assert check(lock, ["RTX 3080"], driver="418.87").exit_code == 1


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
