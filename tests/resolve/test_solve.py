"""Real solvers against the loopback world."""

from pathlib import Path

import pytest
import yaml

from gpuenv.model.gpu_facts import Evidence
from tests.conftest import RTX_3080, pick, version_in
from tests.support.servers.world import PYTHON, UNCATALOGUED

pytestmark = pytest.mark.usefixtures("world")


def environment_file():
    return yaml.safe_load(Path("environment.yml").read_text())


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--gpu 3080 --driver 550.120", ("2.10.0", "12.8", "pypi")),
        ("--gpu 3080 --driver 550.120 --source conda", ("2.10.0", "12.9", "conda-forge")),
        ("--gpu 3080 --driver 550.120 --strict-driver", ("2.6.0", "12.4", "pypi")),
        ("--gpu 3080 --driver 550.120 --cuda 11", ("2.5.1", "11.8", "conda-forge")),
        ("--gpu 3080 --driver 550.120 torch==1.10.2", ("1.10.2", "11.2", "conda-forge")),
        ("--gpu 3080 --glibc 2.17 --source pip", ("2.6.0", "12.4", "pypi")),
        ("--gpu H100 --driver 580.159", ("2.16.0", "13.2", "pypi")),
        ("--gpu H100", ("2.16.0", "13.2", "pypi")),
        ("--gpu V100 --driver 580.159", ("2.10.0", "12.8", "pypi")),
        ("--gpu 2080ti --driver 418", ("1.6.0", "10.1", "conda-forge")),
        ("--gpu T4 --driver 410.79", ("1.2.0", "10.0", "pypi")),
        ("--gpu K80 --driver 470", ("2.0.1", "11.7", "pypi")),
        ("--gpu 12.2 --driver 700", ("2.16.0", "13.2", "pypi")),
    ],
)
def test_picks(solved, arguments, expected):
    assert pick(solved(*arguments.split())) == expected


def test_the_summary_fits_a_screen_and_says_what_why_and_next(gpuenv):
    out = gpuenv("solve", *RTX_3080).out
    assert len(out.splitlines()) <= 24
    for words in (
        "2.10.0 for CUDA 12.8",
        "525.60.13 or newer",
        "2.11.0 (CUDA 13.0, PyPI) needs driver 580",
        "Download",
    ):
        assert words in out
    assert "--torch-index" in out
    assert out.endswith("Next: gpuenv install\n")


def test_environment_yml_hides_a_stale_cuda_home_and_leaves_cuda_path_unset(solved):
    solved(*RTX_3080)
    assert environment_file()["variables"] == {"TORCH_CUDA_ARCH_LIST": "8.6", "CUDA_HOME": ""}


def test_auto_gives_the_same_files_as_the_name(gpuenv, machine):
    gpuenv("solve", *RTX_3080, "-o", "named")
    machine.nvml()
    assert gpuenv("solve", "--gpu", "auto", "-o", "auto").code == 0
    for name in ("conda-lock.yml", "environment.yml"):
        assert Path("auto", name).read_bytes() == Path("named", name).read_bytes()


