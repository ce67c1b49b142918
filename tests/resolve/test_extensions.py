"""Sources that need torch to build, and the bounds that a package checks only on import."""

from pathlib import Path

import pytest

from gpuenv.backends.uv.source_traits import traits_of
from gpuenv.model.outcome import Placeholder
from tests.conftest import RTX_3080, pick, version_in
from tests.support.servers.packages import Index, tarball
from tests.support.servers.world import PYTHON, extension_source

PLAIN = "import torch\nfrom torch.utils.cpp_extension import CUDAExtension\n"
CAUGHT = """
try:
    import torch
    if torch.__version__ != "other":
        from torch.utils.cpp_extension import BuildExtension
except ModuleNotFoundError:
    print("going on without kernels")
"""
ON_REQUEST = "import os\nif os.getenv('WITH_KERNELS'):\n    from torch.utils.cpp_extension import CUDAExtension\n"
IN_A_FUNCTION = "def extensions():\n    from torch.utils.cpp_extension import CUDAExtension\n"


def source(name, version, setup=CAUGHT, requires=()):
    """Return the files of a source whose metadata is static, so that uv never asks to build it."""
    lines = [
        "Metadata-Version: 2.4",
        f"Name: {name}",
        f"Version: {version}",
        *(f"Requires-Dist: {r}" for r in requires),
    ]
    return {"PKG-INFO": "\n".join([*lines, ""]), "setup.py": setup, "csrc/kernel.cu": ""}


def sources(lock):
    return [str(each) for each in lock.source_builds]


@pytest.fixture
def index(growing):
    return Index(growing.folder / "simple")


@pytest.fixture
def traits(tmp_path):
    def read(files):
        path = tmp_path / "ops-1.0.tar.gz"
        path.write_bytes(tarball({f"ops-1.0/{name}": text for name, text in files.items()}, "w:gz"))
        return traits_of(path)

    return read


@pytest.mark.parametrize(
    ("files", "needs_torch"),
    [
        ({"setup.py": PLAIN, "a.cpp": ""}, True),
        ({"setup.py": CAUGHT, "a.cu": ""}, True),
        ({"setup.py": IN_A_FUNCTION, "a.cu": ""}, True),
        ({"pyproject.toml": '[build-system]\nrequires = ["cmake", "torch >= 2"]', "a.cu": ""}, True),
        ({"setup.py": ON_REQUEST, "a.cu": ""}, False),
        ({"setup.py": IN_A_FUNCTION}, False),
        ({"pyproject.toml": '[build-system]\nrequires = ["torch"]'}, False),
        ({"setup.py": "# from torch.utils.cpp_extension import x\nimport setuptools", "a.cu": ""}, False),
        ({"setup.py": "print 'torch'", "pyproject.toml": "build-system = 3", "a.cu": ""}, False),
        ({"pyproject.toml": "[build-system]\nrequires = 3\n[tool]\nwheel_stub = 1", "a.cu": ""}, False),
    ],
)
def test_the_syntax_tells_whether_a_source_needs_torch(traits, files, needs_torch):
    assert traits(files).needs_torch == needs_torch


@pytest.mark.parametrize(
    ("script", "standard"),
    [
        ("flags = ['-std=c++14'] if old else ['-std=c++17']", 17),
        ("if HIP_BUILD:\n    flags = ['-std=c++17']\nelse:\n    flags = ['-O3']", None),
        ("flags = ['-std=c++17', f'-std=c++{standard}']", None),
    ],
)
def test_only_a_standard_that_is_fixed_for_cuda_counts(traits, script, standard):
    assert traits({"setup.py": PLAIN + script, "a.cu": ""}).cxx_standard == standard


def test_a_source_without_the_kernels_that_it_names_cannot_be_built(traits):
    assert traits({"setup.py": PLAIN + "sources = ['csrc/scan.cu']"}).placeholder == Placeholder.LACKS_SOURCES


