import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from gpuenv.errors import InputError
from gpuenv.lock.file import read_lock
from gpuenv.lock.untrusted import check_recipe
from gpuenv.rules.recipes import recipe_for
from gpuenv.runtime.probe.frameworks.extension import first_error
from gpuenv.runtime.setup.sources.build import build_variables, gencode_flags, job_count
from tests.conftest import RTX_3080, pick, version_in
from tests.support.gpu.binaries import library
from tests.support.servers.packages import tarball
from tests.support.servers.world import PYTHON, SITE, extension_source

pytestmark = pytest.mark.usefixtures("world")
HERE = (*RTX_3080, "--python", PYTHON)
PREFIX = Path(".gpuenv/env")


def sources(lock):
    return [str(source) for source in lock.source_builds]


class TestSolving:
    def test_apex_is_a_pinned_revision_with_torchs_nvcc_and_never_pypis(self, solved, world):
        lock = solved("torch", "apex", *RTX_3080)
        assert (pick(lock), lock.nvcc, sources(lock)) == (("2.10.0", "12.8", "pypi"), (12, 8), ["apex 25.04"])
        assert (len(lock.source_builds[0].sha256), lock.find("apex"), lock.source_builds[0].known) == (64, None, True)
        assert not any("/apex/" in path for path in world.requests)
        comments, _, body = Path("environment.yml").read_text().partition("\nname:")
        assert "apex" not in body
        assert 'gpuenv install --builds-only -p "$CONDA_PREFIX"' in comments

    @pytest.mark.parametrize("spec", ["apex==0.1", "apex[amp]", "nvidia-apex", "Apex", "megatron"])
    def test_other_ways_to_ask_for_it(self, solved, spec):
        lock = solved(spec, *RTX_3080)
        assert (sources(lock), lock.find("apex")) == (["apex 25.04"], None)

    def test_pip_is_kept_from_fetching_apex_for_a_dependent(self, solved):
        assert solved("megatron", *RTX_3080).platforms[0].no_deps == ("megatron",)

    def test_it_steps_back_to_a_known_pair_and_says_why(self, gpuenv):
        result = gpuenv("solve", "apex", "torch<2.12", "--gpu", "H100", "--json").json
        assert (result["builds"][0]["version"], result["warnings"]) == ("2.10.0", [])
        assert "2.11.0 (CUDA 13.0, PyPI) is not known to build apex" in result["why_not_newer"]
        untried = gpuenv("solve", "apex", "torch==2.11.0", "--gpu", "H100").err
        assert "apex 6424da3b4faa is untried with torch 2.11.0" in untried

    @pytest.mark.parametrize(
        ("spec", "torch", "revision"),
        [
            ("apex", "2.16.0", "6424da3b4faa"),
            ("apex>=25.04", "2.16.0", "6424da3b4faa"),
            ("apex[amp]", "2.10.0", "25.04"),
        ],
    )
    def test_cuda_13_gets_a_revision_that_its_nvcc_accepts(self, solved, spec, torch, revision):
        lock = solved(spec, "--gpu", "H100", "--driver", "580.159")
        assert (pick(lock)[0], sources(lock)) == (torch, [f"apex {revision}"])

    @pytest.mark.parametrize("spec", ["apex[amp]", "apex==25.04"])
    def test_a_tag_is_refused_for_cuda_13(self, gpuenv, spec):
        result = gpuenv("solve", spec, "torch==2.11.0", "--gpu", "H100")
        assert (result.code, "the nearest, 25.04, needs torch>=2.4,<2.12 and CUDA<13" in result.out) == (1, True)

    def test_an_earlier_lock_of_a_tag_for_cuda_13_stops_before_the_build(self, solved):
        lock = solved("apex", "torch==2.11.0", "--gpu", "H100")
        earlier = lock.with_changes(source_builds=(replace(lock.source_builds[0], version="25.04"),))
        assert earlier.problems(lock.targets[0]) == ["apex 25.04 cannot be built with CUDA 13.0. Run `gpuenv solve`."]

    def test_an_earlier_lock_of_a_torch_that_cannot_build_the_addon_stops_too(self, solved):
        lock = solved("apex", "torch==2.11.0", "--gpu", "H100")
        earlier = lock.with_changes(source_builds=(replace(lock.source_builds[0], name="byteps", version="0.2.5"),))
        (problem,) = earlier.problems(lock.targets[0])
        assert problem.startswith("byteps cannot be built with torch 2.11.0: it includes THC/THC.h")

    def test_the_users_own_source_is_not_held_to_the_limits_of_the_published_one(self, gpuenv, solved, world):
        address = f"{world.url}/simple/byteps/byteps-0.2.5.tar.gz"
        assert sources(solved(f"byteps @ {address}", "--gpu", "B200")) == ["byteps"]
        assert gpuenv("check", "--gpu", "B200").code == 0

    def test_an_earlier_locks_commit_needs_no_hash(self, solved):
        source = solved("apex", "--gpu", "H100").source_builds[0]
        check_recipe(replace(source, location=source.location.replace(source.version, "e13873de" * 5)))
        for location in (source.location.replace("NVIDIA", "other"), source.location.replace(source.version, "master")):
            with pytest.raises(InputError, match="gives no hash"):
                check_recipe(replace(source, location=location))

    @pytest.mark.parametrize(("version", "has_amp"), [("25.05", True), ("25.07", False)])
    def test_conda_forges_apex_has_amp_up_to_25_05(self, version, has_amp):
        assert (version in SpecifierSet(recipe_for("apex").conda_extras["amp"])) == has_amp

    def test_flash_attn_is_locked_for_blackwell_only_with_code_for_it(self, gpuenv, solved):
        refusal = gpuenv("solve", "flash-attn<2.7", "--gpu", "B200", "--json").json
        assert refusal["reason"].startswith("flash-attn 2.5.8 has no code for Blackwell. The B200 (sm_100) needs")
        assert "flash-attn" in refusal["alternatives"][0]["args"]
        assert sources(solved("--build", "flash-attn<2.7", "--gpu", "A100")) == ["flash-attn 2.5.8"]
        check = gpuenv("check", "--gpu", "B200")
        assert (check.code, "has no code for Blackwell" in check.out) == (1, True)
        assert sources(solved("flash-attn", "--build", "flash-attn", "--gpu", "B200")) == ["flash-attn 2.8.3"]

    def test_a_release_that_compiles_for_kepler_is_kept_below_cuda_12(self, gpuenv, solved):
        refusal = gpuenv("solve", "torch-cluster==1.5.9", "torch==2.10.0", *RTX_3080)
        assert (refusal.code, "1.5.9, which compiles for sm_35" in refusal.out) == (1, True)
        lock = solved("torch-cluster==1.5.9", "--nvcc", "11.8", *RTX_3080)
        check_recipe(lock.source_builds[0])
        assert (lock.cuda, lock.source_builds[0].variables["NVCC_FLAGS"]) == ((11, 8), "{gencode}")

    def test_it_steps_back_from_a_torch_without_an_nvcc_of_its_minor(self, gpuenv):
        result = gpuenv("solve", "apex", "torch<2.8", "--source", "pip", *RTX_3080, "--json").json
        assert (result["builds"][0]["version"], result["source_builds"][0]["version"]) == ("2.6.0", "25.04")
        assert "no nvcc 12.6" in result["why_not_newer"]

    def test_conda_forges_apex_is_taken_only_when_it_has_kernels(self, solved, gpuenv):
        lock = solved("apex", "torch==2.9.1", *RTX_3080)
        assert (version_in(lock, "nvidia-apex"), sources(lock)) == ("25.04", [])
        assert "no nvcc 11.8" in gpuenv("solve", "apex", "torch==2.5.1", *RTX_3080).out

    def test_a_prebuilt_add_on_decides_between_the_routes(self, solved):
        lock = solved("flash-attn", *RTX_3080)
        assert (pick(lock)[2], version_in(lock, "flash-attn"), sources(lock)) == ("conda-forge", "2.8.3", [])
        assert sources(solved("--build", "flash-attn", *RTX_3080)) == ["flash-attn 2.8.3"]

    def test_source_is_the_fallback_when_the_prebuilt_does_not_solve(self, solved):
        assert sources(solved("flash-attn==2.8.3", "compiled", *RTX_3080)) == ["flash-attn 2.8.3"]

    @pytest.mark.parametrize("gpu", ["V100", "T4"])
    def test_flash_attn_needs_ampere(self, gpuenv, gpu):
        result = gpuenv("solve", "flash-attn", "--gpu", gpu, "--json")
        assert (result.code, "needs compute capability 8.0" in result.json["reason"]) == (1, True)
        assert [alternative["args"][:2] for alternative in result.json["alternatives"]] == [["torch", "--gpu"]]

    def test_an_add_on_of_cuda_11_days_names_the_channel_with_its_nvcc(self, gpuenv):
        result = gpuenv("solve", "horovod", *RTX_3080, "--json")
        suggestion = result.json["alternatives"][-1]
        assert (result.code, suggestion["solved"], "nvidia" in suggestion["args"]) == (1, False, True)

    @pytest.mark.parametrize(("name", "torch"), [("horovod", "2.0.1"), ("byteps", "1.10.2")])
    def test_and_with_that_channel_it_solves(self, solved, name, torch):
        lock = solved(name, *RTX_3080, "--channel", "nvidia", "--channel", "pytorch")
        assert (pick(lock)[0], lock.nvcc, lock.source_builds[0].name) == (torch, (11, 7), name)

    def test_a_torch_that_an_add_on_cannot_be_built_with_is_refused_with_the_reason(self, gpuenv):
        result = gpuenv("solve", "byteps", "torch==2.0.1", "--nvcc", "11.7", *RTX_3080)
        assert (result.code, "needs torch<1.11: it includes THC/THC.h" in result.out) == (1, True)

    @pytest.mark.parametrize(("gpu", "version"), [("H100", "0.0.35"), ("V100", "0.0.34")])
    def test_xformers_comes_as_a_wheel_that_suits_torch_and_the_gpu(self, solved, gpu, version):
        lock = solved("xformers", "--gpu", gpu)
        assert (pick(lock)[0], version_in(lock, "xformers"), sources(lock)) == ("2.10.0", version, [])

    def test_a_sources_requirements_come_from_its_metadata(self, solved):
        lock = solved("deepspeed", *RTX_3080)
        assert (sources(lock), version_in(lock, "six"), lock.find("low")) == (["deepspeed 0.20.0"], "1.16.0", None)
        assert version_in(solved("deepspeed[x]", *RTX_3080), "low") == "2.0"
        assert sources(solved("deepspeed", "torch==2.1.0", *RTX_3080)) == ["deepspeed 0.9.0"]

    def test_an_add_on_that_another_package_needs(self, solved):
        assert sources(solved("graphs", *RTX_3080)) == ["torch-scatter 2.0.9"]
        assert sources(solved("torch-sparse", "--upgrade", *RTX_3080)) == ["torch-scatter 2.1.2", "torch-sparse 0.6.18"]

    def test_an_unknown_extension_is_compiled_without_being_told(self, gpuenv):
        result = gpuenv("solve", "homemade", *HERE, "torch==2.10.0")
        assert "From source    homemade 1.0, compiled at install" in result.out
        assert "Running the build code" not in result.err

    @pytest.mark.parametrize(
        ("arguments", "words"),
        [
            (["--build", "./absent"], "no setup.py or pyproject.toml"),
            (["apex[all]"], "no extra 'all'"),
            (["--build-from", "apex=absent", "--install"], "existing folder or archive"),
            (["--build-from", "apex=."], "it is not locked"),
        ],
    )
    def test_bad_input(self, gpuenv, arguments, words):
        result = gpuenv("solve", *RTX_3080, *arguments)
        assert (result.code, words in result.err) == (2, True), result.err


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """Returns the builds so far: name, torch and architectures."""
    log = tmp_path / "builds"
    log.touch()
    monkeypatch.setenv("STANDIN_BUILDS", str(log))
    return lambda: log.read_text().splitlines()


