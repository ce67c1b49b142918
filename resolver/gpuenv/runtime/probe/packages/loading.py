"""Loading a package's libraries, and finding out where each CUDA library that they need comes from."""

import ctypes
import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import Any, Dict, List, Optional

from ...compilers import is_inside
from ...setup.loader import CUDA_LIBRARY, cuda_libraries
from ..child_process import in_child_process
from ..library_search import find, mapped

NO_DRIVER = re.compile(r"(libcuda|libnvidia-ml|libnvcuvid|libnvidia-encode)\.so[.\d]*: cannot open")
# A package may first load a library of its own, or an optional one, that its plug-in takes other symbols from.
_LOAD_FAULT = re.compile(
    r"undefined symbol: (__)?(cuda|cublas|cudnn|cusparse|cusolver|nccl|nvJit)"
    r"|version `[^']+' not found|not defined in file|executable stack|file too short|invalid ELF header"
)
_OF_TORCH = re.compile(r"undefined symbol: (_Z[A-Z]*(3c10|2at|5torch)|aoti_torch)")
_SECONDS = 120


def load_driver_stub() -> bool:
    """Load the stand-in for libcuda.so.1 that comes with conda's nvcc, and return whether there is one."""
    stubs = sorted(Path(sys.prefix).glob("targets/*/lib/stubs/libcuda.so"))
    return bool(stubs and ctypes.CDLL(str(stubs[0])))


def _load_error(path: str) -> str:
    try:
        ctypes.CDLL(path)
    except OSError as error:
        return str(error)
    return ""


def _try_library(path: Optional[str], sonames: List[str]) -> Dict[str, Any]:
    """Load a library and the CUDA libraries that it would get. Without a path, Python itself opens them."""
    error = _load_error(path) if path else ""
    if path and "libcuda.so.1: cannot open" in error and load_driver_stub():
        error = _load_error(path)
    if path and _OF_TORCH.search(error):
        # A bridge to torch may name none of its libraries, and count on their symbols being offered to all.
        for file in filter(re.compile(r"/lib(c10|torch)\w*\.so$").search, mapped()):
            ctypes.CDLL(file, ctypes.RTLD_GLOBAL)
        error = _load_error(path)
    found = {soname: find(soname, path) for soname in sonames}
    return {
        "error": error,
        "found": found,
        "cuda_errors": list(filter(None, map(_load_error, filter(None, found.values())))),
        "loaded": [file for file in mapped() if CUDA_LIBRARY.fullmatch(os.path.basename(file))],
    }


def _major_name(file: str) -> str:
    """Return a library's name up to its major version, which its soname and its real file share."""
    return re.sub(r"(\.so\.\d+)[.\d]+$", r"\1", os.path.basename(file))


class Loading:
    """What came of loading a package's libraries. Each is tried in a copy of this process.

    `libraries` gives the sonames that each needs, and `sonames` are all that the package needs. The package of a lock
    is `locked`, and may take none from the machine.
    """

    def __init__(self, libraries: Dict[str, List[str]], sonames: List[str], locked: bool) -> None:
        self.errors: List[str] = []
        """Why libraries do not load."""
        self.absent: Dict[str, Optional[str]] = {}
        """The sonames that the environment lacks, each with the machine's copy if there is one."""
        self.doubts: List[str] = []
        """What may or may not keep the package from working."""
        self.notes: List[str] = []
        self._locked = locked
        self._own = {_major_name(str(path)): path for path in reversed(cuda_libraries(Path(sys.prefix)))}
        self.places: Dict[str, Optional[str]] = {}
        """The file that the loader takes for each soname."""
        self._loaded: Dict[str, str] = {}
        for path, needed in libraries.items():
            self._try(path, needed)
        self._try(None, [soname for soname in sonames if soname not in self.places])
        majors = set(map(_major_name, self.places))
        self.places.update((name, file) for name, file in self._loaded.items() if name not in majors)
        self._judge_places(sonames)

    def _try(self, path: Optional[str], sonames: List[str]) -> None:
        # The loader has bound a library before its own code runs. A plug-in such as ONNX Runtime's then crashes,
        # since its host has not prepared for it.
        outcome = in_child_process(partial(_try_library, path, sonames), _SECONDS)
        outcome = outcome or in_child_process(partial(_try_library, None, sonames), _SECONDS)
        if not outcome:
            self.errors.append(f"Python crashes as it loads {' '.join(sonames)}")
            return
        error = outcome["error"]
        lacking = re.match(r"(\S+): cannot open shared object", error)
        if NO_DRIVER.search(error):
            self.notes.append(f"{os.path.basename(str(path))} was not loaded, since it links the driver")
        elif _LOAD_FAULT.search(error) or (_OF_TORCH.search(error) and "torch" in sys.modules):
            self.errors.append(error)
        elif lacking and not CUDA_LIBRARY.fullmatch(lacking.group(1)):
            self.notes.append(f"what links {lacking.group(1)} was not loaded, since the loader does not find that")
        cuda_errors = (error for error in outcome["cuda_errors"] if not NO_DRIVER.search(error))
        # Outside a lock's environment, the package may load what such a library lacks by its path.
        self.errors += [error for error in cuda_errors if self._locked or _LOAD_FAULT.search(error)]
        self.places.update((name, file) for name, file in outcome["found"].items() if not self.places.get(name))
        self._loaded.update((_major_name(file), file) for file in outcome["loaded"])

    def _judge_places(self, sonames: List[str]) -> None:
        inside = []
        for soname, file in sorted(self.places.items()):
            own = self._own.get(_major_name(soname))
            if file and is_inside(file):
                inside += [soname] * (soname in sonames)
            elif file and (own or not self._locked):
                self.notes.append(f"{soname} comes from {os.path.dirname(file)}")
            elif own:
                self.doubts.append(f"{soname} is in {own.parent}, where the loader does not look")
            else:
                self.absent[soname] = file
        self.notes[:0] = [f"{' '.join(inside)} from the environment"] * bool(inside)
