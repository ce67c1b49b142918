"""Families, packages that share files, and names that PyPI does not really have."""

from pathlib import Path

import pytest

from tests.conftest import RTX_3080, pick, version_in
from tests.support.gpu.binaries import library
from tests.support.servers.packages import Index, wheel
from tests.support.servers.world import PYTHON, extension_source

H100 = ("--gpu", "H100", "--driver", "580.159")
RAISES = "raise ImportError('This only holds the name.')\n"
STUB = '[build-system]\nrequires = ["wheel-stub"]\nbuild-backend = "wheel_stub.buildapi"\n'


@pytest.fixture
def index(growing):
    return Index(growing.folder / "simple")


def wheels(lock, prefix):
    return [f"{package.name} {package.version}" for package in lock.packages if package.name.startswith(prefix)]


def add_compiled(index, name, version, requires=(), code="sm_60 sm_75 sm_80 sm_90", folder=None):
    """Publish a wheel with one library, which holds the name and version so that no two are alike."""
    content = library(code) + f"{name} {version}".encode()
    index.add(name, version, requires, "py3-none-manylinux1_x86_64", {f"{folder or name}/libcuda_ops.so": content})


def info(name, version="1.0"):
    return {"PKG-INFO": f"Metadata-Version: 2.4\nName: {name}\nVersion: {version}\n"}


class TestSharedFiles:
    @pytest.fixture(autouse=True)
    def pairs(self, index):
        for name in ("opencv-python", "opencv-python-headless", "opencv-contrib-python"):
            for version in ("4.8", "4.9"):
                index.add(name, version)
            index.add(f"needs-{name}", "1.0", [name])
        for version in ("1.9", "2.0", "2.1"):
            index.add("onnxruntime", version)
        for version in ("1.8", "2.0"):
            add_compiled(index, "onnxruntime-gpu", version)
        index.add("speech", "1.0", ["onnxruntime<2"])

    def test_the_gpu_build_stands_in_and_keeps_to_the_range(self, gpuenv, solved):
        result = gpuenv("solve", "speech", "onnxruntime-gpu", *RTX_3080)
        assert "onnxruntime-gpu in place of onnxruntime, which speech needs" in result.out
        assert wheels(solved(), "onnxruntime") == ["onnxruntime-gpu 1.8"]
        comments, _, body = Path("environment.yml").read_text().partition("\nname:")
        assert ("speech" in body, "pip install --no-deps speech==1.0" in comments) == (False, True)

    def test_a_package_that_is_replaced_is_not_called_held_back(self, gpuenv):
        result = gpuenv("solve", "onnxruntime", "onnxruntime-gpu", *RTX_3080)
        assert ("in place of onnxruntime:" in result.out, "Held back" in result.out) == (True, False)

    @pytest.mark.parametrize(
        ("specs", "kept"),
        [
            (["opencv-python-headless", "needs-opencv-python"], "opencv-python-headless 4.9"),
            (["opencv-python", "needs-opencv-python-headless"], "opencv-python 4.9"),
            (["opencv-python==4.8", "needs-opencv-contrib-python"], "opencv-contrib-python 4.8"),
            (["opencv-python==4.8", "opencv-python-headless==4.9"], "opencv-python 4.8"),
        ],
    )
    def test_the_superset_stays_or_else_the_one_that_is_named(self, solved, specs, kept):
        assert wheels(solved(*specs, *RTX_3080), "opencv") == [kept]

    def test_the_frameworks_library_stays(self, solved, index):
        index.add("nvidia-cudnn-cu12", "9.99")
        lock = solved("torch==2.11.0", "nvidia-cudnn-cu12", *H100)
        assert [name.split()[0] for name in wheels(lock, "nvidia-cudnn")] == ["nvidia-cudnn-cu13"]

    def test_tensorflow_stands_in_for_its_cpu_build(self, solved, index):
        version = version_in(solved("tensorflow", *RTX_3080), "tensorflow")
        index.add("tensorflow-cpu", version)
        index.add("tensorflow-cpu", "99.0")
        index.add("models-on-cpu", "1.0", ["tensorflow-cpu"])
        assert wheels(solved("tensorflow", "models-on-cpu", *RTX_3080), "tensorflow") == [f"tensorflow {version}"]

    def test_an_overlap_that_no_table_lists_is_found_in_the_file_lists(self, gpuenv, solved, index):
        for name in ("engine", "engine-turbo"):
            add_compiled(index, name, "1.0", folder="engine")
            index.add(f"needs-{name}", "1.0", [name])
        lock = solved("engine-turbo", "needs-engine", *RTX_3080)
        assert (wheels(lock, "engine"), lock.platforms[0].no_deps) == (["engine-turbo 1.0"], ("needs-engine",))
        assert list(lock.find("needs-engine").dependencies) == ["engine-turbo"]
        for specs in (["engine", "engine-turbo"], ["needs-engine", "needs-engine-turbo"]):
            result = gpuenv("solve", "torch==2.6.0", *specs, "--python", "3.12", *RTX_3080)
            assert (result.code, "engine and engine-turbo write the same files" in result.out) == (1, True), result.out

    def test_a_shared_namespace_is_no_overlap(self, solved, index):
        for name in ("acme-a", "acme-b"):
            files = {"acme/__init__.py": f"# {name}", f"acme/{name}.so": library(), "tests/lib.so": name}
            index.add(name, "1.0", tag="py3-none-manylinux1_x86_64", files=files)
        assert wheels(solved("acme-a", "acme-b", *RTX_3080), "acme") == ["acme-a 1.0", "acme-b 1.0"]

    def test_conda_and_a_wheel_do_not_share_files_either(self, gpuenv, solved, growing):
        growing.conda("py-opencv", "4.9", depends=["python"])
        growing.conda("onnxruntime", "2.0", depends=["python"])
        assert wheels(solved("conda:py-opencv", "needs-opencv-python-headless", *RTX_3080), "opencv") == []
        result = gpuenv("solve", "conda:onnxruntime", "onnxruntime-gpu", *RTX_3080)
        assert (result.code, "onnxruntime and onnxruntime-gpu write the same files" in result.out) == (1, True)


