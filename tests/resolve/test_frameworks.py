"""TensorFlow and JAX, alone and beside torch."""

from pathlib import Path

import pytest

from gpuenv.install.environment import Environment
from gpuenv.runtime.layout import tensorflow_sonames
from tests.conftest import RTX_3080, pick, version_in
from tests.support.servers.world import PYTHON, SITE, tag

pytestmark = pytest.mark.usefixtures("world")


@pytest.mark.parametrize(
    ("arguments", "expected", "packages"),
    [
        (
            "tensorflow==2.3.0 --gpu V100 --driver 418.87",
            "2.3.0 10.1",
            "cudatoolkit=10.1.0 cudnn=7.6.5 protobuf=3.20.3",
        ),
        ("tensorflow-gpu==2.0.0 --gpu T4 --driver 410.79", "2.0.0 10.0", "tensorflow-gpu=2.0.0 cudatoolkit=10.0.0"),
        ("tensorflow --gpu T4 --driver 410.79", "2.0.0 10.0", "tensorflow-gpu=2.0.0"),
        ("tensorflow<2.6 --gpu 3080", "2.5.0 11.2", "cudnn=8.9.7 nvidia-cuda-nvcc-cu11=11.8.89"),
        ("tensorflow --gpu K80", "2.10.0 11.2", "cudnn=8.4.1"),
        ("tensorflow[and-cuda] --gpu V100 --driver 580", "2.22.0 12.9", "nvidia-cudnn-cu12=9.10.2.21 cuda-nvcc=12.9.1"),
        (
            "tensorflow --gpu H100 --driver 570",
            "2.22.0 12.8",
            "nvidia-cudnn-cu12=9.29.0 nvidia-cuda-runtime-cu12=12.8.1",
        ),
        ("jax --gpu V100 --driver 580", "0.12.1 12.9", "jax-cuda12-plugin=0.12.1 nvidia-cudnn-cu12=9.10.2.21"),
        ("jax --gpu H100 --driver 580", "0.12.1 13.0", "jax-cuda13-plugin=0.12.1 nvidia-cuda-nvcc=13.0.1"),
        ("jax[cuda12] --gpu H100", "0.12.1 12.9", "jax-cuda12-plugin=0.12.1"),
        ("jax==0.5.2 --gpu T4", "0.5.2 12.9", "jax=0.5.2 jaxlib=0.5.1 jax-cuda12-plugin=0.5.1"),
        ("jax==0.4.25 --gpu T4", "0.4.25 12.0", "jaxlib=0.4.25 numpy=1.26.4"),
    ],
)
def test_picks(solved, arguments, expected, packages):
    lock = solved(*arguments.split())
    assert (" ".join(pick(lock)[:2]), lock.find("torch")) == (expected, None)
    assert (
        " ".join(f"{pin.split('=')[0]}={version_in(lock, pin.split('=')[0])}" for pin in packages.split()) == packages
    )


def test_a_dependent_does_not_bring_the_cpu_tensorflow_over_tensorflow_gpu(solved):
    lock = solved("tensorflow-gpu==2.0.0", "tf-models", "--gpu", "T4")
    assert (lock.find("tensorflow"), lock.platforms[0].no_deps) == (None, ("tf-models",))


@pytest.mark.parametrize(
    ("arguments", "cause", "first"),
    [
        ("tensorflow==2.3.0 --gpu T4 --driver 410.79", "needs driver 418.39", "tensorflow==2.0.0"),
        ("tensorflow==2.3.0 --gpu 3080", "no machine code for the GeForce RTX 3080", "tensorflow==2.5.0"),
        ("tensorflow==2.3.0 protobuf>=5 --gpu T4", "Descriptors cannot be created", "tensorflow==2.10.0"),
        ("tensorflow==2.3.0 torch --gpu 3080", "tensorflow 2.3.0 (CUDA 10.1, PyPI) has no", "tensorflow==2.10.0 torch"),
        (
            "torch==2.10.0 tensorflow==2.10.0 --gpu 3080",
            "shares its CUDA libraries",
            "torch==1.10.2 tensorflow==2.10.0",
        ),
    ],
)
def test_refusals(gpuenv, arguments, cause, first):
    result = gpuenv("solve", *arguments.split(), "--json")
    assert (result.code, cause in result.json["reason"]) == (1, True), result.json
    args = result.json["alternatives"][0]["args"]
    assert " ".join(args).startswith(first)
    assert gpuenv("solve", *args).code == 0