def checkout(folder, name):
    folder.mkdir(parents=True)
    for filename, content in extension_source(name, "1.0").items():
        (folder / filename).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


class TestBuilding:
    def test_a_wheel_is_built_once_for_each_torch(self, gpuenv, builds):
        result = gpuenv("solve", "torch-scatter", *HERE, "--install")
        assert result.code == 0, result.err
        assert (gpuenv("install").code, gpuenv("install", "-p", "second", "--offline").code) == (0, 0)
        assert Path("second", SITE, "torch_scatter/_C.so").exists()
        assert builds() == ["torch-scatter 2.10.0 8.6"]
        assert gpuenv("solve", "torch-scatter", *HERE, "--source", "conda", "--install").code == 0
        assert len(builds()) == 2

    def test_a_wheel_without_a_targets_code_is_not_installed(self, gpuenv, builds):
        result = gpuenv("solve", "--build", "homemade", *HERE, "--gpu", "H100", "--install")
        assert (result.code, builds()) == (4, ["homemade 2.10.0 8.6;9.0"])
        assert "_C.so has no code for the H100" in result.err

    def test_the_users_folder_moves_with_the_lock_and_is_rebuilt_when_it_changes(self, gpuenv, builds):
        checkout(Path("repo/my ops"), "ops")
        assert gpuenv("solve", "--build", "repo/my ops", "-o", "repo", *HERE).code == 0
        assert '"location": "my ops"' in Path("repo/conda-lock.yml").read_text()
        shutil.move("repo", "moved")
        before = sorted(Path("moved/my ops").rglob("*"))
        assert [gpuenv("install", "moved").code for _ in range(2)] == [0, 0]
        assert (len(builds()), sorted(Path("moved/my ops").rglob("*"))) == (1, before)
        Path("moved/my ops/kernel.cu").write_text("// changed")
        assert (gpuenv("install", "moved").code, len(builds())) == (0, 2)

    @pytest.mark.parametrize(
        ("fault", "words"), [("broken", "kernel.cu(3): error: identifier"), ("cpu-only", "without its CUDA kernels")]
    )
    def test_a_failed_build_shows_its_first_error_and_leaves_the_last_environment(self, gpuenv, builds, fault, words):
        folder = checkout(Path("ops"), "ops")
        gpuenv("solve", "--build", "ops", *HERE, "--install")
        good = PREFIX.resolve()
        (folder / fault).touch()
        result = gpuenv("install")
        assert (result.code, words in result.err, PREFIX.resolve()) == (4, True, good), result.err
        assert ("ops: [1/2] kernel.cu\nops: other.cpp\n" in result.err) == (fault == "broken")
        assert Path(result.err.rpartition("Log: ")[2].strip()).stat().st_size > 0
        assert (good / SITE / "ops/_C.so").exists()

    def test_build_from_takes_an_archive_in_place_of_the_download(self, gpuenv, builds, world):
        gpuenv("solve", "torch-scatter", *HERE)
        files = {f"mine/{name}": content for name, content in extension_source("torch-scatter", "7.0").items()}
        Path("mine.tar.gz").write_bytes(tarball(files, "w:gz"))
        assert "does not build from source" in gpuenv("install", "--build-from", "apex=mine.tar.gz").err
        assert gpuenv("install", "--build-from", "torch_scatter=mine.tar.gz").code == 0
        assert (PREFIX / SITE / "torch_scatter-7.0.dist-info").exists()

    def test_a_source_that_cannot_be_fetched_stops_before_the_packages(self, gpuenv, world):
        gpuenv("solve", "apex", *HERE)
        world.requests.clear()
        result = gpuenv("install", "--offline")
        assert (result.code, "--build-from apex=" in result.err, PREFIX.parent.exists()) == (4, True, False)

    def test_a_stale_extension_does_not_survive_an_install(self, gpuenv, builds):
        gpuenv("solve", "torch-scatter", *HERE, "--install")
        stale = PREFIX / SITE / "torch_scatter/_C.so"
        stale.write_bytes(library("sm_86", source="extern int _ZN2at5stale; int *use = &_ZN2at5stale;"))
        checks = gpuenv("verify", "--json").json["checks"]
        assert "built for another torch" in next(
            check["detail"] for check in checks if check["name"] == "torch-scatter"
        )
        assert "made anew" in gpuenv("install").err
        assert stale.read_bytes() == library("sm_86")

    def test_builds_only_finishes_an_environment_of_another_installer(self, gpuenv, builds):
        gpuenv("solve", *HERE, "conda:wheel", "--install")
        other = PREFIX.resolve()
        gpuenv("solve", "torch-scatter", *HERE, "--source", "conda")
        assert gpuenv("install", "--builds-only", "-p", other).code == 2
        gpuenv("solve", "torch-scatter", *HERE, "--upgrade")
        assert gpuenv("install", "--builds-only", "-p", other).code == 0
        assert (other / SITE / "torch_scatter/_C.so").exists()
        assert sources(read_lock(other / "share/gpuenv")) == ["torch-scatter 2.1.2"]