def test_static_metadata_and_a_caught_import_do_not_hide_an_extension(gpuenv, solved, index):
    index.add_sdist("ops", "1.0", source("ops", "1.0", "import pkg_resources, psutil\n" + CAUGHT, ["six"]))
    lock = solved("ops", "--no-torch", *RTX_3080)
    assert (sources(lock), lock.find("ops"), lock.nvcc, pick(lock)[0]) == (["ops 1.0"], None, (12, 8), "2.10.0")
    assert [version_in(lock, name) for name in ("six", "psutil", "setuptools")] == ["1.16.0", "1.0", "81.0.0"]
    assert (lock.request.from_source, gpuenv("check", *RTX_3080).code) == ((), 0)


@pytest.mark.parametrize("specs", [["user"], ["ops", "user"]])
def test_the_release_suits_the_package_that_brings_it(solved, index, specs):
    for version in ("1.0", "2.0"):
        index.add_sdist("ops", version, source("ops", version, requires=["base"]))
    index.add_sdist("base", "1.0", source("base", "1.0"))
    index.add("user", "1.0", ["ops<2"])
    lock = solved(*specs, *RTX_3080)
    assert (sources(lock), lock.platforms[0].no_deps) == (["base 1.0", "ops 1.0"], ("user",))


def test_the_release_suits_the_torch_and_stays_on_a_second_solve(solved, index, growing):
    index.add_sdist("ops", "1.0", source("ops", "1.0"))
    index.add_sdist("ops", "2.0", source("ops", "2.0", requires=["torch>=2.10"]))
    assert sources(solved("ops", "torch==2.6.0", *RTX_3080)) == ["ops 1.0"]
    growing.sdist("ops", "1.5")
    assert sources(solved()) == ["ops 1.0"]
    assert sources(solved("--upgrade", "ops")) == ["ops 1.5"]


def test_the_standard_in_its_setup_holds_torch_back(gpuenv, solved, index):
    index.add_sdist("ops", "0.1", source("ops", "0.1"))
    index.add_sdist("ops", "1.0", source("ops", "1.0", PLAIN + "flags = ['-std=c++17']"))
    result = gpuenv("solve", "ops", "--gpu", "H100")
    assert ("2.11.0 for CUDA" in result.out, "ops 1.0, compiled" in result.out) == (True, True), result.out
    assert "Why not newer  ops 1.0 needs torch<2.13: it is compiled as C++17" in result.out
    refusal = gpuenv("solve", "ops", "torch==2.16.0", "--gpu", "H100", "--json").json
    assert refusal["reason"].startswith("ops 1.0 needs torch<2.13: it is compiled as C++17")
    assert "torch==2.11.0" in refusal["alternatives"][0]["args"]


def test_a_setup_that_python_3_13_breaks_gets_an_earlier_python(solved, index):
    script = CAUGHT + "def version():\n    exec(open('v.py').read())\n    return locals()['v']\n"
    index.add_sdist("ops", "1.0", source("ops", "1.0", script))
    assert solved("ops", *RTX_3080).python == (3, 12)


def test_a_release_whose_fixed_list_lacks_the_card_is_passed_over(gpuenv, index):
    for version in ("1.6.1", "1.7.0"):
        index.add_sdist("causal-conv1d", version, source("causal-conv1d", version))
    result = gpuenv("solve", "causal-conv1d", "--gpu", "V100", "--driver", "535.183")
    assert "causal-conv1d 1.6.1 (1.7.0 is out): a later release compiles only from sm_75 up" in result.out


def test_a_requirement_that_the_build_takes_from_torchs_cuda_follows_it(solved, index):
    name = "transformer-engine-torch"
    index.add_sdist(name, "2.0", source(name, "2.0", requires=["transformer_engine_cu13==2.0"]))
    for major in (12, 13):
        index.add(f"transformer-engine-cu{major}", "2.0")
    lock = solved(name, *RTX_3080)
    assert (version_in(lock, "transformer-engine-cu12"), lock.find("transformer-engine-cu13")) == ("2.0", None)


