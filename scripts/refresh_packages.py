"""Write the catalog of GPU packages, data/packages/, and the table of torch's symbols that it rests on.

Every wheel is read once and remembered in gpuenv's cache. The first run fetches about 100 GB and keeps none of it.
With `--extend`, only the wheels that the catalog lacks are read, and the table of symbols stays as it is.
"""

import argparse
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from packaging.version import Version

from gpuenv.backends.archives import members
from gpuenv.backends.cache import Entry
from gpuenv.backends.index.files import IndexFile, tagged_wheels
from gpuenv.backends.index.history import Histories
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import PipConfig
from gpuenv.binaries.catalog import HASH_DIGITS, catalogued_facts
from gpuenv.binaries.examiner import Examiner
from gpuenv.binaries.library import torch_symbols
from gpuenv.binaries.measure import cached_libraries, read_libraries
from gpuenv.files import write_atomically
from gpuenv.model.codec import to_json
from gpuenv.model.gpu_facts import GpuFacts
from gpuenv.model.machine.tags import platform_of
from gpuenv.model.package import Package
from gpuenv.progress import SILENT

DATA = Path(__file__).parent.parent / "data"
ALL = 1000
# Each package, with how many of its newest releases are read for each platform. A solve examines older ones itself.
PACKAGES = {
    "serving": {
        "vllm": ALL,
        "sgl-kernel": 8,
        "sglang-kernel": ALL,
        "lmdeploy": 20,
        "nixl-cu12": 8,
        "nixl-cu13": 8,
        "onnxruntime-gpu": 30,
        "onnxruntime-genai-cuda": 20,
        "xformers": ALL,
    },
    "what the servers need": {
        **dict.fromkeys(("cuda-tile", "fastsafetensors", "humming-kernels", "instanttensor", "nccl-extensions"), 2),
        # Not torch-c-dlpack-ext, whose wheels for different Pythons hold different libraries.
        **dict.fromkeys(("nccl4py", "pynvvideocodec"), 2),
        **dict.fromkeys(("tilelang", "tokenspeed-mla", "torch-memory-saver"), 12),
    },
    "speech and text": {"ctranslate2": 50, "torchaudio": ALL, "torchcodec": ALL, "torchtext": ALL},
    "vision and 3D": {
        "torchvision": ALL,
        "cvcuda-cu12": 4,
        "open3d": 6,
        "pycolmap-cuda12": 6,
        "pytorch3d": ALL,
        "warp-lang": 20,
        **{f"spconv-cu{cuda}": 3 for cuda in (117, 118, 120, 121, 124, 126)},
        **{f"cumm-cu{cuda}": 6 for cuda in (118, 120, 121, 124, 126)},
    },
    "graphs and search": {"dgl": ALL, "fbgemm-gpu": ALL, "faiss-gpu": 6, "faiss-gpu-cu11": ALL, "faiss-gpu-cu12": ALL},
    "arrays and RAPIDS": {
        **{f"cupy-cuda{cuda}x": ALL for cuda in (11, 12, 13)},
        **{f"{name}-cu{cuda}": 4 for name in ("cudf", "cuml", "libcudf", "libcuml", "pylibcudf") for cuda in (12, 13)},
        **{f"{name}-cu{cuda}": 3 for name in ("libcuvs", "libraft") for cuda in (12, 13)},
        "libcugraph-cu12": 1,
        "cuda-core": 8,
        "nvmath-python": 6,
    },
    "boosting": {"xgboost": 34, "xgboost-cu12": ALL, "catboost": 12},
    "quantisation": {"bitsandbytes": ALL, "torchao": ALL, "autoawq-kernels": ALL, "auto-gptq": ALL},
    "other frameworks": {"paddlepaddle-gpu": 4, "mxnet-cu112": 1, "mxnet-cu117": 1},
}
FIRST_TORCH = Version("1.3")
TORCH_LIBRARIES = re.compile(r"/lib(c10|c10_cuda|torch|torch_cpu|torch_python)\.so$")
# What torch's headers make nearly every extension use. The table also has all that a catalogued package uses.
CORE_SYMBOL = re.compile(
    r"_ZNK?(3c10\d+(TensorImpl|Error|Warning|Sym[A-Z]|IValue|ivalue|cuda|detail|impl|Device|Storage)"
    r"|2at10TensorBase|5torch(7Library|11CppFunction))|torch_|aoti_torch_(?!(cpu|cuda|xpu|aten)_)"
)
LONGEST_SYMBOL = 160
# libtorch_cuda.so is too large to read for every release, so the table must say nothing of what may be in it.
IN_CUDA_LIBRARY = re.compile(r"^(?!_Z[A-Z]*3c10|aoti_torch_).*(cuda|cudnn|nccl|6native)", re.IGNORECASE)


def kinds_of_wheels(name: str, count: int, http: Http) -> Iterator[list[IndexFile]]:
    """Yield the wheels of each release and platform tag. Those for other Pythons hold the same GPU code."""
    found: dict[str | None, dict[Version, dict[str, list[IndexFile]]]] = defaultdict(lambda: defaultdict(dict))
    for wheel in tagged_wheels(http.config.index_url, name, http):
        if not wheel.version.is_prerelease and any(tag.interpreter[2:3] == "3" for tag in wheel.tags):
            platform = next(filter(None, map(platform_of, wheel.tags)), None)
            tags = ".".join(sorted({tag.platform for tag in wheel.tags}))
            found[platform][wheel.version].setdefault(tags, []).append(wheel)
    for platform in ("linux-64", "linux-aarch64"):
        for version in sorted(found[platform])[-count:]:
            yield from found[platform][version].values()