def test_cmakes_error_is_the_first_and_not_pips():
    log = "  CMake Error at gloo/CMakeLists.txt:1 (x):\n    Too old.\n\nerror: subprocess-exited-with-error\n"
    assert first_error(log) == "CMake error at gloo/CMakeLists.txt:1 (x): Too old."


def test_jobs_are_bounded_by_memory():
    assert [job_count(64, gigabytes << 30, 9) for gigabytes in (4, 32, 1024)] == [1, 3, 64]


@pytest.fixture
def building(monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.6;8.9;12.0+PTX")
    monkeypatch.setenv("MAX_JOBS", "5")
    monkeypatch.setenv("CUDA_HOME", "/opt/toolkit")
    return {"variables": {}, "offline": False, "gigabytes_per_job": 1, "kernels": True}


def test_a_recipes_variables_are_filled_in(building):
    variables = build_variables(building | {"variables": {"A": "{major_archs} {archs} -j{jobs} {cuda_home} {other}"}})
    assert variables["A"] == "80;120 86,89,120 -j5 /opt/toolkit {other}"
    assert list(gencode_flags("12.0+PTX")) == [f"-gencode=arch=compute_120,code={k}_120" for k in ("sm", "compute")]
    assert variables["PATH"].split(":")[1] == "/opt/toolkit/bin"


def test_a_build_sees_none_of_the_users_secrets(building, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    assert "hf_secret" not in build_variables(building).values()


@pytest.mark.parametrize("offline", [False, True])
def test_a_build_with_a_recipe_cannot_download(building, world, offline):
    code = f"import urllib.request; urllib.request.urlopen('{world.url}/simple/six/')"
    variables = build_variables(building | {"offline": offline})
    assert subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True).returncode == offline


def test_an_add_on_that_has_wheels_is_compiled_from_its_archive_beside_other_packages(solved, growing):
    growing.sdist("xformers", "0.0.37")
    lock = solved(f"xformers @ {growing.url}/simple/xformers/xformers-0.0.37.tar.gz", "trainer", "--gpu", "H100")
    assert (sources(lock), lock.find("trainer").version) == (["xformers"], "1.0")
