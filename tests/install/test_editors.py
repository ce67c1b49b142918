"""`gpuenv kernel`, and a Python that was started without activation.

The ipykernel here is a stand-in that prints its variables. tests/live/test_environment.py starts the real one, and
compiles with a real nvcc.
"""

# ruff: noqa: F811

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.exports import run
from tests.support.faults import PREFIX, SOLVE
from tests.support.installing import add_wheel, in_environment, installer, micromamba, python, relocate  # noqa: F401
from tests.support.servers.strict_world import world_server  # noqa: F401

NAMES = ("CUDA_HOME", "CUDA_PATH", "CUDACXX", "CC", "CXX", "CPATH", "TORCH_CUDA_ARCH_LIST")
SHOW = f"import os, shutil; print(shutil.which('nvcc'), *map(os.environ.get, {NAMES}))"
LAUNCHER = "import os, sys; print(os.environ['CONDA_PREFIX'], os.environ['PYTHONNOUSERSITE'], *sys.argv[1:])"


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    return tmp_path / "jupyter/kernels"


def install_with_ipykernel(gpuenv, *flags):
    assert gpuenv(*SOLVE, "--install", *flags).code == 0
    add_wheel("ipykernel", files={"ipykernel_launcher.py": LAUNCHER, "ipykernel/resources/logo-32x32.png": ""})


def started(folder):
    return run(*json.loads((folder / "kernel.json").read_text())["argv"], cwd="/").stdout.split()


def test_without_activation_python_takes_the_environments_compilers(installer, machine, monkeypatch):
    installer.change()
    toolkit = machine.toolkit("11.0")
    monkeypatch.setenv("PATH", str(toolkit / "bin"), prepend=os.pathsep)
    for name, value in {"CUDA_HOME": toolkit, "CXX": "clang++", "CPATH": "/mine"}.items():
        monkeypatch.setenv(name, str(value))
    shown = python(SHOW)
    assert shown == in_environment("python", "-c", SHOW).stdout.strip()
    assert shown.split()[:2] == [str(PREFIX.absolute() / "bin/nvcc"), str(PREFIX.absolute())]
    assert shown.split()[-2].endswith("/include:/mine")

    child = f"import os, subprocess; os.environ['CXX'] = 'chosen'; subprocess.run(['python', '-c', {SHOW!r}])"
    assert python(child) == shown.replace(shown.split()[5], "chosen")
    assert "chosen" in in_environment("env", "CXX=chosen", "python", "-c", SHOW).stdout
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    assert python(SHOW).split()[-1] == "9.0"


def test_the_kernel_is_activated_and_follows_the_lock(gpuenv, kernels, monkeypatch):
    project = relocate("mv", "My $(net)'s").with_name("My $(net)'s")
    install_with_ipykernel(gpuenv)
    Path("notebooks").mkdir()
    monkeypatch.chdir("notebooks")
    result = gpuenv("kernel")
    folder = kernels / "gpuenv-my-net-s"
    assert (result.code, '"My $(net)\'s (gpuenv)"' in result.out, (folder / "logo-32x32.png").exists()) == (0, 1, 1)
    assert gpuenv("add", "low<2", "conda:ffmpeg").code == 0
    active, *rest = started(folder)
    assert (Path(active).samefile(project / PREFIX), rest) == (True, ["1", "-f", "{connection_file}"])


def test_it_says_how_to_add_ipykernel(gpuenv, kernels):
    assert "gpuenv install" in gpuenv("kernel").err
    assert gpuenv(*SOLVE).code == gpuenv("install", "-p", "env").code == 0
    result = gpuenv("kernel", "-p", "env")
    assert (result.code, result.err.endswith("gpuenv add ipykernel -p env\n"), kernels.exists()) == (2, True, False)


def test_only_force_replaces_another_kernel_and_edits_stay(gpuenv, kernels):
    install_with_ipykernel(gpuenv)
    spec = kernels / "mine/kernel.json"
    spec.parent.mkdir(parents=True)
    spec.write_text('{"argv": ["R"]}')
    for flags in (["--name", "Mine"], ["--name", "mine", "--remove"], ["--name", "../mine"], ["--remove"]):
        assert (gpuenv("kernel", *flags).code, spec.read_text()) == (2, '{"argv": ["R"]}'), flags
    assert gpuenv("kernel", "--name", "mine", "--display-name", "Netz ü", "--force").code == 0
    spec.write_text(json.dumps(json.loads(spec.read_text()) | {"env": {"A": "1"}}))
    assert gpuenv("kernel", "--name", "mine", "--json").json["display_name"] == "Netz ü"
    assert json.loads(spec.read_text())["env"] == {"A": "1"}
    shutil.rmtree(".gpuenv")
    assert (gpuenv("kernel", "--remove", "--name", "mine").code, list(kernels.iterdir())) == (0, [])


def test_two_projects_of_one_name(gpuenv, kernels, tmp_path, monkeypatch):
    install_with_ipykernel(gpuenv)
    assert gpuenv("kernel").code == 0
    (tmp_path / "other/project").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "other/project")
    install_with_ipykernel(gpuenv)
    for flags in ([], ["--remove"]):
        result = gpuenv("kernel", *flags)
        assert (result.code, str(tmp_path / "project" / PREFIX) in result.err) == (2, True)
    shutil.rmtree(tmp_path / "project")
    assert (gpuenv("kernel").code, started(kernels / "gpuenv-project")[0]) == (0, str(PREFIX.absolute()))
    assert (gpuenv("kernel", "--remove").code, list(kernels.iterdir())) == (0, [])
