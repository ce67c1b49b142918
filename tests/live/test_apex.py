"""The main job on the newest and the oldest stacks: real torch and nvcc, and a stand-in apex that is as strict."""

import contextlib
import io
import json
import os
import shutil
import subprocess

import pytest

from gpuenv.cli import execute
from tests.live.conftest import NOBODY, checks_of, command
from tests.support.exports import bare_path, run
from tests.support.gpu import cuda11
from tests.support.servers.apex_server import SOURCE, stand_in_apex
from tests.support.servers.server import Server

pytestmark = pytest.mark.live
DRIVER_470 = ("--gpu", "RTX 3080", "--driver", "470.256")


@contextlib.contextmanager
def verified(folder, *arguments):
    """Solve, install and verify apex. Yields the prefix and the details of the checks, and deletes the environment."""
    output = io.StringIO()
    with stand_in_apex(folder / "served"), contextlib.redirect_stdout(output):
        code = execute(["solve", "apex", *arguments, "-o", str(folder), "--verify", "--compile-only", "--json"])
    assert code == 0, output.getvalue()
    yield folder / ".gpuenv/env", {check["name"]: check["detail"] for check in json.loads(output.getvalue())["checks"]}
    shutil.rmtree(folder)


def imports(prefix, module):
    return command("run", "-p", prefix, "--", "python", "-c", f"import {module}").returncode == 0


@pytest.mark.usefixtures("own_cache")
class TestCuda11:
    def test_with_the_machines_own_toolkit(self, scratch, monkeypatch):
        with monkeypatch.context() as module:
            module.setenv("PATH", str(cuda11.toolkit() / "bin"), prepend=":")
            with verified(scratch / "machine", *DRIVER_470) as (prefix, details):
                module.undo()
                assert details["nvcc"] == f"nvcc 11.8 at {cuda11.toolkit()}/bin/nvcc, outside the environment"
                assert details["extension"] == "compiled with setuptools for sm_86, and loaded"
                assert (details["apex"].endswith("with sm_86"), imports(prefix, "apex.amp")) == (True, True)
                # The environment remembers the toolkit, now that it is no longer on PATH.
                assert command("verify", "-p", prefix, "--compile-only").returncode == 0

    def test_with_the_nvcc_of_nvidias_channel_for_a_card_that_an_optional_library_lacks(self, scratch):
        cuda11.publish_channel(scratch / "channels/nvidia")
        pascal = ("--gpu", "GTX 1080 Ti", "--driver", "470.256")
        with (
            Server(scratch / "channels") as server,
            verified(scratch / "channel", *pascal, "--channel", f"{server.url}/nvidia") as (_, details),
        ):
            assert details["nvcc"] == "nvcc 11.8 from the environment"
            assert details["extension"] == "compiled with setuptools for sm_61, and loaded"
            assert "with sm_61; it does without fused_weight_gradient_mlp_cuda" in details["apex"]


@pytest.fixture(scope="class")
def built(scratch, own_cache):
    with verified(scratch / "newest", "--gpu", "H100", "--driver", "580.159") as result:
        yield result


class TestTheNewestTorch:
    def test_apex_is_built_by_nvcc_13_for_the_target_only(self, built):
        prefix, details = built
        assert details["nvcc"].startswith("nvcc 13.")
        assert details["apex"] == "imports apex, amp_C, fused_layer_norm_cuda, with sm_90"
        assert not imports(prefix, "apex.amp")

    def test_its_bundle_installs_without_a_network_root_or_python(self, built, desk):
        exported = command("export", "bundle", built[0].parents[1], "-o", desk / "env.tar")
        assert exported.returncode == 0, exported.stderr
        bare = bare_path(desk / "bin")
        for program in ("curl", "bzip2"):
            (bare / program).unlink()
        offline = [shutil.which("unshare"), "--net", "--map-current-user"]
        if os.getuid() == 0:
            os.chown(desk, NOBODY, NOBODY)
            offline[2:] = [f"--setuid={NOBODY}", f"--setgid={NOBODY}"]
        steps = "tar -xf env.tar setup.sh && ./setup.sh --compile-only >&2 && rm env.tar"
        steps += " && ./setup.sh --verify --compile-only"
        result = run(*offline, "sh", "-c", steps, cwd=desk, env={"PATH": str(bare)})
        assert result.returncode == 0, result.stdout + result.stderr
        passed = {line.split()[1] for line in result.stdout.splitlines() if line.startswith("passed")}
        assert passed >= {"torch", "gpu-code", "nvcc", "extension", "apex"}
        assert ("Building apex" in result.stderr, (desk / ".gpuenv/env").stat().st_uid == 0) == (False, False)

    def test_nvcc_13_rejects_a_tag(self, built, tmp_path):
        source = shutil.copytree(SOURCE, tmp_path / "apex")
        (source / "csrc/headers.cpp").write_text("")
        words = ("python", "setup.py", "build_ext", "--cpp_ext", "--cuda_ext")
        result = command("run", "-p", built[0], "--", *words, cwd=source)
        assert "Unsupported gpu architecture 'compute_70'" in result.stdout + result.stderr

    @pytest.mark.usefixtures("gpu_on_cpu")
    @pytest.mark.parametrize(
        ("fault", "words"),
        [("", "passed"), ("FusedAdam", "FusedAdam gave a wrong"), ("FusedLayerNorm", "FusedLayerNorm gave a wrong")],
    )
    def test_its_fused_operators_are_held_against_torchs(self, built, monkeypatch, fault, words):
        monkeypatch.setenv("STANDIN_FAULT", fault)
        assert words in checks_of(command("verify", "-p", built[0], "--json"))["apex-kernels"]

    def test_an_apex_installed_without_its_kernels_fails(self, built, tmp_path):
        source = shutil.copytree(SOURCE, tmp_path / "apex")
        options = ("--no-build-isolation", "--no-deps", "--force-reinstall")
        subprocess.run([built[0] / "bin/python", "-m", "pip", "install", *options, source], check=True)
        result = command("verify", "-p", built[0], "--compile-only", "--json")
        assert (result.returncode, checks_of(result)["apex"]) == (
            1,
            "failed: apex was installed without its kernels: there is no module amp_C",
        )