def test_it_is_built_against_the_locked_torch_and_fails_without_kernels(gpuenv, index, tmp_path, monkeypatch):
    monkeypatch.setenv("STANDIN_BUILDS", str(log := tmp_path / "builds"))
    log.touch()
    files = extension_source("ops", "1.0")
    files["backend.py"] += "\nassert os.environ['OPS_FORCE_BUILD'] == 'TRUE'\n"
    index.add_sdist("ops", "1.0", files | {"setup.py": 'compiles = os.getenv("OPS_FORCE_BUILD", "FALSE") == "TRUE"'})
    index.add_sdist("idle", "1.0", extension_source("idle", "1.0") | {"cpu-only": ""})
    index.add("user", "1.0", ["ops"])
    result = gpuenv("solve", "user", "--python", PYTHON, *RTX_3080, "--install")
    assert (result.code, log.read_text()) == (0, "ops 2.10.0 8.6\n"), result.err
    assert "ops, as user needs it, and its build needs torch" in result.out
    result = gpuenv("solve", "idle", "--python", PYTHON, *RTX_3080, "--install")
    assert (result.code, "without its CUDA kernels" in result.err) == (4, True)


class TestImportChecks:
    @pytest.fixture(autouse=True)
    def openmmlab(self, index):
        for name, version in map(str.split, ("mmcv 1.7.2", "mmcv 2.1.0", "mmcv 2.2.0", "mmcv-full 1.7.2")):
            index.add_sdist(name, version, source(name, version))
        for name, version in map(str.split, ("mmdet 2.28.2", "mmdet 3.1.0", "mmdet 3.3.0", "mmocr 1.0.1")):
            index.add(name, version, ["six"])
        index.add_sdist("mmcv", "2.0.1", source("mmcv", "2.0.1"))
        index.add("mmengine", "0.10.7")
        index.add("mmengine", "1.0.0")

    @pytest.mark.parametrize(
        ("specs", "mmdet", "built"),
        [
            (["mmcv", "mmdet"], "3.3.0", "mmcv 2.1.0"),
            (["mmdet"], "3.3.0", "mmcv 2.1.0"),
            (["mmdet", "mmocr"], "3.1.0", "mmcv 2.0.1"),
            (["mmcv-full", "mmdet"], "2.28.2", "mmcv-full 1.7.2"),
            (["mmcv", "mmdet<3"], "2.28.2", "mmcv-full 1.7.2"),
        ],
    )
    def test_they_hold_like_requirements(self, solved, specs, mmdet, built):
        lock = solved("torch==2.6.0", *specs, *RTX_3080)
        assert (version_in(lock, "mmdet"), sources(lock), lock.find("mmcv")) == (mmdet, [built], None)
        assert mmdet < "3" or version_in(lock, "mmengine") == "0.10.7"
        assert lock.source_builds[0].variables == {"MMCV_WITH_OPS": "1"}

    def test_a_project_that_pins_the_variant_without_operators_keeps_it(self, solved):
        Path("requirements.txt").write_text("torch==2.6.0\nmmcv==1.7.2\nmmdet==2.28.2\n")
        lock = solved("--from", ".", *RTX_3080)
        assert (sources(lock), version_in(lock, "mmcv")) == ([], "1.7.2")

    def test_a_pin_outside_them_is_refused(self, gpuenv):
        result = gpuenv("solve", "torch==2.6.0", "mmcv==2.2.0", "mmdet", *RTX_3080)
        assert (result.code, "With any version of mmcv" in result.out) == (1, True), result.out
        assert not Path("conda-lock.yml").exists()

    def test_mmcv_1_is_the_variant_without_operators(self, solved):
        lock = solved("torch==2.6.0", "mmcv<2", *RTX_3080)
        assert (sources(lock), version_in(lock, "mmcv")) == ([], "1.7.2")
