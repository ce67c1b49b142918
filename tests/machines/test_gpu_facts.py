"""From a package's libraries to its GPU facts, and what the catalog's facts mean for real cards."""

import struct
from pathlib import Path

import cramjam
import gpuenv.data
import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.binaries.facts import facts_of
from gpuenv.binaries.library import read_library
from gpuenv.binaries.torch_abi import Provenance
from gpuenv.model.codec import from_json
from gpuenv.model.gpu_facts import GpuFacts
from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.driver import Driver
from gpuenv.model.machine.target import Target
from gpuenv.model.request import Policy
from gpuenv.rules.verdict import GpuPackage
from gpuenv.tables import records
from tests.resolve.test_repair import ANY_TORCH, NEW_ABI
from tests.support.gpu.binaries import library
from tests.support.servers.gpu_world import gpu_library

CUBIN = struct.pack("<4s16xI", b"\x7fELF", 118) + bytes(500)
BLACKWELL_CUBIN = struct.pack("<4s16xI", b"\x7fELF", 1) + b"Cuda compilation tools, release 12.9, V12.9.86" + bytes(500)
PTX = b"\n\n.version 8.7\n.target sm_90\n" + b" " * 500
LZ4, ZSTD = 1 << 13, 1 << 15


@pytest.fixture
def facts(tmp_path):
    def of(files, provenance=None):
        for number, data in enumerate(files.values()):
            (tmp_path / str(number)).write_bytes(data)
        return facts_of([read_library(tmp_path / str(n), name) for n, name in enumerate(files)], "pypi", provenance)

    return of


@pytest.mark.parametrize(("code", "cuda"), [(CUBIN, "11.8"), (BLACKWELL_CUBIN, "12.9"), (PTX, "12.8")], ids=len)
@pytest.mark.parametrize("flags", [0, LZ4, ZSTD])
def test_the_cuda_that_compiled_the_kernels_is_read_from_them(facts, code, cuda, flags):
    compress = {
        LZ4: lambda: cramjam.lz4.compress_block(code, store_size=False),
        ZSTD: lambda: cramjam.zstd.compress(code),
    }
    payload = bytes(compress[flags]()) if flags else code
    entry = struct.pack("<HHIQI8xI8xQ8xQ", 2, 0x101, 64, len(payload), len(payload), 90, flags, len(code)) + payload
    data = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry
    source = f'__attribute__((used, section(".nv_fatbin"))) const char code[] = {{{",".join(map(str, data))}}};'
    assert str(facts({"a.so": library(source=source)}).libraries[0].cuda) == cuda


def test_of_the_names_for_several_cudas_only_its_own_counts(facts):
    opens = ["libcublas.so.12", "libcublas.so.13", "libcublas.so", "libnccl.so.2", "libcuda.so.1", "libcurl.so.4"]
    assert facts({"a.so": gpu_library("sm_90 @13.0", opens=opens)}).libraries[0].opens == ("libcublas.so.13",)
    assert facts({"a.so": gpu_library(opens=opens)}).libraries == ()


def test_all_kernels_of_a_library_of_nvidias_count_though_its_first_are_for_one_card(facts):
    by_card = library(*["sm_75"] * 3, "sm_80", "sm_90")
    assert str(facts({"lib/libcutensor.so.2": by_card}).libraries[0].code) == "sm_75 sm_80 sm_90"
    assert str(facts({"lib/libother.so": by_card}).libraries[0].code) == "sm_75"


def test_a_library_that_the_wheel_holds_is_not_needed_unless_it_is_only_cudnns_front(facts):
    copies = ["libcudart-5a077122.so.12.0.107", "libcudnn-74a4c495.so.9.1.0"]
    files = {"a.cpython-312-x86_64-linux-gnu.so": gpu_library("sm_80", needs=copies)}
    (found,) = facts(files | {f"a.libs/{name}": gpu_library("sm_50") for name in copies}).libraries
    assert (found.path, str(found.cuda), found.needs, found.opens) == ("a.so", "12.0", (), ("libcudnn.so.9",))


@pytest.mark.parametrize(
    ("symbol", "newest", "declared", "expected"),
    [
        (ANY_TORCH, "2.6.0", "", ">=2.5,<2.7"),
        (ANY_TORCH, "2.8.0", ">=2.6", ">=2.6,<2.9"),
        (ANY_TORCH, "2.8.0", "==2.7.1", "==2.7.*"),
        (NEW_ABI, None, "", ">=2.7"),
        ("aoti_torch_get_current_stream", "2.10.0", "", ">=2.9"),
    ],
)
def test_the_torch_that_it_was_built_for(facts, symbol, newest, declared, expected):
    torches = [Version(text) for text in ("2.5.1", "2.6.0", "2.7.1", "2.8.0", "2.9.1", "2.10.0")]
    provenance = Provenance([each for each in torches if newest and each <= Version(newest)], SpecifierSet(declared))
    assert facts({"a.so": gpu_library(needs=["libc10.so"], uses=[symbol])}, provenance).torch == expected


def test_a_bridge_that_does_not_ask_for_torchs_libraries_does_not_need_torch(facts):
    assert facts({"a.so": gpu_library(uses=["aoti_torch_get_current_stream"])}).libraries == ()


def catalogued(name, version):
    line = next(line for line in records(f"packages/{name}") if version in line["releases"])
    return GpuPackage(name, version, from_json(line["facts"], GpuFacts))


@pytest.mark.parametrize(
    ("name", "version", "gpu", "driver", "cause"),
    [
        ("onnxruntime-gpu", "1.26.0", "8.6", "550.120", None),
        ("onnxruntime-gpu", "1.27.0", "8.6", "550.120", "driver-too-old"),
        ("xformers", "0.0.30", "7.0", "535.183", None),
        ("xformers", "0.0.31.post1", "7.0", "535.183", "gpu-too-old"),
        ("vllm", "0.7.3", "6.0", "535.183", "gpu-too-old"),
        ("faiss-gpu-cu12", "1.14.1.post1", "9.0", "580.159", "gpu-too-new"),
        ("ctranslate2", "4.4.0", "12.0", "580.95", "cudnn-unsupported"),
        ("dgl", "2.1.0", "8.9", "570.86", "no-gpu-code"),
    ],
)
def test_the_catalog_tells_which_cards_run_a_release(name, version, gpu, driver, cause):
    target = Target(capability=Capability.parse(gpu), driver=Driver(driver))
    obstacle = catalogued(name, version).first_obstacle([target], Policy())
    assert (obstacle and obstacle.cause.value) == cause


@pytest.mark.parametrize(
    ("name", "version", "torch"),
    [("torchcodec", "0.2.1", "2.6"), ("fbgemm-gpu", "1.2.0", "2.7"), ("sgl-kernel", "0.3.21", "2.9")],
)
def test_the_catalog_knows_the_torch_of_a_release_that_names_none(name, version, torch):
    """The last two take symbols from libtorch_cuda.so, which was part of libtorch.so up to torch 1.4."""
    built_for = SpecifierSet(catalogued(name, version).facts.torch)
    assert [each for each in ("1.13", "2.3", "2.10", f"{torch}.1") if each in built_for] == [f"{torch}.1"]


def test_every_line_of_the_catalog_reads():
    names = [path.stem for path in Path(gpuenv.data.__path__[0], "packages").glob("*.jsonl")]
    lines = [line for name in names for line in records(f"packages/{name}")]
    assert len(names) >= 40
    assert all(line["files"] and from_json(line["facts"], GpuFacts).source == "pypi" for line in lines)
