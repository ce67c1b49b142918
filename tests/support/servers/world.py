"""A stand-in for conda-forge, PyPI and PyTorch's own sources, with the releases and dependencies that matter.

Packages with a catalog entry are named as the real ones are, so the real tables decide what is eligible.
"""

import sys
from pathlib import Path

import pip
from packaging.version import Version

from gpuenv.model.gpu_facts import Evidence
from gpuenv.rules.catalog import catalog
from tests.support.gpu.binaries import library
from tests.support.servers.packages import Channel, Index
from tests.support.servers.xla_world import add_xla_frameworks

PYTHON = "{}.{}".format(*sys.version_info)
"""The one Python of the world that can be installed: it is a link to the one that runs the tests."""

SITE = f"lib/python{PYTHON}/site-packages"
PYTHONS = sorted({"3.7", "3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14", PYTHON}, key=Version)
MEASURED = {
    (b.source, str(b.version), str(b.cuda)): b
    for b in catalog("torch", Evidence.MEASURED)[::-1]
    if b.platform == "linux-64"
}
ON_PYPI = {"1.2.0": "10.0", "1.4.0": "10.1", "1.10.2": "10.2", "2.0.1": "11.7", "2.1.0": "12.1", "2.6.0": "12.4"}
ON_PYPI |= {"2.7.1": "12.6", "2.10.0": "12.8", "2.11.0": "13.0", "2.16.0": "13.2"}
VISION = {"1.4.0": "0.5.0", "2.0.1": "0.15.2", "2.1.0": "0.16.0", "2.6.0": "0.21.0", "2.10.0": "0.25.0"}
UNCATALOGUED = "2.99.0"
"""On the index named `future`. Its neighbours have sm_75, and it has not."""

# A build backend that needs nothing from an index.
SDIST_BACKEND = """
import sys, zipfile
METADATA = "Metadata-Version: 2.1\\nName: oldie\\nVersion: 1.0\\nRequires-Dist: six\\n"
def build_wheel(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(folder + "/oldie-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("oldie.py", "built_under = %r" % (sys.version_info[:2],))
        wheel.writestr("oldie-1.0.dist-info/METADATA", METADATA)
        wheel.writestr("oldie-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("oldie-1.0.dist-info/RECORD", "")
    return "oldie-1.0-py3-none-any.whl"
"""
IN_TREE = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def tag(python, platform="manylinux1_x86_64"):
    short = python.replace(".", "")
    return f"cp{short}-cp{short}{'m' * (short == '37')}-{platform}"


def torch_files(version, cuda, code, root=""):
    return {
        f"{root}torch/__init__.py": f"from . import version\n__version__ = {version!r}\n",
        f"{root}torch/version.py": f"cuda = {cuda!r}\n",
        f"{root}torch/lib/libtorch_cuda.so": library(code),
        f"{root}torch/lib/libtorch_cpu.so": library(flags=("-Wl,-z,execstack",)),
    }


def nvcc_script(release):
    return f"#!/bin/sh\necho 'Cuda compilation tools, release {release}, V{release}.0'\n"


def extension_source(name, version, requires=()):
    """The files of a source package that needs no compiler. See stand_in_backend.py."""
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    return {
        "PKG-INFO": metadata + "".join(f"Requires-Dist: {line}\n" for line in requires),
        "pyproject.toml": IN_TREE,
        "backend.py": (Path(__file__).parent / "stand_in_backend.py").read_text(),
        "kernel.cu": "",
        "sm_86.bin": library("sm_86"),
        "none.bin": library(),
    }


