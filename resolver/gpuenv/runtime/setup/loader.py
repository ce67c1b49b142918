"""Laying out an environment so that TensorFlow and JAX find their CUDA libraries, ptxas and libdevice."""

import os
import re
from pathlib import Path
from typing import Dict, Iterable

_CUDA_LIBRARY = re.compile(r"lib(cublas|cudart|cudnn|cufft|cupti|curand|cusolver|cusparse|nccl|nv[a-zA-Z]).*\.so.*")


def _link(folder: Path, files: Iterable[Path]) -> None:
    """Of two files with one name, the first is linked."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        if not os.path.lexists(str(folder / file.name)):
            (folder / file.name).symlink_to(file)


def lay_out(prefix: Path, site: Path) -> Dict[str, str]:
    """Make the links, and return what must go before each variable's value.

    The loader gets a folder with only the CUDA libraries in it. The whole of `lib` would give the machine's own
    programs the environment's OpenSSL and ncurses.
    """
    libraries, xla = prefix / "share/gpuenv/lib", prefix / "share/gpuenv/xla"
    candidates = [*sorted(site.glob("nvidia/*/lib/*")), *sorted(prefix.glob("lib/*"))]
    _link(libraries, (path for path in candidates if _CUDA_LIBRARY.fullmatch(path.name)))
    homes = [*sorted(site.glob("nvidia/*")), prefix]
    assemblers = [path for home in homes for name in ("ptxas", "nvlink") for path in home.glob("bin/" + name)]
    _link(xla / "bin", assemblers)
    # Parts of TensorFlow look for ptxas on PATH.
    _link(prefix / "bin", assemblers)
    patterns = ("nvvm/libdevice/libdevice*.bc", "lib/libdevice*.bc")
    _link(xla / "nvvm/libdevice", (path for home in homes for pattern in patterns for path in home.glob(pattern)))
    return {"LD_LIBRARY_PATH": str(libraries), "XLA_FLAGS": f"--xla_gpu_cuda_data_dir={xla}"}
