import os
import subprocess
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from gpuenv.install.environment import Environment
from tests.conftest import RTX_3080
from tests.support.servers.packages import Channel
from tests.support.servers.world import PYTHON, SITE, nvcc_script

pytestmark = pytest.mark.usefixtures("world")
PREFIX = Path(".gpuenv/env")
HERE = (*RTX_3080, "--python", PYTHON)


def run(*command, prefix=PREFIX):
    return subprocess.run(
        [sys.executable, "-m", "gpuenv", "run", "-p", prefix, "--", *command], capture_output=True, text=True
    )


def has_executable_stack(path):
    with path.open("rb") as file:
        return bool(next(ELFFile(file).iter_segments("PT_GNU_STACK"))["p_flags"] & 1)


@pytest.mark.parametrize("source", ["pip", "conda"])
def test_install_and_run(gpuenv, source):
    result = gpuenv("solve", *HERE, "--source", source, "config", "--install")
    assert result.code == 0, result.err
    printed = run("python", "-c", "import torch, six, oldie; print(torch.__version__, oldie.built_under)")
    assert printed.stdout == f"2.10.0 {sys.version_info[:2]}\n"


def test_run_passes_on_arguments_and_the_exit_code(gpuenv):
    gpuenv("solve", *HERE, "--install")
    result = run("sh", "-c", 'printf %s "$1"; exit 7', "sh", "--json $(id) 'x'")
    assert (result.returncode, result.stdout) == (7, "--json $(id) 'x'")
    assert (run("absent").returncode, run("true", prefix="absent").returncode) == (2, 2)


def test_activation_overrides_a_stale_toolkit_and_deactivation_restores_it(gpuenv, monkeypatch):
    gpuenv("solve", *HERE, "--install")
    stale = {"CUDA_HOME": "/stale cuda", "TORCH_CUDA_ARCH_LIST": "3.5", "CPATH": "/mine", "CXX": "/bin/false"}
    for name, value in stale.items():
        monkeypatch.setenv(name, value)
    real, variables = PREFIX.absolute(), Environment.at().variables()
    assert (variables["CUDA_HOME"], variables["TORCH_CUDA_ARCH_LIST"]) == (str(real), "8.6")
    assert variables["CPATH"] == f"{real}/targets/x86_64-linux/include:{real}/{SITE}/nvidia/cudnn/include:/mine"
    assert run("sh", "-c", "command -v nvcc; command -v g++").stdout.split() == [f"{real}/bin/nvcc", f"{real}/bin/g++"]
    after = run("sh", "-c", '. "$CONDA_PREFIX"/etc/conda/deactivate.d/*.sh; env').stdout.splitlines()
    assert {f"{name}={value}" for name, value in stale.items()} <= set(after)
    assert not [line for line in after if line.startswith(("_GPUENV", "CUDA_PATH"))]


@pytest.mark.parametrize(("release", "used"), [("12.6", True), ("11.2", False)])
def test_without_an_nvcc_only_a_matching_toolkit_of_the_machine_is_used(tmp_path, monkeypatch, release, used):
    from gpuenv.runtime.setup import activation

    (tmp_path / "cuda/bin").mkdir(parents=True)
    (tmp_path / "cuda/bin/nvcc").write_text(nvcc_script(release))
    (tmp_path / "cuda/bin/nvcc").chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    home = activation.variables(tmp_path / "env", "12.6", "8.6", ["torch"]).fixed["CUDA_HOME"]
    assert home == (str(tmp_path / "cuda") if used else None)


def test_cudnn_8_finds_nvrtc_under_the_name_that_it_opens(gpuenv):
    gpuenv("solve", *HERE, "--install")
    wheels = PREFIX / SITE / "nvidia"
    for name in ("cudnn/lib/libcudnn.so.8", "cuda_nvrtc/lib/libnvrtc.so.11.2"):
        (wheels / name).parent.mkdir(parents=True)
        (wheels / name).write_text(name)
    gpuenv("install")
    assert (wheels / "cudnn/lib/libnvrtc.so").read_text() == "cuda_nvrtc/lib/libnvrtc.so.11.2"


def test_a_folder_whose_name_the_compilers_would_split(gpuenv):
    folder = Path("my $(id) 'project'")
    assert gpuenv("solve", *HERE, "--install", "-o", folder).code == 0
    home = run("printenv", "CUDA_HOME", prefix=folder / PREFIX).stdout.strip()
    assert (Path(home).resolve(), " " in home) == ((folder / PREFIX).resolve(), False)


@pytest.mark.parametrize(
    ("driver", "gpu", "words"), [("470.82", "Tesla T4:7.5", "needs driver 525"), ("550.120", "P100:6.0", "sm_60")]
)
def test_a_machine_that_cannot_run_the_lock_downloads_nothing(gpuenv, machine, world, driver, gpu, words):
    gpuenv("solve", *HERE)
    world.requests.clear()
    machine.nvml(driver, gpu)
    result = gpuenv("install")
    assert (result.code, world.requests, PREFIX.parent.exists()) == (1, [], False)
    assert words in result.err
    assert gpuenv("install", *RTX_3080).code == 0


def test_a_driver_alone_is_held_against_the_locks_gpus(gpuenv):
    gpuenv("solve", *HERE)
    assert "RTX 3080 (sm_86) on driver 470" in gpuenv("install", "--driver", "470").err