def conda_forge(channel):
    for python in PYTHONS:
        interpreter = Path(sys._base_executable)
        files = {"bin/python": interpreter, "pyvenv.cfg": f"home = {interpreter.parent}\n", f"{SITE}/README": ""}
        channel.add("python", f"{python}.9", "0_cpython", files=files)
        channel.add("python_abi", python, f"8_cp{python.replace('.', '')}", constrains=[f"python {python}.*"])
    # The pip that runs the tests stands in for conda's.
    channel.add("pip", "25.0", depends=["python"], files={f"{SITE}/pip": Path(pip.__file__).parent})
    for name in ("wheel", "make", "libnuma", "zeromq"):
        channel.add(name, "1.0")
    channel.add("ninja", "1.13.0", files={"bin/ninja": "#!/bin/sh\n"})
    channel.add("ffmpeg", "7.0", depends=["__glibc >=2.17,<3.0.a0", "__glibc >=2.25"])
    channel.add("needs-pytorch", "1.0", depends=["pytorch"])
    for name, versions in {"setuptools": "59.5.0 69.5.1 81.0.0 84.0.0", "numpy": "1.26.4 2.2.0"}.items():
        for version in versions.split():
            channel.add(name, version, depends=["python"])
    for version in ("2.17", "2.28", "2.39"):
        channel.add("sysroot_linux-64", version)
    for major in (7, 8, 9, 11, 12, 13, 14, 15):
        files = {f"bin/x86_64-conda-linux-gnu-{name}": "#!/bin/sh\n" for name in ("cc", "gcc", "c++", "g++")}
        channel.add("gxx_linux-64", f"{major}.4.0", depends=["sysroot_linux-64"], files=files)
    for cuda in ("12.1", "12.4", "12.8", "12.9", "13.0", "13.2"):
        channel.add("cuda-version", cuda, constrains=[f"__cuda >={cuda[:2]}"])
        files = {"bin/nvcc": nvcc_script(cuda), "targets/x86_64-linux/include/cuda.h": ""}
        channel.add("cuda-nvcc", f"{cuda}.1", depends=[f"cuda-version {cuda}.*"], files=files)
        channel.add("cuda-profiler-api", f"{cuda}.1", depends=[f"cuda-version {cuda}.*"])
    for cuda in ("10.0", "10.1", "11.2", "11.7", "11.8"):
        channel.add("cudatoolkit", f"{cuda}.0")
    for cudnn, runtime in {"7.6.5": "10.*", "8.4.1": "11.*", "8.9.7": "11.*", "9.8.0": "11.*"}.items():
        channel.add("cudnn", cudnn, depends=[f"cudatoolkit {runtime}"])
    for cudnn in ("9.10.2.21", "9.17.0"):
        channel.add("libcudnn", cudnn, depends=["cuda-version 12.*"])
    channel.add("nccl", "2.27.3")

    def pytorch(version, cuda, pythons, *depends, code=None):
        for python in pythons:
            common = ["__cuda", f"python {python}.*", "numpy", "nccl"]
            files = torch_files(version, cuda, code or str(MEASURED["conda-forge", version, cuda].code), f"{SITE}/")
            build = f"cuda{cuda.replace('.', '')}_py{python.replace('.', '')}_300"
            channel.add("pytorch", version, build, [*common, *depends], files=files)

    pytorch("1.6.0", "10.1", ["3.7"], "cudatoolkit 10.1.*", "cudnn >=7.6,<8")
    pytorch("1.10.2", "11.2", ["3.9"], "cudatoolkit >=11.2,<12", "cudnn >=8.2.1,<9")
    pytorch("2.5.1", "11.8", ["3.10"], "cudatoolkit >=11.8,<12", "cudnn >=9.3,<10")
    pytorch("2.9.1", "12.9", ["3.13"], "cuda-version >=12.9,<13", "libcudnn >=9.10.2.21,<10", code="sm_80")
    pytorch("2.10.0", "12.9", {"3.13", PYTHON}, "cuda-version >=12.9,<13", "libcudnn >=9.10.2.21,<10")
    channel.add("jaxlib", "0.4.25", "cuda120py310_200", ["python 3.10.*", "cuda-version >=12.0,<13", "numpy"])
    channel.add("jax", "0.4.25", depends=["python", "jaxlib"])
    pytorch("2.3.1", "12.0", ["3.10"], "libmagma >=2.7")
    apex = ["python 3.13.*", "pytorch >=2.9,<2.10"]
    channel.add("nvidia-apex", "25.04", "cuda129_py313_0", apex)
    channel.add("nvidia-apex", "24.04.01", "cuda118_py310_0", ["python 3.10.*", "pytorch >=2.5,<2.6"])
    channel.add("flash-attn", "2.8.3", "py313_0", ["python 3.13.*", "pytorch >=2.10,<2.11", "cuda-version >=12.9,<13"])
    channel.add("pytorch", "2.14.1", "cpu_py313_100", ["python 3.13.*"])
    channel.add("torchvision", "0.20.1", "cuda118_py310_0", ["python 3.10.*", "pytorch 2.5.* cuda118*"])
    channel.add("torchvision", "0.25.0", "cpu_py313_0", ["python 3.13.*", "pytorch 2.10.*"])