@pytest.mark.parametrize(
    ("arguments", "name", "version"),
    [
        ("--gpu V100 --source conda", "libcudnn", "9.10.2.21"),
        ("--gpu T4 --source conda", "libcudnn", "9.17.0"),
        ("--gpu K80 --source conda", "cudnn", "8.4.1"),
        ("--gpu 3080 torch==1.10.2", "cudatoolkit", "11.2.0"),
        ("--gpu 4090 torch==1.10.2", "cudatoolkit", "11.8.0"),
        ("--gpu T4 --driver 550", "cuda-nvcc", "12.8.1"),
        ("--gpu T4 --driver 550", "gxx_linux-64", "12.4.0"),
        ("--gpu T4 --source conda", "gxx_linux-64", "14.4.0"),
        ("--gpu T4 --driver 550", "sysroot_linux-64", "2.28"),
        ("--gpu T4 torch==2.1.0", "gxx_linux-64", "11.4.0"),
        ("--gpu T4 torch==2.0.1", "numpy", "1.26.4"),
        ("--gpu T4 torch==2.0.1", "setuptools", "69.5.1"),
        ("--gpu T4 torch==2.11.0", "setuptools", "81.0.0"),
        ("--gpu T4 torch==2.0.1 torchvision", "torchvision", "0.15.2"),
        ("--gpu T4 torch==2.0.1 torchvision==0.2.0", "torchvision", "0.2.0"),
        ("--gpu T4 torchvision==0.16.0", "torch", "2.1.0"),
        ("--gpu T4 --driver 550 transformers", "transformers", "5.19"),
        ("--gpu T4 torch==2.5.1 transformers", "transformers", "4.0"),
        ("--gpu T4 torch==2.0.1 transformers", "transformers", "4.0"),
        ("--gpu T4 legacy", "torch", "2.0.1"),
        ("--gpu T4", "python", "3.13.9"),
        ("--gpu T4 --python 3.14", "python", "3.14.9"),
        ("--gpu T4 compiled", "python", "3.11.9"),
        ("--gpu T4 conda:ffmpeg", "ffmpeg", "7.0"),
        ("--gpu T4 conda:needs-pytorch", "pytorch", "2.10.0"),
    ],
)
def test_the_packages_around_torch(solved, arguments, name, version):
    assert version_in(solved(*arguments.split()), name) == version


def test_a_cuda_that_knows_the_gpu_beats_a_newer_torch(gpuenv, solved):
    assert pick(solved("--gpu", "4090", "--source", "pip", "torch<=2.1")) == ("2.1.0", "12.1", "pypi")
    result = gpuenv("solve", "--gpu", "4090", "torch==2.0.1")
    assert result.code == 0
    assert "CUDA 11.7 predates the GeForce RTX 4090" in result.err
    assert environment_file()["variables"]["TORCH_CUDA_ARCH_LIST"] == "8.6"


def test_it_says_when_extensions_cannot_be_built_or_nvcc_differs(gpuenv):
    assert "--channel nvidia" in gpuenv("solve", "--gpu", "T4", "torch==2.0.1").err
    assert "nvcc is 12.4 and torch's CUDA is 12.6" in gpuenv("solve", "--gpu", "T4", "torch==2.7.1").err


def test_a_driver_beyond_the_tables_is_said_to_be(gpuenv):
    assert "Driver 700 is newer than gpuenv's tables" in gpuenv("solve", "--gpu", "H100", "--driver", "700").err


def test_the_locks_glibc_is_the_highest_of_all_that_a_package_states(solved):
    assert solved("--gpu", "T4", "torch==2.0.1").glibc < (2, 25)
    assert solved("--gpu", "T4", "torch==2.0.1", "conda:ffmpeg").glibc == (2, 25)


class TestOneOwner:
    def test_conda_keeps_torch_and_numpy(self, solved):
        lock = solved(*RTX_3080, "--source", "conda", "trainer")
        assert [package.name for package in lock.managed_by("pip")] == ["trainer"]
        assert environment_file()["dependencies"][-1] == {"pip": ["trainer==1.0"]}

    def test_a_dependent_steps_back_to_accept_condas_torch(self, solved):
        assert version_in(solved(*RTX_3080, "--source", "conda", "picky"), "picky") == "1.0"

    def test_condas_numpy_moves_for_a_wheel(self, solved):
        lock = solved(*RTX_3080, "--source", "conda", "old-numpy")
        assert (lock.find("numpy").manager, version_in(lock, "numpy")) == ("conda", "1.26.4")

    @pytest.mark.parametrize("spec", ["torchvision", "models"])
    def test_torchvision_is_a_cuda_build_from_torchs_source(self, solved, spec):
        lock = solved(*RTX_3080, "--source", "conda", spec)
        assert pick(lock) == ("2.5.1", "11.8", "conda-forge")
        assert lock.find("torchvision").build.startswith("cuda118")

    def test_environment_yml_gives_pip_no_reason_to_replace_torch(self, solved):
        lock = solved(*RTX_3080, "--source", "conda", "uses-pinned", "six")
        assert version_in(lock, "pinned") == "1.0"
        assert environment_file()["dependencies"][-1] == {"pip": ["six==1.16.0"]}
        assert "pip install --no-deps pinned==1.0 uses-pinned==1.0" in Path("environment.yml").read_text()

    def test_no_second_nccl(self, solved):
        lock = solved(*RTX_3080, "--source", "conda", "booster")
        assert (lock.find("nvidia-nccl-cu12"), lock.platforms[0].no_deps) == (None, ("booster",))

    def test_one_ninja(self, solved):
        assert [p.manager for p in solved(*RTX_3080, "ninja").packages if p.name == "ninja"] == ["pip"]