def to_read(name: str, wheels: list[IndexFile]) -> Package:
    """Return the one of some like wheels that is read."""
    wheel = ([each for each in wheels if not any(tag.abi.endswith("t") for tag in each.tags)] or wheels)[-1]
    return Package(name=name, version=str(wheel.version), manager="pip", url=wheel.url, sha256=wheel.sha256 or "")


def symbols_of_torch(http: Http) -> dict[Version, set[str]]:
    """Return the symbols that each release of torch offers, oldest first."""
    found = {}
    for wheels in kinds_of_wheels("torch", ALL, http):
        wheel = to_read("torch", wheels)
        if wheel.filename.endswith("x86_64.whl") and Version(wheel.version) >= FIRST_TORCH:
            cached = Entry("libraries", f"symbols of torch {wheel.version}")
            if (text := cached.read()) is None:
                print(wheel.filename)
                files = members(wheel.url, lambda name: bool(TORCH_LIBRARIES.search(name)), http)
                cached.write(text := " ".join(name for _, path in files for name in torch_symbols(path, defined=True)))
            found[Version(wheel.version)] = set(text.split())
    return found


def end_of_span(version: Version, beyond: list[Version]) -> str:
    """Return an end as the table has it: empty if no release lies beyond, and a series if none of its own does."""
    is_within_series = any(other.release[:2] == version.release[:2] for other in beyond)
    return version.base_version if is_within_series else f"{version.major}.{version.minor}" if beyond else ""


def write_symbols(used: set[str], http: Http) -> None:
    """Write each symbol that not every torch has, with the first and the last release that do."""
    offered, lines = symbols_of_torch(http), ["symbol,first,last\n"]
    for symbol in sorted(set().union(*offered.values())):
        is_wanted = symbol in used or (CORE_SYMBOL.match(symbol) and len(symbol) <= LONGEST_SYMBOL)
        if is_wanted and not IN_CUDA_LIBRARY.match(symbol):
            having = [version for version, symbols in offered.items() if symbol in symbols]
            first = end_of_span(having[0], [version for version in offered if version < having[0]])
            last = end_of_span(having[-1], [version for version in offered if version > having[-1]])
            lines += [f"{symbol},{first},{last}\n"] * bool(first or last)
    write_atomically(DATA / "tables" / "torch-symbols.csv", "".join(lines))


def write_package(name: str, kinds: list[list[IndexFile]], facts_of: Callable[[Package], GpuFacts]) -> None:
    by_facts: dict[GpuFacts, list[IndexFile]] = defaultdict(list)
    for wheels in kinds:
        by_facts[facts_of(to_read(name, wheels))] += wheels
    lines = (
        {
            "releases": list(dict.fromkeys(str(wheel.version) for wheel in wheels)),
            "facts": to_json(facts),
            "files": [wheel.sha256[:HASH_DIGITS] for wheel in wheels if wheel.sha256],
        }
        for facts, wheels in by_facts.items()
    )
    write_atomically(DATA / "packages" / f"{name}.jsonl", "".join(json.dumps(line) + "\n" for line in lines))


def extend(name: str, count: int, http: Http, *, only_cached: bool) -> None:
    """Add the wheels of one package that the catalog lacks, with the facts that a solve would find in them."""
    examiner = Examiner(http, Histories(http), SILENT, {})

    def is_wanted(wheels: list[IndexFile]) -> bool:
        wheel = to_read(name, wheels)
        return not only_cached or examiner.is_known(wheel) or cached_libraries(wheel.sha256) is not None

    def facts_of(wheel: Package) -> GpuFacts:
        if not (known := catalogued_facts(name, wheel.sha256)):
            print(wheel.filename, flush=True)
        return known or examiner.measure(wheel)

    write_package(name, list(filter(is_wanted, kinds_of_wheels(name, count, http))), facts_of)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cached", action="store_true", help="leave out the wheels that have not been read yet")
    counts = {name: count for group in PACKAGES.values() for name, count in group.items()}
    parser.add_argument("--extend", nargs="+", choices=counts, metavar="NAME", help="add their missing wheels")
    options = parser.parse_args()
    http, only_cached = Http(PipConfig.load()), options.cached
    if options.extend:
        for name in options.extend:
            extend(name, counts[name], http, only_cached=only_cached)
        return
    read: dict[str, list[list[IndexFile]]] = defaultdict(list)
    used = set()
    for name, count in counts.items():
        for wheels in kinds_of_wheels(name, count, http):
            wheel = to_read(name, wheels)
            if (libraries := cached_libraries(wheel.sha256)) is None:
                if only_cached:
                    continue
                print(wheel.filename)
                libraries = read_libraries(wheel.url, wheel.sha256, http)
            used |= {symbol for library in libraries for symbol in library.torch_symbols}
            read[name].append(wheels)
    write_symbols(used, http)
    examiner = Examiner(http, Histories(http), SILENT, {})
    for name, kinds in read.items():
        write_package(name, kinds, examiner.measure)


if __name__ == "__main__":
    main()