def pypi(index):
    for version, cuda in ON_PYPI.items():
        build = MEASURED["pypi", version, cuda]
        requires = [f"nvidia-cudnn-cu{build.cuda.major}=={build.cudnn}"] if build.cuda >= (11, 7) else []
        for requirement in requires:
            files = {"nvidia/cudnn/include/cudnn.h": ""}
            index.add(*requirement.split("=="), tag="py3-none-manylinux1_x86_64", files=files)
        requires += ["setuptools<82"] if version == "2.11.0" else []
        pythons = {str(python) for python in build.pythons} & set(PYTHONS) | (
            {PYTHON} if version == "2.10.0" else set()
        )
        platform = "manylinux_2_28_x86_64" if build.glibc == (2, 28) else "manylinux1_x86_64"
        for python in pythons:
            index.add("torch", version, requires, tag(python, platform), torch_files(version, cuda, str(build.code)))
    for torch, vision in VISION.items():
        index.add("torchvision", vision, [f"torch=={torch}", "pillow"])
    index.add("torchvision", "0.2.0", ["torch"])
    # As on PyPI, the newest accepts more releases of torch than it was compiled for.
    index.add("torchvision", "0.29.2", ["torch>=2.0"])
    releases = {"numpy": "1.19.5 1.26.4 2.2.0", "setuptools": "59.5.0 69.5.1 81.0.0 84.0.0", "pillow": "6.2.2 11.0.0"}
    for name, versions in (
        releases
        | {"six": "1.16.0", "low": "1.0 2.0", "cmake": "3.31 4.0", "ninja": "1.13.0", "nvidia-nccl-cu12": "2.27.5"}
    ).items():
        for version in versions.split():
            index.add(name, version)
    for part in ("cublas", "curand", "cusolver", "cusparse"):
        index.add(f"nvidia-{part}-cu11", "11.7.5", files={f"nvidia/{part}/include/{part}.h": ""})
        index.add(f"nvidia-{part}-cu11", "2022.4.25")
    index.add("trainer", "1.0", ["torch>=2", "numpy"])
    index.add("models", "1.0", ["torchvision"])
    index.add("pinned", "1.0", ["torch==2.10.0"])
    index.add("uses-pinned", "1.0", ["pinned"])
    index.add("transformers", "4.0", ["torch>=1; extra == 'torch'"])
    index.add("transformers", "5.0", ["torch>=2.6; extra == 'torch'"])
    index.add("transformers", "5.19", ["torch>=2.5; extra == 'torch'"])
    index.add("legacy", "1.0", ["torch==2.0.1"])
    index.add("picky", "1.0", ["torch"])
    index.add("picky", "2.0", ["torch>=2.11"])
    index.add("old-numpy", "1.0", ["numpy<2"])
    index.add("high", "1.0", ["low>=2"])
    index.add("booster", "1.0", ["nvidia-nccl-cu12"])
    index.add("compiled", "1.0", tag=tag("3.11"))
    index.add_sdist(
        "compiled",
        "1.0",
        {
            "pyproject.toml": IN_TREE,
            "backend.py": "import os; open(os.environ['HOME'] + '/compiled', 'w'); raise SystemExit(1)",
        },
    )
    index.add_sdist("oldie", "1.0", {"pyproject.toml": IN_TREE, "backend.py": SDIST_BACKEND})
    index.add("apex", "0.9.10")
    index.add("megatron", "1.0", ["apex", "torch"])
    index.add("only-scatter", "1.0", ["torch-scatter"])
    index.add("graphs", "1.0", ["torch-scatter<2.1", "torch"])
    for version, torch in {"0.0.34": "==2.10.0", "0.0.35": ">=2.10", "0.0.36": ">=2.10"}.items():
        index.add("xformers", version, [f"torch{torch}"])
    sources = ["torch-scatter 2.0.9", "torch-scatter 2.1.2", "torch-sparse 0.6.18", "torch-cluster 1.5.9"]
    sources += ["flash-attn 2.5.8", "flash-attn 2.8.3", "horovod 0.28.1", "byteps 0.2.5", "homemade 1.0"]
    for name, version in map(str.split, sources):
        index.add_sdist(name, version, extension_source(name, version))
    index.add_sdist("deepspeed", "0.9.0", extension_source("deepspeed", "0.9.0"))
    index.add_sdist(
        "deepspeed", "0.20.0", extension_source("deepspeed", "0.20.0", ["torch>=2.6", "six", "low; extra == 'x'"])
    )
    for name in ("packaging", "psutil", "cloudpickle", "pyyaml"):
        index.add(name, "1.0")
    index.add("config", "0.1")
    index.add("config", "2.0", ["oldie"])


