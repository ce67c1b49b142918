"""Laying out an environment so that every package finds its CUDA libraries, and XLA its ptxas and libdevice."""

import os
import re
from pathlib import Path
from typing import Dict, Iterable, List

from ..location import site_packages

LINKED_LIBRARIES, _XLA = "share/gpuenv/lib", "share/gpuenv/xla"
# The folders of site-packages in which NVIDIA's wheels keep their libraries, and nothing else.
_WHEEL_FOLDERS = (
    "nvidia/*/lib",
    "nvidia/*/lib64",
    "nvidia/*/nvvm/lib64",
    "cusparselt/lib",
    "cutensor/lib",
    "cuquantum/lib",
)
CUDA_LIBRARY = re.compile(
    r"lib(cublas|cudart|cudnn|cudss|cufft|cufile|cupti|curand|cusolver|cusparse|cutensor|nccl|npp"
    r"|nvblas|nvcomp|nvfatbin|nvJitLink|nvjpeg|nvperf|nvrtc|nvshmem|nvToolsExt|nvvm)[\w.-]*\.so[\d.]*"
)


def _link(folder: Path, files: Iterable[Path]) -> None:
    """Link the files into the folder. Of two with one name, the first is linked."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        if not os.path.lexists(str(folder / file.name)):
            (folder / file.name).symlink_to(file)


def uses_xla(frameworks: Iterable[str]) -> bool:
    return any(name != "torch" for name in frameworks)


def link_variables(prefix: Path, frameworks: Iterable[str]) -> Dict[str, str]:
    """Return what must go before each variable's value for the links to be found."""
    xla = {"XLA_FLAGS": f"--xla_gpu_cuda_data_dir={prefix / _XLA}"} if uses_xla(frameworks) else {}
    return {"LD_LIBRARY_PATH": str(prefix / LINKED_LIBRARIES), **xla}


def is_for_loader(name: str, site: str) -> bool:
    """Return whether a file of a wheel, named from the prefix, is one that activation may link or point to."""
    in_wheel_folder = name.startswith(tuple(f"{site}/{folder.partition('/')[0]}/" for folder in _WHEEL_FOLDERS))
    return in_wheel_folder or bool(CUDA_LIBRARY.fullmatch(os.path.basename(name)))


def cuda_libraries(prefix: Path) -> List[Path]:
    """Return the environment's CUDA libraries: those of NVIDIA's wheels, then conda's, then those inside torch."""
    site = site_packages(prefix)
    in_wheels = [path for folder in _WHEEL_FOLDERS for path in sorted(site.glob(f"{folder}/*.so*"))]
    others = [*sorted(prefix.glob("lib/*")), *sorted(prefix.glob("nvvm/lib64/*")), *sorted(site.glob("torch/lib/*"))]
    return in_wheels + [path for path in others if CUDA_LIBRARY.fullmatch(path.name) and path.exists()]


def _add_plain_names(folder: Path) -> None:
    """Give each library that is there in one major version a name without it, which PaddlePaddle and others open."""
    by_name: Dict[str, Dict[str, str]] = {}
    for path in sorted(folder.glob("*.so.*")):
        stem, _, version = path.name.partition(".so.")
        by_name.setdefault(stem + ".so", {}).setdefault(version.partition(".")[0], path.name)
    for name, versions in by_name.items():
        if len(versions) == 1 and not os.path.lexists(str(folder / name)):
            (folder / name).symlink_to(min(versions.values()))


def link_libraries(prefix: Path) -> None:
    """Link the CUDA libraries into a folder of their own for LD_LIBRARY_PATH, and from there into `lib`.

    The whole of `lib` on LD_LIBRARY_PATH would give the machine's own programs the environment's OpenSSL and ncurses.
    The links in `lib` serve a Python that was not activated: conda's has that folder as its RPATH, which the loader
    searches on behalf of every library that has no RUNPATH.
    """
    folder = prefix / LINKED_LIBRARIES
    _link(folder, cuda_libraries(prefix))
    _add_plain_names(folder)
    _link(prefix / "lib", (Path("..", LINKED_LIBRARIES, path.name) for path in folder.iterdir()))


def link_xla_tools(prefix: Path) -> None:
    """Link ptxas and libdevice into one folder, which is laid out as XLA expects a toolkit to be."""
    xla, homes = prefix / _XLA, [*sorted(site_packages(prefix).glob("nvidia/*")), prefix]
    assemblers = [path for home in homes for name in ("ptxas", "nvlink") for path in home.glob("bin/" + name)]
    _link(xla / "bin", assemblers)
    # Parts of TensorFlow look for ptxas on PATH.
    _link(prefix / "bin", assemblers)
    patterns = ("nvvm/libdevice/libdevice*.bc", "lib/libdevice*.bc")
    _link(xla / "nvvm/libdevice", (path for home in homes for pattern in patterns for path in home.glob(pattern)))