class TestFamilies:
    @pytest.fixture(autouse=True)
    def cupy(self, index):
        index.add_sdist("cupy", "14.0", {"setup.py": "raise SystemExit('It was built.')", "cupy/a.py": ""})
        for name, versions in {
            "cupy-cuda11x": "12.0 13.0",
            "cupy-cuda12x": "13.0 14.0",
            "cupy-cuda13x": "14.0",
        }.items():
            for version in versions.split():
                add_compiled(index, name, version, ["six; extra == 'all'"])
        index.add("arrays", "1.0", ["cupy<14"])

    @pytest.mark.parametrize(
        ("arguments", "member"),
        [
            (["cupy", *RTX_3080], "cupy-cuda12x 14.0"),
            (["cupy", *H100], "cupy-cuda13x 14.0"),
            (["cupy", "torch==2.6.0", *H100], "cupy-cuda12x 14.0"),
            (["cupy", "--no-torch", "--gpu", "P100", "--driver", "580.159"], "cupy-cuda12x 14.0"),
            (["cupy", "--no-torch", "--gpu", "T4", "--driver", "470.256"], "cupy-cuda11x 13.0"),
            (["cupy==12.0", "--no-torch", *RTX_3080], "cupy-cuda11x 12.0"),
            (["arrays", *RTX_3080], "cupy-cuda12x 13.0"),
            (["arrays", "cupy-cuda11x", *RTX_3080], "cupy-cuda11x 13.0"),
        ],
    )
    def test_the_plain_name_picks_the_member(self, solved, arguments, member):
        lock = solved(*arguments)
        assert (wheels(lock, "cupy"), lock.request.specs[0]) == ([member], arguments[0])
        assert member.split()[0] in [addition.name for addition in lock.additions]

    def test_a_member_that_cannot_run_gives_way_to_the_next(self, solved, index):
        add_compiled(index, "cudf-cu13", "26.0", code="sm_100")
        add_compiled(index, "cudf-cu12", "26.0")
        assert wheels(solved("cudf", *H100), "cudf") == ["cudf-cu12 26.0"]

    def test_a_plain_name_that_is_a_gpu_build_comes_first(self, solved, index):
        add_compiled(index, "faiss-gpu", "2.0", code="sm_90")
        add_compiled(index, "faiss-gpu-cu12", "2.0", code="sm_80")
        assert wheels(solved("faiss-gpu", *H100), "faiss") == ["faiss-gpu 2.0"]
        assert wheels(solved("faiss-gpu", *RTX_3080), "faiss") == ["faiss-gpu-cu12 2.0"]

    def test_the_refusal_of_a_member_offers_the_right_one(self, gpuenv, solved, index):
        add_compiled(index, "cudf-cu13", "26.0", code="sm_100")
        add_compiled(index, "cudf-cu12", "25.0")
        refusal = gpuenv("solve", "cudf-cu13==26.0", *RTX_3080, "--json").json
        assert refusal["alternatives"][0]["description"].startswith("With cudf-cu12 in place of cudf-cu13")
        assert wheels(solved(*refusal["alternatives"][0]["args"]), "cudf") == ["cudf-cu12 25.0"]

    def test_the_member_gets_the_extras_and_stays_in_the_next_solve(self, solved, index, growing):
        assert version_in(solved("cupy[all]", *RTX_3080), "six") == "1.16.0"
        add_compiled(index, "cupy-cuda12x", "15.0")
        growing.wheel("anything", "1.0")
        assert wheels(solved(), "cupy") == ["cupy-cuda12x 14.0"]
        assert wheels(solved("--upgrade", "cupy"), "cupy") == ["cupy-cuda12x 15.0"]

    def test_condas_own_build_serves_the_plain_name(self, solved, growing):
        growing.conda("cupy", "13.0", depends=["python"])
        assert wheels(solved("conda:cupy", "arrays", *RTX_3080), "cupy") == ["cupy 13.0"]


