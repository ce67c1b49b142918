"""Real compilers on a stand-in apex served from loopback, and on deepspeed's real source."""

import hashlib
import shutil
import subprocess

import pytest

from gpuenv import api
from gpuenv.compat.tables import settings
from tests.conftest import RTX_3080
from tests.live.conftest import SUPPORT, checks_of, command
from tests.support.server import Server

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def prefix(scratch):
    archive = shutil.make_archive(str(scratch / "served/apex"), "gztar", SUPPORT, "apex")
    revision = settings("addons")["apex"]["revisions"][0]
    with Server(scratch / "served") as server, pytest.MonkeyPatch.context() as patch, open(archive, "rb") as file:
        patch.setitem(revision, "url", f"{server.url}/apex.tar.gz")
        patch.setitem(revision, "sha256", hashlib.sha256(file.read()).hexdigest())
        request = api.parse_request(["torch==2.10.0", "apex"], source="pip")
        lock = api.solve(request, api.select_fleet(["RTX 3080"], driver="550.120")).lock
        prefix = api.install(lock, scratch / "env").prefix
        assert "/apex.tar.gz" in server.requests
    return prefix


def test_apex_is_built_with_its_kernels_for_the_target_only(prefix):
    result = command("verify", "-p", prefix, "--compile-only", "--json")
    assert (result.returncode, checks_of(result)["apex"]) == (
        0,
        "passed: imports apex, amp_C, fused_layer_norm_cuda, with sm_86",
    )


@pytest.mark.usefixtures("gpu_on_cpu")
@pytest.mark.parametrize(
    ("fault", "words"),
    [("", "passed"), ("FusedAdam", "FusedAdam gave a wrong"), ("FusedLayerNorm", "FusedLayerNorm gave a wrong")],
)
def test_its_fused_operators_are_held_against_torchs(prefix, monkeypatch, fault, words):
    monkeypatch.setenv("STANDIN_FAULT", fault)
    assert words in checks_of(command("verify", "-p", prefix, "--json"))["apex-kernels"]


def test_an_apex_installed_without_its_kernels_fails(prefix, tmp_path):
    source = shutil.copytree(SUPPORT / "apex", tmp_path / "apex")
    pip = [
        prefix / "bin/python",
        "-m",
        "pip",
        "install",
        "--no-build-isolation",
        "--no-deps",
        "--force-reinstall",
        source,
    ]
    subprocess.run(pip, check=True)
    result = command("verify", "-p", prefix, "--compile-only", "--json")
    assert (result.returncode, checks_of(result)["apex"]) == (
        1,
        "failed: apex was installed without its kernels: there is no module amp_C",
    )


def test_a_real_deepspeed_operator(scratch):
    arguments = (
        "solve",
        "torch==2.10.0",
        "deepspeed",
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
    assert command("run", "--", "python", "-c", "import deepspeed.ops.adam.fused_adam_op", cwd=scratch).returncode == 0
