"""A real nvcc 11.8, from Debian 12's packages. No conda channel that the tests may contact has a CUDA 11 compiler."""

import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from filelock import FileLock

from gpuenv.user_settings import cache_dir
from tests.support.servers.packages import Channel
from tests.support.tools import debian_mirror

RELEASE = "11.8"
_PACKAGES = "nvidia-cuda-toolkit nvidia-cuda-dev libcudart11.0 libcu++-dev libcub-dev libthrust-dev"
_PROGRAMS = ("bin2c", "cudafe++", "cuobjdump", "fatbinary", "nvlink", "ptxas")
_PROFILE = """\
TOP = $(_HERE_)/..
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(TOP)/nvvm/bin:$(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64" "-L$(TOP)/lib"
"""
_SPLIT = {
    r"include/(cublas|cufft|curand|cusolver|cusparse|npp|nvjpeg)": None,
    r"include/cuda_profiler_api": "cuda-profiler-api",
    r"include/(thrust|cub|cuda|nv)/": "cuda-cccl",
    r"bin/|nvvm/|include/crt/": "cuda-nvcc",
    r"lib/libcudart\.so\.": "cuda-cudart",
    r"": "cuda-cudart-dev",
}


def toolkit():
    """The folder of the compiler, every library's headers and the runtime, laid out as NVIDIA's installer does."""
    folder = cache_dir("tests").resolve() / f"cuda-{RELEASE}"
    with FileLock(folder.with_name("cuda.lock")):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                _lay_out(_unpack(_download(Path(scratch)), Path(scratch, "root")), Path(scratch, "cuda")).rename(folder)
    return folder


def _download(folder):
    """apt keeps its state in the folder, so the machine's own is not touched and no root is needed."""
    (folder / "sources.list").write_text(f"deb {debian_mirror()} bookworm main non-free\n")
    (folder / "lists/partial").mkdir(parents=True)
    places = {
        "Etc::SourceList": folder / "sources.list",
        "Etc::SourceParts": folder / "none",
        "State::Lists": folder / "lists",
        "Cache": folder / "cache",
    }
    apt = ["apt-get", "-qq", *(f"-oDir::{name}={path}" for name, path in places.items())]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "download", *_PACKAGES.split()], cwd=folder, check=True)
    return list(folder.glob("*.deb"))


def _unpack(packages, root):
    """All but the static libraries, which are several gigabytes. The runtime's is small, and nvcc links it."""
    for package in packages:
        with (
            subprocess.Popen(["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE) as process,
            tarfile.open(fileobj=process.stdout, mode="r|") as archive,
        ):
            wanted = (member for member in archive if "_static" not in member.name or "cudart" in member.name)
            archive.extractall(root, wanted, filter="fully_trusted")
    return root / "usr"


def _lay_out(usr, cuda):
    private = usr / "lib/nvidia-cuda-toolkit"
    places = {
        "include": [*(usr / "include").iterdir()],
        "bin": [private / "bin/nvcc", private / "bin/crt", *(usr / "bin" / name for name in _PROGRAMS)],
        "nvvm/bin": [private / "bin/cicc"],
        "nvvm": [private / "libdevice"],
        "lib64": [path for name in ("cudart", "cudadevrt", "culibos") for path in usr.glob(f"lib/*/lib{name}*")],
    }
    for place, paths in places.items():
        (cuda / place).mkdir(parents=True, exist_ok=True)
        for path in paths:
            shutil.move(path, cuda / place)
    (cuda / "bin/nvcc.profile").write_text(_PROFILE)
    return cuda


def publish_channel(folder):
    """Write a stand-in for NVIDIA's channel: the real files, split into packages as NVIDIA splits them.

    So the headers of cuBLAS, cuSPARSE and the other libraries are in none of them, and the profiler's is apart.
    """
    cuda, packages = toolkit(), {}
    for path in sorted(path for path in cuda.rglob("*") if path.is_file()):
        name = str(path.relative_to(cuda)).replace("lib64/", "lib/")
        if package := next(package for pattern, package in _SPLIT.items() if re.match(pattern, name)):
            packages.setdefault(package, {})[name] = path.readlink() if path.is_symlink() else path.read_bytes()
    channel = Channel(folder)
    for package, files in packages.items():
        channel.add(package, f"{RELEASE}.89", files=files)
    channel.publish()
