import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.version import Version

from gpuenv.backends.index.files import cpython_wheels
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import PipConfig
from tests.conftest import RTX_3080, pick
from tests.live.conftest import real_conda

pytestmark = pytest.mark.live
ROOT = Path(__file__).parent.parent.parent


def test_an_h100_gets_the_newest_torch_on_pypi(solved):
    http = Http(PipConfig.load())
    newest = max(wheel.version for wheel in cpython_wheels(http.config.index_url, "torch", http))
    assert pick(solved("--gpu", "H100"))[::2] == (str(newest), "pypi")


@pytest.mark.parametrize("source", ["pip", "conda"])
def test_a_v100_gets_cuda_12_and_a_cudnn_with_volta(solved, source):
    build = solved("--gpu", "V100", "--driver", "580.159", "--source", source).builds[0]
    assert build.cuda.major == 12
    assert build.cudnn < Version("9.11")


@pytest.mark.parametrize(
    ("gpu", "driver", "cuda"), [("2080ti", "418", "10.1"), ("T4", "410.79", "10.0"), ("K80", "470", "11.7")]
)
def test_old_machines(solved, gpu, driver, cuda):
    assert str(solved("--gpu", gpu, "--driver", driver).cuda) == cuda


def test_the_founding_case(gpuenv, solved):
    result = gpuenv("solve", "torch==1.4.0", *RTX_3080, "--json")
    assert (result.code, "sm_86" in result.json["reason"]) == (1, True)
    assert solved(*result.json["alternatives"][0]["args"]).cuda.major == 11


@pytest.mark.parametrize("source", ["pip", "conda"])
def test_both_solvers_make_the_same_choices(solved, source, monkeypatch):
    monkeypatch.delenv("CONDA_EXE", raising=False)
    locks = [solved(*RTX_3080, "--source", source, "--solver", solver) for solver in ("rattler", "libmamba")]
    assert locks[0].builds == locks[1].builds
    assert len({(lock.python, lock.cuda, lock.nvcc, lock.platforms[0].chosen) for lock in locks}) == 1


class TestLibmambaOnLoopback:
    """The user's own conda, against the stand-in world."""

    @pytest.fixture(autouse=True)
    def conda(self, request, monkeypatch):
        conda = real_conda()
        request.getfixturevalue("world")
        monkeypatch.setenv("CONDA_EXE", str(conda))

    @pytest.mark.parametrize(
        "arguments",
        [
            "--gpu V100 --source conda",
            "--gpu K80 --source conda",
            "--gpu T4 torch==1.13.1 --channel pytorch --channel nvidia",
        ],
    )
    def test_it_gives_rattlers_lock(self, solved, arguments):
        assert solved(*arguments.split(), "--solver", "libmamba") == solved(*arguments.split())

    def test_its_no_becomes_a_refusal(self, gpuenv):
        arguments = ("solve", "--gpu", "T4", "torch==1.10.2", "--source", "conda", "--solver", "libmamba")
        assert "conda:absent cannot be installed" in gpuenv(*arguments, "conda:absent").out


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_gpuenv_installed_outside_the_checkout(tmp_path, origin):
    def run(*words, cwd=tmp_path):
        return subprocess.run(words, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout

    source = tmp_path / "source"
    for name in ("resolver", "data"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    files = [p for folder in ("resolver/gpuenv", "data") for p in (source / folder).rglob("*") if p.is_file()]
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", "source")
        requirement = next(tmp_path.glob("dist/*.whl"))
    else:
        for words in (
            ["init", "-q"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-qm", "Test"],
        ):
            run("git", *words, cwd=source)
        requirement = f"git+{source.as_uri()}"
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "-q", os.fspath(requirement))
    (package,) = tmp_path.glob("venv/lib/*/site-packages/gpuenv")
    installed = [path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert sorted(path.name for path in installed) == sorted(path.name for path in files)
    assert "Wrote environment.yml" in run("venv/bin/gpuenv", "solve", *RTX_3080)
