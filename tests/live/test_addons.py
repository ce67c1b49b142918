"""Real compilers on the real source of add-ons from PyPI."""

import pytest

from tests.conftest import RTX_3080
from tests.live.conftest import checks_of, command
from tests.support.gpu import cuda11

pytestmark = pytest.mark.live


def test_mmdet_gets_an_mmcv_that_it_accepts_and_no_build_code_runs(tmp_path):
    result = command("solve", "torch==2.3.0", "mmcv", "mmdet", *RTX_3080, cwd=tmp_path)
    assert ("mmcv 2.1.0, compiled at install" in result.stdout, "build code" in result.stderr) == (True, False), result


def test_a_real_deepspeed_operator_and_an_extension_that_no_table_lists(scratch):
    arguments = (
        "solve",
        "torch==2.10.0",
        "deepspeed",
        "spatial-correlation-sampler==0.5.0",
        "--source",
        "pip",
        *RTX_3080,
        "--verify",
        "--compile-only",
        "--json",
    )
    result = command(*arguments, cwd=scratch)
    assert result.returncode == 0, result.stdout + result.stderr
    assert checks_of(result)["deepspeed"].startswith("passed: imports deepspeed, with sm_86")
    assert checks_of(result)["spatial-correlation-sampler"].endswith("_backend, with sm_86")
    assert command("run", "--", "python", "-c", "import deepspeed.ops.adam.fused_adam_op", cwd=scratch).returncode == 0


@pytest.mark.usefixtures("own_cache")
def test_byteps_builds_with_the_machines_nvcc_11_and_nothing_downloads(scratch, monkeypatch):
    """The folder beside it has a `setup_requires`, which the pip of this old Python would by default try to fetch."""
    folder = scratch / "byteps"
    (folder / "ops").mkdir(parents=True)
    (folder / "ops/ops.py").touch()
    arguments = 'name="ops", py_modules=["ops"], setup_requires=["pytest-runner<0"]'
    (folder / "ops/setup.py").write_text(f"from setuptools import setup\nsetup({arguments})\n")
    monkeypatch.setenv("CUDA_HOME", str(cuda11.toolkit()))
    machine = ("--gpu", "RTX 3080", "--driver", "470.256")
    result = command(
        "solve", "byteps", "--build", "./ops", *machine, "--verify", "--compile-only", "--json", cwd=folder
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert checks_of(result)["byteps"].startswith("passed: imports byteps.torch")