class TestPlaceholders:
    @pytest.mark.parametrize(
        "files",
        [
            {"setup.py": "import setuptools", "hollow/__init__.py": RAISES},
            {"setup.py": "class Install:\n    def run(self):\n        raise Exception('Use conda.')"},
            {"setup.py": "import sys\nif 'sdist' in sys.argv:\n    pack()\nelse:\n    raise RuntimeError"},
            None,
        ],
    )
    def test_one_that_only_raises_is_refused(self, gpuenv, index, files):
        if files:
            index.add_sdist("hollow", "1.0", info("hollow") | files)
        else:
            index.add("hollow", "1.0", files={"hollow/__init__.py": RAISES})
        result = gpuenv("solve", "hollow", *RTX_3080)
        assert (result.code, "PyPI's hollow 1.0 is a placeholder" in result.out) == (1, True), result.out
        assert "Running the build code" not in result.err

    @pytest.mark.parametrize("kind", ["backend", "pip"])
    def test_a_stub_is_never_built_and_its_index_can_be_named(self, gpuenv, solved, index, growing, kind):
        home = f"{growing.url}/makers/simple"
        files = {"pyproject.toml": f'{STUB}[tool.wheel_stub]\nindex_url = "{home}"'}
        files = files if kind == "backend" else {"setup.py": f"run(['pip', 'install', '--index-url', '{home}'])"}
        index.add_sdist("engine-libs", "1.0", info("engine-libs") | files)
        index.add("engine", "1.0", ["engine-libs"])
        Index(growing.folder / "makers/simple").add("engine-libs", "1.0")
        result = gpuenv("solve", "engine", *RTX_3080)
        assert (result.code, "engine-libs 1.0 is a stub" in result.out) == (1, True), result.out
        assert not any("makers" in path or "wheel-stub" in path for path in growing.requests)
        Path("sources.txt").write_text(result.out.split("`")[1])
        lock = solved("engine", "--from", "sources.txt", "--project-sources", *RTX_3080)
        assert lock.find("engine-libs").url.startswith(home)

    def test_a_stub_among_real_releases_is_passed_over(self, solved, index):
        index.add("engine", "1.0")
        index.add_sdist("engine", "2.0", info("engine", "2.0") | {"pyproject.toml": STUB})
        index.add("engine", "3.0")
        assert version_in(solved("engine<3", *RTX_3080), "engine") == "1.0"

    def test_a_wheel_without_gpu_code_is_no_answer(self, gpuenv, solved, index, growing):
        index.add("dgl", "2.1.0")
        index.add("molecules", "1.0", ["dgl"])
        for spec in ("dgl", "molecules"):
            result = gpuenv("solve", "torch==2.6.0", spec, *RTX_3080)
            assert (result.code, "wheels/torch-2.6/cu124/repo.html" in result.out) == (1, True), result.out
        assert version_in(solved("torch==2.6.0", "dgl", "--no-gpu-check", "dgl", *RTX_3080), "dgl") == "2.1.0"

    @pytest.mark.parametrize(("version", "code"), [("2.4.0+cu124", 0), ("2.0.0+cu124", 1)])
    def test_the_makers_page_of_links_supplies_the_real_one(self, gpuenv, index, growing, version, code):
        index.add("dgl", "2.1.0")
        files = {"dgl/libdgl.so": library("sm_86")}
        Index(growing.folder / "makers").add_file("links", *wheel("dgl", version, files=files))
        Path("sources.txt").write_text(f"--find-links {growing.url}/makers/links/")
        result = gpuenv("solve", "torch==2.6.0", "dgl", "--from", "sources.txt", "--project-sources", *RTX_3080)
        assert (result.code, version in result.out) == (code, not code), result.out

    def test_conda_forges_build_or_the_makers_archive_serves(self, gpuenv, solved, index, growing):
        for name in ("fvcore", "iopath"):
            index.add(name, "1.0")
        depends = ["python 3.13.*", "pytorch >=2.9,<2.10"]
        growing.conda("pytorch3d", "0.7.8", build="cuda129_py313_0", depends=depends)
        index.add("pytorch3d", "0.3.0")
        lock = solved("pytorch3d", *RTX_3080)
        assert (pick(lock), version_in(lock, "pytorch3d")) == (("2.9.1", "12.9", "conda-forge"), "0.7.8")
        assert "'pytorch3d @ https://" in gpuenv("solve", "pytorch3d", "torch==2.10.0", *RTX_3080).out
        archive = Index(growing.folder / "makers").add_sdist(
            "pytorch3d", "0.7.9", extension_source("pytorch3d", "0.7.9")
        )
        url = f"{growing.url}/makers/pytorch3d/{archive.name}"
        lock = solved(f"pytorch3d @ {url}", "torch==2.10.0", "--python", PYTHON, *RTX_3080)
        assert (lock.source_builds[0].location, version_in(lock, "iopath")) == (url, "1.0")