def test_a_second_install_reuses_the_first_and_adds_this_machines_gpu(gpuenv, machine, world):
    gpuenv("solve", *HERE, "--install")
    first = PREFIX.resolve()
    world.requests.clear()
    machine.nvml("580.95", "NVIDIA H100:9.0")
    assert "Already installed" in gpuenv("install").out
    assert (PREFIX.resolve(), world.requests) == (first, [])
    assert Environment.at().variables()["TORCH_CUDA_ARCH_LIST"] == "8.6;9.0"


@pytest.mark.parametrize(("spec", "pattern"), [("six", r"six-.*whl$"), ("conda:ffmpeg", r"ffmpeg-.*bz2$")])
def test_a_wrong_hash_fails_and_leaves_the_last_good_environment(gpuenv, world, spec, pattern):
    gpuenv("solve", *HERE, "--install")
    good = PREFIX.resolve()
    gpuenv("solve", *HERE, spec)
    world.tampered = pattern
    result = gpuenv("install")
    assert (result.code, "hash" in result.err.lower()) == (4, True), result.err
    assert (PREFIX.resolve(), run("python", "-c", "import torch").returncode) == (good, 0)
    world.tampered = None
    assert gpuenv("install").code == 0
    assert {path for path in good.parent.iterdir() if path.is_dir()} == {good, PREFIX.resolve()}


def test_only_the_previous_environment_is_kept(gpuenv):
    slots = []
    for specs in ([], ["conda:ffmpeg"], ["conda:zeromq"]):
        gpuenv("solve", *HERE, *specs, "--install")
        slots.append(PREFIX.resolve())
    assert [slot.exists() for slot in slots] == [False, True, True]


def test_a_prefix_of_other_origin_is_never_lost(gpuenv):
    gpuenv("solve", *HERE)
    Path("mine").mkdir()
    Path("mine/thesis").write_text("years of work")
    assert (gpuenv("install", "-p", "mine").code, gpuenv("install", "-p", ".", "--force").code) == (2, 2)
    assert gpuenv("install", "-p", "mine", "--force").code == 0
    assert Path("mine.before-gpuenv-1/thesis").read_text() == "years of work"


def test_the_real_binary_is_checked_when_the_catalog_only_guessed(gpuenv, world, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"{world.url}/future")
    result = gpuenv("solve", "--gpu", "T4", "--python", PYTHON, "--install")
    assert (result.code, os.path.lexists(PREFIX)) == (1, False)
    assert "differs from the inferred facts" in result.err
    assert "has no code for the Tesla T4 (sm_75): it holds sm_80 sm_90" in result.err
    assert gpuenv("solve", "--gpu", "H100", "--python", PYTHON, "--install").code == 0


@pytest.mark.parametrize("source", ["pip", "conda"])
def test_the_executable_stack_is_cleared_on_a_copy(gpuenv, tmp_path, source):
    gpuenv("solve", *HERE, "--source", source, "--install")
    assert not has_executable_stack(PREFIX / SITE / "torch/lib/libtorch_cpu.so")
    assert [has_executable_stack(path) for path in (tmp_path / "cache").rglob("libtorch_cpu.so")] == [True]


def test_a_channel_in_a_folder(gpuenv, tmp_path):
    channel = Channel(tmp_path / "local channel")
    channel.add("homemade", "1.0", files={"share/homemade": "here"})
    channel.publish()
    result = gpuenv("solve", *HERE, "conda:homemade", "--channel", channel.folder)
    assert (result.code, gpuenv("install").code) == (0, 0), result.err
    assert (PREFIX / "share/homemade").read_text() == "here"


def test_an_environment_whose_torch_was_replaced_is_made_anew(gpuenv):
    gpuenv("solve", *HERE, "--install")
    (PREFIX / SITE / "torch-2.10.0.dist-info").rename(PREFIX / SITE / "torch-2.16.0.dist-info")
    assert "made anew" in gpuenv("install").err
    assert (PREFIX / SITE / "torch-2.10.0.dist-info").exists()


def test_the_same_packages_from_a_lock_of_another_text_are_installed_already(gpuenv):
    gpuenv("solve", *HERE, "--install")
    first, before = PREFIX.resolve(), Path("conda-lock.yml").read_text()
    gpuenv("solve", "torch>=2", *HERE)
    assert Path("conda-lock.yml").read_text() != before
    assert ("Already installed" in gpuenv("install").out, PREFIX.resolve()) == (True, first)


def test_an_environment_that_conda_made_is_activated_as_conda_would(tmp_path, monkeypatch):
    def environment(name, files):
        for path, text in {"bin/python": "", **files}.items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / path).write_text(text)
        return tmp_path / name

    active = {"conda-meta/state": '{"env_vars": {"OLD": "1"}}', "etc/conda/deactivate.d/a.sh": "export LEFT=yes"}
    wanted = {
        "conda-meta/state": '{"env_vars": {"BOTH": "the owner\'s $x", "DROPPED": "***unset***"}}',
        "etc/conda/env_vars.d/a.json": '{"BOTH": "a package", "DROPPED": "a package"}',
        "etc/conda/activate.d/a.sh": 'echo noise; export SEEN="$BOTH"',
    }
    monkeypatch.setenv("CONDA_PREFIX", str(environment("active", active)))
    monkeypatch.setenv("OLD", "1")
    variables = Environment.at(environment("it's wanted", wanted)).variables()
    assert [variables.get(name) for name in ("SEEN", "LEFT", "OLD", "DROPPED")] == ["the owner's $x", "yes", None, None]
    assert variables["PATH"].startswith(f"{tmp_path}/it's wanted/bin:")