@pytest.mark.parametrize("specs", [["torch", "jax", "tensorflow"], ["flax", "tf-models", "trainer"]])
def test_frameworks_share_one_set_of_libraries_also_when_they_arrive_as_dependencies(solved, specs):
    lock = solved(*specs, "--gpu", "H100")
    assert [(b.framework, str(b.cuda), str(b.cudnn)) for b in lock.builds] == [
        (name, "12.8", "9.10.2.21") for name in ("torch", "tensorflow", "jax")
    ]
    assert (version_in(lock, "jax-cuda12-plugin"), lock.find("nvidia-cudnn-cu13")) == ("0.12.1", None)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("torch==2.10.0 jax==0.6.0 --python !=3.10.*", "shares its CUDA libraries and Python with no jax==0.6.0"),
        ("torch==2.10.0 jax==0.6.0 tensorflow", "share no CUDA and Python with each other"),
        ("torch jax==0.4.25 tensorflow", "No torch that runs on the GPU can have tensorflow and jax."),
    ],
)
def test_frameworks_that_go_together_only_in_part_are_refused_for_that(gpuenv, growing, arguments, cause):
    growing.wheel("jaxlib", "0.6.0")
    growing.wheel("jax", "0.6.0", ["jaxlib"])
    for python in ("3.9", "3.10"):
        growing.wheel("jax-cuda12-plugin", "0.6.0", ["nvidia-cudnn-cu12>=9.1; extra == 'with-cuda'"], tag(python))
    result = gpuenv("solve", *arguments.split(), "--gpu", "H100", "--json")
    assert (result.code, cause in result.json["reason"]) == (1, True), result.json["reason"]


def test_an_add_on_that_arrives_as_a_dependency_brings_torch(solved):
    lock = solved("jax", "only-scatter", "--gpu", "H100")
    assert ([build.framework for build in lock.builds], lock.source_builds[0].name) == (
        ["torch", "jax"],
        "torch-scatter",
    )


def test_the_sonames_of_a_release_with_one_version_for_most_libraries():
    config = '#define TF_CUDA_VERSION "10.1"\n#define TF_CUDA_LIB_VERSION "10"\n#define TF_CUDNN_VERSION "7"\n'
    names = tensorflow_sonames(config)
    assert (names[0], names[1], names[-1]) == ("libcudart.so.10.1", "libcublas.so.10", "libcudnn.so.7")


class TestInstalled:
    @pytest.fixture(autouse=True)
    def installed(self, gpuenv, world):
        result = gpuenv("solve", "tensorflow", *RTX_3080, "--python", PYTHON, "--install")
        assert result.code == 0, result.err
        # The world's nvcc only tells its version, and its wheels do not mark programs as such.
        Path(".gpuenv/env/bin/nvcc").unlink()
        Path(".gpuenv/env", SITE, "nvidia/cuda_nvcc/bin/ptxas").chmod(0o755)

    def failures(self, gpuenv, *arguments):
        checks = gpuenv("verify", "--json", *arguments).json["checks"]
        return {check["name"]: check["detail"] for check in checks if check["status"] == "failed"}

    def test_the_loader_gets_only_cuda_libraries_and_xla_its_folder(self, monkeypatch):
        monkeypatch.setenv("XLA_FLAGS", "--mine")
        variables = Environment.at().variables()
        folder, mine = variables["XLA_FLAGS"].removeprefix("--xla_gpu_cuda_data_dir=").split()
        assert (mine, "TORCH_CUDA_ARCH_LIST" in variables) == ("--mine", False)
        assert [Path(folder, name).exists() for name in ("bin/ptxas", "nvvm/libdevice/libdevice.10.bc")] == [True, True]
        assert len({path.resolve() for path in Path(variables["LD_LIBRARY_PATH"].split(":")[0]).iterdir()}) == 7
        assert "gpuenv install --builds-only" in Path("environment.yml").read_text()

    def test_a_library_that_is_missing_or_comes_from_outside(self, gpuenv, machine):
        assert self.failures(gpuenv) == {}
        Path(".gpuenv/env", SITE, "nvidia/cuda_runtime/lib/libcufft.so.11").unlink()
        assert "libcufft.so.11 is missing" in self.failures(gpuenv)["tensorflow-libraries"]
        machine.write("libcufft.so.11", "")
        assert "outside the environment" in self.failures(gpuenv)["tensorflow-libraries"]

    def test_ptxas_must_know_the_card(self, gpuenv):
        assert self.failures(gpuenv, "--gpu", "H100") == {
            "tensorflow-ptxas": "ptxas 12.9 cannot compile for the H100 (sm_90)"
        }

    def test_falling_back_to_the_cpu_is_a_failure(self, gpuenv, machine):
        machine.nvml()
        assert "would run on the CPU" in self.failures(gpuenv)["tensorflow-gpu"]


def test_a_second_framework_that_does_not_solve_is_not_said_to_want_a_newer_torch(gpuenv):
    result = gpuenv("solve", "torch", "jax==0.4.25", "--gpu", "RTX 3080", "--driver", "550.120")
    assert (result.code, result.out.splitlines()[0]) == (
        1,
        "jax==0.4.25 cannot be installed with any torch that runs on the GPU.",
    )
