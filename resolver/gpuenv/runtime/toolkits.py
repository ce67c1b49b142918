"""The CUDA toolkits that the machine itself has. They serve where no channel has the right nvcc."""

import glob
import os
import re
import shutil
from pathlib import Path
from typing import Dict, List, Optional

from .compilers import nvcc_release, release_numbers
from .launch import output_of

STANDARD_PLACES = ("/usr/local/cuda*", "/opt/cuda*")
RECORD = Path("share", "gpuenv", "nvcc")
"""The file in an environment that names the machine's nvcc, so that a cluster module need be loaded only once."""
_VIEW = Path("share", "gpuenv", "cuda")


def machine_nvccs(prefix: Optional[Path] = None) -> Dict[str, str]:
    """Map each CUDA release on this machine to the path of its nvcc. `prefix` is an environment that may name one."""
    homes = [os.environ.get("CUDA_HOME", ""), os.environ.get("CUDA_PATH", "")]
    candidates = [os.path.join(home, "bin", "nvcc") for home in homes]
    candidates += [os.path.join(folder, "nvcc") for folder in os.get_exec_path()]
    if prefix and (prefix / RECORD).is_file():
        candidates.append(os.fsdecode((prefix / RECORD).read_bytes()))
    candidates += [path for place in STANDARD_PLACES for path in sorted(glob.glob(place + "/bin/nvcc"))]
    found: Dict[str, str] = {}
    # A relative path would name a program in whichever folder is the current one.
    for nvcc in dict.fromkeys(filter(os.path.isabs, candidates)):
        release = not nvcc.endswith(str(_VIEW / "bin" / "nvcc")) and nvcc_release(nvcc)
        if release:
            found.setdefault(release, nvcc)
    return found


def serving_release(cuda: str, releases: List[str]) -> Optional[str]:
    """Return the release that compiles for a torch of this CUDA: its own, or else the next one of the same major.

    An earlier one would refuse the environment's g++, which is chosen for torch's CUDA.
    """
    wanted = release_numbers(cuda)
    later = [release for release in releases if wanted <= release_numbers(release) < [wanted[0] + 1]]
    return min(later, key=release_numbers, default=None)


def toolkit_folder(nvcc: str) -> Path:
    """Return the folder with the toolkit's `include`. The nvcc on PATH may be a link, or a wrapper script."""
    outer = Path(os.path.realpath(nvcc)).parent.parent
    # nvcc prints its own settings before it complains of the argument.
    here = re.search(r"^#\$ _HERE_=(.+)$", output_of([nvcc, "--verbose", "no-such-file"])[1], re.MULTILINE)
    inner = Path(here.group(1)).resolve().parent if here else outer
    return inner if (inner / "include" / "cuda_runtime.h").exists() else outer


def cuda_home(prefix: Path, cuda: str) -> Optional[str]:
    """Return CUDA_HOME for an environment without an nvcc of its own, which then remembers the machine's."""
    found = machine_nvccs(prefix)
    release = serving_release(cuda, list(found))
    if not release:
        return None
    (prefix / RECORD).parent.mkdir(parents=True, exist_ok=True)
    (prefix / RECORD).write_bytes(os.fsencode(found[release]))
    folder = toolkit_folder(found[release])
    is_among_system_files = (folder / "include" / "stdio.h").exists()
    return str(_link_as_nvidia_toolkit(prefix, folder) if is_among_system_files else folder)


def _link_as_nvidia_toolkit(prefix: Path, system: Path) -> Path:
    """Lay out as NVIDIA does a toolkit that a distribution has spread over /usr, as Debian and Ubuntu do.

    The environment's g++ does not look in /usr, and must not: it has a C library of its own, in its sysroot.
    """
    view = prefix / _VIEW
    shutil.rmtree(str(view), ignore_errors=True)
    for name in ("include", "lib64"):
        (view / name).mkdir(parents=True)
    (view / "bin").symlink_to(system / "bin")
    own = {path.name for pattern in ("*/sysroot/usr/include/*", "include/*") for path in prefix.glob(pattern)}
    for header in (system / "include").iterdir():
        if header.name not in own:
            (view / "include" / header.name).symlink_to(header)
    libraries = {path.name: path for stem in ("cu", "nv", "npp") for path in system.glob(f"lib/*-linux-gnu/lib{stem}*")}
    for name, library in libraries.items():
        (view / "lib64" / name).symlink_to(library)
    return view
