"""Tell which compilers a build would use, and what the CUDA driver that this Python finds says for itself."""

import ctypes
import os
import shutil
from typing import Any, Dict, Optional

from ...compilers import host_compiler, nvcc_release
from ..cards import display_cards, read_cards
from ..child_process import tell
from ..library_search import find


def nvcc() -> Optional[Dict[str, Any]]:
    """Find nvcc by the rules of torch.utils.cpp_extension."""
    variable = next((name for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)), None)
    path = os.path.join(os.environ[variable], "bin", "nvcc") if variable else shutil.which("nvcc")
    path = path or shutil.which("/usr/local/cuda/bin/nvcc")
    return {"path": path, "release": nvcc_release(path), "variable": variable} if path else None


def compiler(variable: str, default: str) -> Optional[Dict[str, Any]]:
    try:
        found = host_compiler(variable, default)
    except (OSError, ValueError, IndexError):
        return None
    return dict(zip(("path", "version", "is_gcc"), found)) if found else None


def main() -> None:
    # torch compiles C++ with CXX, and hands CC to nvcc as its host compiler.
    tell(nvcc=nvcc(), cc=compiler("CC", "gcc"), cxx=compiler("CXX", "c++"))
    libcuda = find("libcuda.so.1")
    tell(libcuda=libcuda, libcuda_link=find("libcuda.so"))
    if libcuda:
        try:
            tell(cuda_status=ctypes.CDLL(libcuda).cuInit(0))
        except (OSError, AttributeError) as error:
            tell(libcuda_error=str(error))
        cards = read_cards(try_each=False)
        small = display_cards(cards)
        # A capability that a larger card has too is still to be examined.
        kept = {card.capability for card in cards if card not in small}
        tell(display_cards={card.capability: str(card) for card in small if card.capability not in kept})