def test_a_release_without_wheels_is_taken_as_source_rather_than_avoided(solved):
    lock = solved(*RTX_3080, "config", "--python", PYTHON)
    assert version_in(lock, "config") == "2.0"
    assert (lock.find("oldie").filename, lock.find("oldie").dependencies) == ("oldie-1.0.tar.gz", {"six": "*"})


def test_a_release_with_wheels_for_other_pythons_is_never_built(solved, tmp_path):
    assert version_in(solved(*RTX_3080, "compiled"), "python") == "3.11.9"
    assert not (tmp_path / "home/compiled").exists()


class TestBeyondTheCatalog:
    def test_a_conda_build_known_only_by_its_recipe(self, gpuenv):
        result = gpuenv("solve", *RTX_3080, "torch==2.9.1", "--json")
        assert result.json["builds"][0]["evidence"] == "declared"
        assert "declared by its recipe" in result.json["warnings"][0]

    def test_a_newer_release_is_inferred_from_its_metadata(self, gpuenv, solved, world, monkeypatch):
        monkeypatch.setenv("PIP_INDEX_URL", f"{world.url}/future")
        lock = solved("--gpu", "H100")
        assert pick(lock) == (UNCATALOGUED, "13.2", "pypi")
        assert (lock.builds[0].evidence, str(lock.builds[0].cudnn)) == (Evidence.INFERRED, "9.30.0")
        assert "inferred" in gpuenv("solve", "--gpu", "H100").err


class TestOtherSources:
    def test_are_not_contacted_unless_named(self, gpuenv, world):
        gpuenv("solve", "--gpu", "V100", "torch==2.11.0")
        assert [path for path in world.requests if not path.startswith(("/simple/", "/conda/conda-forge/"))] == []

    def test_torch_index(self, solved, world):
        lock = solved("--gpu", "V100", "torchvision", "--torch-index", f"{world.url}/whl")
        assert pick(lock) == ("2.14.1", "12.6", "torch-index")
        assert (version_in(lock, "torchvision"), version_in(lock, "numpy")) == ("0.29.1+cu126", "2.2.0")
        assert lock.find("torch").url.startswith(f"{world.url}/whl/torch/")
        assert any(line.startswith("torch @ ") for line in environment_file()["dependencies"][-1]["pip"])

    def test_a_bare_torch_index_takes_no_spec_for_its_value(self):
        from gpuenv.cli.locks.solve import with_optional_values

        flag, spec = with_optional_values(["--torch-index", "numpy"])
        assert (flag.startswith("--torch-index=https://"), spec) == (True, "numpy")

    def test_the_pytorch_channel(self, solved):
        lock = solved(*RTX_3080, "torch==1.13.1", "torchvision", "--channel", "pytorch", "--channel", "nvidia")
        assert pick(lock) == ("1.13.1", "11.7", "pytorch")
        assert (lock.find("torchvision").build, version_in(lock, "mkl")) == ("py39_cu117", "2023.1.0")
        assert environment_file()["channels"] == ["conda-forge", "pytorch", "nvidia"]

    def test_the_nvidia_channel_gives_an_old_nvcc_and_leaves_a_new_one_to_conda_forge(self, solved):
        lock = solved(*RTX_3080, "torch==2.0.1", "--channel", "nvidia")
        assert (version_in(lock, "cuda-nvcc"), version_in(lock, "cuda-cudart-dev")) == ("11.7.99", "11.7.99")
        assert version_in(solved(*RTX_3080, "torch", "--channel", "nvidia", "--upgrade"), "cuda-nvcc") == "12.8.1"
