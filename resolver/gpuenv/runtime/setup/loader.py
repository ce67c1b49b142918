"""Laying out an environment so that TensorFlow and JAX find their CUDA libraries, ptxas and libdevice."""

import os
import re
from pathlib import Path
from typing import Dict, Iterable

from ..location import site_packages

_LIBRARIES, _XLA = "share/gpuenv/lib", "share/gpuenv/xla"
_CUDA_LIBRARY = re.compile(r"lib(cublas|cudart|cudnn|cufft|cupti|curand|cusolver|cusparse|nccl|nv[a-zA-Z]).*\.so.*")


def _link(folder: Path, files: Iterable[Path]) -> None:
    """Link the files into the folder. Of two with one name, the first is linked."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        if not os.path.lexists(str(folder / file.name)):
            (folder / file.name).symlink_to(file)


def needs_links(frameworks: Iterable[str]) -> bool:
    return any(name != "torch" for name in frameworks)


def link_variables(prefix: Path) -> Dict[str, str]:
    """Return what must go before each variable's value for the links to be found."""
    return {"LD_LIBRARY_PATH": str(prefix / _LIBRARIES), "XLA_FLAGS": f"--xla_gpu_cuda_data_dir={prefix / _XLA}"}


def make_links(prefix: Path) -> None:
    """Link the CUDA libraries into one folder, and XLA's tools into another.

    The loader gets a folder with only the CUDA libraries in it. The whole of `lib` would give the machine's own
    programs the environment's OpenSSL and ncurses.
    """
    libraries, xla, site = prefix / _LIBRARIES, prefix / _XLA, site_packages(prefix)
    candidates = [*sorted(site.glob("nvidia/*/lib/*")), *sorted(prefix.glob("lib/*"))]
    _link(libraries, (path for path in candidates if _CUDA_LIBRARY.fullmatch(path.name)))
    homes = [*sorted(site.glob("nvidia/*")), prefix]
    assemblers = [path for home in homes for name in ("ptxas", "nvlink") for path in home.glob("bin/" + name)]
    _link(xla / "bin", assemblers)
    # Parts of TensorFlow look for ptxas on PATH.
    _link(prefix / "bin", assemblers)
    patterns = ("nvvm/libdevice/libdevice*.bc", "lib/libdevice*.bc")
    _link(xla / "nvvm/libdevice", (path for home in homes for pattern in patterns for path in home.glob(pattern)))