def other_sources(root):
    future = Index(root / "future")
    requires = ["cuda-toolkit[cudart]==13.2.1", "nvidia-cudnn-cu13==9.30.0"]
    files = torch_files(UNCATALOGUED, "13.2", "sm_80 sm_90")
    future.add("torch", UNCATALOGUED, requires, tag(PYTHON, "manylinux_2_28_x86_64"), files)
    for name, version in {"cuda-toolkit": "13.2.1", "nvidia-cudnn-cu13": "9.30.0", "numpy": "2.2.0"}.items():
        future.add(name, version)

    # Like the real one at times, this index gives no hashes. Its numpy must not be used.
    whl = Index(root / "whl", hashes=False)
    whl.add("numpy", "9.0")
    for local, cuda in (("cu126", "12.6"), ("cu130", "13.0"), ("cpu", None)):
        for python in {"3.13", PYTHON}:
            files = torch_files(f"2.14.1+{local}", cuda, "sm_50 sm_60 sm_70 sm_80 sm_86")
            whl.add("torch", f"2.14.1+{local}", [], tag(python, "manylinux_2_28_x86_64"), files)
            whl.add("torchvision", f"0.29.1+{local}", ["torch>=2.14"], tag(python, "manylinux_2_28_x86_64"))

    pytorch, nvidia = Channel(root / "conda" / "pytorch"), Channel(root / "conda" / "nvidia")
    pytorch.add("pytorch", "1.13.1", "py3.9_cuda11.7_cudnn8.5.0_0", ["python 3.9.*", "pytorch-cuda 11.7.*", "mkl"])
    pytorch.add("pytorch-cuda", "11.7", depends=["cuda-cudart 11.7.*"])
    for build in ("py39_cu117", "py39_cpu"):
        pytorch.add("torchvision", "0.14.1", build, ["python 3.9.*", "pytorch 1.13.1"])
    for version in ("2023.1.0", "2025.0.0"):
        pytorch.add("mkl", version)
    for name in ("cuda-nvcc", "cuda-cudart", "cuda-cudart-dev", "cuda-cccl", "cuda-nvprof"):
        nvidia.add(name, "11.7.99")
        nvidia.add(name, "12.8.99")
    pytorch.publish()
    nvidia.publish()


def build_world(root):
    forge = Channel(root / "conda" / "conda-forge")
    conda_forge(forge)
    forge.publish()
    pypi(Index(root / "simple"))
    add_xla_frameworks(Index(root / "simple"), tag, PYTHON)
    other_sources(root)
