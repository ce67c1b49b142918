"""One real environment, broken in one way after another. Files are moved aside, since they are links into the cache."""

import json
import os
import subprocess
from contextlib import contextmanager

import pytest

from gpuenv.install.environment import Environment
from tests.conftest import RTX_3080
from tests.live.conftest import command
from tests.support.patient import cudnn, elf, gcc_script, nccl, put
from tests.support.servers.world import nvcc_script

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def environment(scratch):
    specs = ("torch==2.10.0", "torchvision", "--source", "pip")
    result = command("solve", *specs, *RTX_3080, "--install", cwd=scratch)
    assert result.returncode == 0, result.stdout + result.stderr
    return Environment.at(scratch / ".gpuenv/env")


@pytest.fixture(scope="module")
def active(environment, scratch):
    """Its variables. Bytecode, kept outside it, halves the time of each import."""
    variables = environment.variables() | {"PYTHONPYCACHEPREFIX": str(scratch / "bytecode")}
    subprocess.run(
        [environment.python, "-c", "import torchvision, networkx, setuptools, sympy"],
        env=variables | {"PYTHONDONTWRITEBYTECODE": ""},
        check=True,
    )
    return variables


@pytest.fixture
def site(environment):
    (folder,) = environment.prefix.glob("lib/python3.??/site-packages")
    return folder


@pytest.fixture
def faults(active, scratch):
    def examine(*flags, **variables):
        result = command("doctor", *(flags or RTX_3080), "--offline", "--json", cwd=scratch, env=active | variables)
        findings = json.loads(result.stdout)["findings"]
        assert result.returncode == bool(findings), result.stderr
        return [finding["id"] for finding in findings]

    return examine


@contextmanager
def replaced(path, content):
    aside = path.rename(path.with_name("aside")) if path.exists() else None
    try:
        yield put(path, content) if content is not None else None
    finally:
        path.unlink(missing_ok=True)
        if aside:
            aside.rename(path)


def test_intact_it_has_only_the_absent_gpu_and_gets_no_new_file(environment, scratch):
    before = set(environment.prefix.rglob("*"))
    result = command("doctor", "--json", cwd=scratch, env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""})
    report = json.loads(result.stdout)
    # These two are about the machine that runs the tests.
    assert {finding["id"] for finding in report["findings"]} <= {"driver-not-visible", "shm-too-small"}
    assert (report["seen"]["torch cuDNN"][:7], report["notes"]) == ("9.10.2,", [])
    assert set(environment.prefix.rglob("*")) == before


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(("--gpu", "GTX 1080"), "gpu-too-old"), (("--gpu", "T4", "--driver", "470"), "driver-too-old")],
)
def test_another_machine(faults, flags, cause):
    assert faults(*flags) == [cause]


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("nvidia/cudnn/lib/libcudnn.so.9", lambda: None, "missing-cuda-library"),
        ("nvidia/nccl/lib/libnccl.so.2", lambda: nccl(21403), "nccl-version-mismatch"),
        ("torch/lib/libc10.so", lambda: b"", "library-damaged"),
        ("ops.so", lambda: elf("ops.so", needs=("libc10.so",), uses=("_ZN3c104goneEv",)), "extension-abi-mismatch"),
        ("ops.so", lambda: elf("ops.so", needs=("libc10.so", ("libm.so.6", "GLIBC_2.99"))), "glibc-glibcxx-too-old"),
    ],
)
def test_a_file_is_replaced(faults, site, file, content, cause):
    with replaced(site / file, content()):
        assert faults() == [cause]


def test_an_old_nvjitlink_does_harm_only_where_torch_cannot_preload_its_own(faults, site, tmp_path):
    script = put(tmp_path / "versions", "libnvJitLink.so.12 { global: *; };")
    old = put(tmp_path / "libnvJitLink.so.12", elf("libnvJitLink.so.12", flags=(f"-Wl,--version-script,{script}",)))
    assert faults(LD_LIBRARY_PATH=str(tmp_path)) == []
    assert faults(LD_PRELOAD=str(old)) == ["nvjitlink-mismatch"]


def test_ld_library_path_shadows_a_part_of_cudnn(faults, tmp_path):
    put(tmp_path / "libcudnn_cnn.so.9", cudnn(90100, "libcudnn_cnn.so.9"))
    assert faults(LD_LIBRARY_PATH=str(tmp_path)) == ["cudnn-version-mismatch"]


def test_compilers_that_do_not_fit(faults, tmp_path):
    put(tmp_path / "bin/nvcc", nvcc_script("11.8"))
    assert faults(CUDA_HOME=str(tmp_path)) == ["nvcc-torch-mismatch"]
    assert faults(CC=str(put(tmp_path / "gcc", gcc_script("15.1.0")))) == ["gcc-too-new"]


def test_an_extension_that_nvcc_compiled_for_an_older_card(faults, active, site, tmp_path):
    source = put(tmp_path / "ops.cu", "__global__ void kernel(int *x) { *x = 1; }")
    link = ["-Xlinker", "--no-as-needed", f"-L{site}/torch/lib", "-lc10"]
    words = ["nvcc", "-shared", "-Xcompiler", "-fPIC", "-gencode", "arch=compute_75,code=sm_75", source, *link]
    subprocess.run([*words, "-o", tmp_path / "ops.so"], env=active, check=True)
    with replaced(site / "ops.so", (tmp_path / "ops.so").read_bytes()):
        assert faults() == ["gpu-too-new"]


def test_pip_installs_another_torchvision(environment, active, scratch):
    """This is not undone, so it comes last."""
    words = [environment.python, "-m", "pip", "install", "-q", "--no-deps", "--no-compile", "torchvision==0.21.0"]
    subprocess.run(words, env=active, check=True)
    report = json.loads(command("doctor", *RTX_3080, "--json", cwd=scratch, env=active).stdout)
    assert [finding["id"] for finding in report["findings"]] == ["torchvision-mismatch", "lock-drift"]
    assert (report["way_out"]["solved"], report["way_out"]["changes"]) == (True, ["torchvision 0.21.0 -> 0.25.0"])
