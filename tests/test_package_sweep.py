"""The judge of scripts/package-sweep, on small real libraries in wheels and conda packages on loopback."""

import ast
import hashlib
import json
import struct
from functools import partial
from pathlib import Path

import cramjam
import pytest
import yaml

from scripts.package_sweep import archives, releases, witnesses
from scripts.package_sweep.answers import Answer
from scripts.package_sweep.archives import Archive
from scripts.package_sweep.cases import FEWEST_OUTSIDE_CATALOG, Case, outside_catalog
from scripts.package_sweep.judge import Environment
from scripts.package_sweep.machines import MACHINES
from scripts.package_sweep.verdicts import Verdict, judge_answer
from tests.support.gpu.binaries import library
from tests.support.servers.packages import Index, conda_package, wheel
from tests.support.servers.server import Server

V100, RTX_3080, H100, RTX_5090 = (
    MACHINES[name] for name in ("V100, 535.183", "RTX 3080, 550.120", "H100, 580.159", "RTX 5090, 580.95")
)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Returns a function that serves a package with the given files, and returns it as the judge knows it."""
    with Server(tmp_path) as server:
        monkeypatch.setattr(archives, "CACHE", tmp_path / "cache")
        monkeypatch.setattr(releases, "PyPISimple", partial(releases.PyPISimple, server.url))
        monkeypatch.setenv("UV_DEFAULT_INDEX", server.url)
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
        releases.releases_of.cache_clear()
        witnesses.resolve.cache_clear()

        def add(name, version, files, *, requires=(), conda=False):
            filename, data = wheel(name, version, requires, "py3-none-manylinux2014_x86_64", files)
            if conda:
                filename, data = f"{name}-{version}-0.tar.bz2", conda_package({}, files)
            Index(tmp_path).add_file(name, filename, data)
            return Archive(name, version, f"{server.url}/{name}/{filename}", hashlib.sha256(data).hexdigest())

        yield add


@pytest.fixture
def linking(tmp_path):
    """Returns a function that makes a library which links a soname."""

    def make(soname, *fatbins, source=""):
        other = tmp_path / soname
        other.write_bytes(library(flags=(f"-Wl,-soname,{soname}",)))
        return library(*fatbins, source=source, flags=("-Wl,--no-as-needed", f"-L{tmp_path}", f"-l:{soname}"))

    return make


def one_entry(kind, architecture, payload=bytes(8), *, version=(0, 0), flags=0, unpacked=0):
    """A library whose one fat binary has one entry, with the header fields that the shared stand-in leaves empty."""
    fields = (kind, 0x101, 64, len(payload), len(payload) * bool(flags), *version[::-1], architecture, flags, unpacked)
    entry = struct.pack("<HHIQI4xHHI8xQ8xQ", *fields) + payload
    data = ",".join(map(str, struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry))
    return library(source=f'__attribute__((used, section(".nv_fatbin"))) const char code[] = {{{data}}};')


def faults(machine, *packages):
    return "\n".join(finding.text for finding in Environment(packages, machine).findings() if finding.certain)


def test_the_judge_imports_nothing_of_gpuenv():
    nodes = [n for path in Path(archives.__file__).parent.glob("*.py") for n in ast.walk(ast.parse(path.read_text()))]
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert "remotezip" in imported
    assert [name for name in imported if name.startswith("gpuenv")] == []


def test_enough_of_the_swept_packages_are_outside_the_catalog():
    assert len(outside_catalog()) >= FEWEST_OUTSIDE_CATALOG
    assert {"vllm", "faster-whisper"}.isdisjoint(outside_catalog())


@pytest.mark.parametrize("conda", [False, True])
@pytest.mark.parametrize(
    ("fatbins", "machine", "runs"),
    [
        (["sm_70 sm_80"], RTX_3080, True),
        (["sm_70 sm_80"], H100, False),
        (["sm_89"], RTX_3080, False),
        (["sm_80 compute_80"], H100, True),
        (["sm_90a compute_90a"], RTX_5090, False),
        (["sm_100f"], RTX_5090, False),
        (["sm_80 sm_90", *["sm_90a"] * 20], RTX_3080, True),
        (["sm_52 compute_52", *["sm_80"] * 20], V100, False),
    ],
)
def test_a_library_needs_code_for_the_card(publish, fatbins, machine, runs, conda):
    package = publish("kernels", "1", {"kernels/_C.so": library(*fatbins)}, conda=conda)
    assert ("has code for the card in" not in faults(machine, package)) == runs


def test_code_that_stops_before_the_card_leaves_the_answer_in_doubt(publish):
    package = publish("kernels", "1", {"_C.so": library("sm_60 sm_70 sm_80", *["sm_80 compute_80"] * 7)})
    assert Environment([package], RTX_3080).findings() == []
    assert [finding.certain for finding in Environment([package], H100).findings()] == [False]


def test_ptx_counts_only_if_the_driver_can_compile_it(publish):
    package = publish("kernels", "1", {"_C.so": one_entry(1, 70, version=(8, 4))})
    assert faults(RTX_3080, package) == ""
    assert "compute_70@8.4" in faults(V100, package)


def test_a_static_cuda_is_read_from_a_compressed_cubin(publish):
    cubin = b"Cuda compilation tools, release 13.2"
    packed = one_entry(2, 80, bytes(cramjam.zstd.compress(cubin)), flags=1 << 15, unpacked=len(cubin))
    assert faults(RTX_3080, publish("trees", "1", {"lib.so": packed})) == "trees 1: lib.so is for CUDA 13"


def test_a_linked_or_opened_soname_needs_a_file_that_supplies_it(publish, linking):
    code = linking("libcufft.so.11", source='const char *name = "libcublas.so.12";')
    package = publish("speech", "1", {"speech.so": code})
    cufft = publish("nvidia-cufft-cu12", "11.0", {"nvidia/cufft/libcufft.so.11": b""})
    cublas = publish("nvidia-cublas-cu12", "12.4", {"nvidia/cublas/libcublas.so.12": b""})
    assert faults(H100, package, cufft, cublas) == ""
    assert "needs libcublas.so.12, but no file" in faults(H100, package, cufft)
    assert "needs libcufft.so.11, but no file" in faults(H100, package, cublas)
    assert "nvidia-cublas-cu12 12.4 does not support the card" in faults(RTX_5090, package, cufft, cublas)


def test_cudnn_must_support_the_card(publish, linking):
    package = publish("nets", "1", {"nets.so": linking("libcudnn.so.9")})
    last, later = (publish("nvidia-cudnn-cu12", version, {"libcudnn.so.9": b""}) for version in ("9.10.2", "9.11"))
    assert faults(V100, package, last) == faults(H100, package, later) == ""
    assert "9.11 does not support the card" in faults(V100, package, later)


def test_a_library_of_nvidias_that_is_no_part_of_cuda_is_read_like_any_package(publish):
    package = publish("custatevec-cu12", "1.16", {"libcustatevec.so.1": library("sm_80")})
    assert "has code for the card in 0%" in faults(V100, package)
    by_card = library("sm_70", "sm_80", "sm_80", "sm_90")
    assert faults(V100, publish("cutensor-cu12", "2.2", {"libcutensor.so.2": by_card})) == ""


def test_no_cudnn_can_be_added_to_the_one_that_torch_pins(publish, linking):
    package = publish("nets", "1", {"nets.so": linking("libcudnn.so.8")})
    torch = publish("torch", "2.5", {"torch/lib/libc10.so": library()})
    cudnn = publish("nvidia-cudnn-cu12", "9.1", {"libcudnn.so.9": b""})
    assert witnesses.runs(Environment([package], H100))
    assert not witnesses.runs(Environment([package, torch, cudnn], H100))


def test_the_locked_torch_must_export_what_a_library_imports(publish, linking):
    code = linking("libc10.so", source="void _ZN3c103newEv(void); void call(void) { _ZN3c103newEv(); }")
    package = publish("ops", "1", {"ops.so": code})
    old, new = (
        publish("torch", version, {"torch/lib/libc10.so": library(source=f"void _ZN3c103{name}Ev(void) {{}}")})
        for version, name in (("2.0", "old"), ("2.1", "new"))
    )
    assert faults(H100, package, new) == ""
    assert "torch 2.0 lacks, such as _ZN3c103newEv" in faults(H100, package, old)


def test_of_one_library_for_each_cuda_only_that_of_torch_counts(publish):
    files = {"libbitsandbytes_cuda118.so": library("sm_70"), "libbitsandbytes_cuda128.so": library("sm_90")}
    package = publish("bitsandbytes", "1", files)
    old, new = (publish("torch", cuda, {"torch/version.py": f"cuda = '{cuda}'"}) for cuda in ("11.8", "12.8"))
    assert faults(V100, package, old) == faults(H100, package, new) == ""
    assert "cuda128.so has code for the card in 0%" in faults(V100, package, new)


def test_two_wheels_may_not_own_one_library(publish):
    wheels = [publish(f"nvidia-nccl-cu{cuda}", "2", {"nvidia/libnccl.so.2": b""}) for cuda in (12, 13)]
    assert "both own nvidia/libnccl.so.2" in faults(H100, *wheels)


@pytest.mark.parametrize(
    ("machine", "locked", "verdict"),
    [
        (V100, "2", Verdict.TRUE_YES),
        (V100, "3", Verdict.FALSE_YES),
        (V100, "4", Verdict.FALSE_YES),
        (V100, "1", Verdict.FALSE_NO),
        (V100, None, Verdict.FALSE_NO),
        (H100, None, Verdict.TRUE_NO),
    ],
)
def test_verdicts_on_locks_and_refusals(publish, tmp_path, machine, locked, verdict):
    code = {"1": ["sm_70"], "2": ["sm_70 sm_80"], "3": ["sm_80"], "4": []}
    wheels = {version: publish("kernels", version, {"_C.so": library(*fatbins)}) for version, fatbins in code.items()}
    if locked:
        entry = {"name": "kernels", "version": locked, "url": wheels[locked].url, "dependencies": {}}
        lock = {"package": [entry | {"hash": {"sha256": wheels[locked].sha256}}]}
        (tmp_path / "conda-lock.yml").write_text(yaml.safe_dump(lock))
    report = json.dumps({"source_builds": [], "reason": "No.", "alternatives": []})
    answer = Answer(0 if locked else 1, 0, report, "", tmp_path)
    assert judge_answer("gpuenv", Case("kernels", machine), answer)[0] == verdict


def test_an_alternative_that_is_offered_as_solved_must_solve(publish, tmp_path):
    publish("kernels", "1", {"_C.so": library("sm_70")})
    report = json.dumps({"reason": "No.", "alternatives": [{"args": ["other"], "solved": True}]})
    found = judge_answer("false", Case("kernels", H100), Answer(1, 0, report, "", tmp_path / "refused"))
    assert found == (Verdict.BAD_ALTERNATIVE, ["`other` exits with 1"])
