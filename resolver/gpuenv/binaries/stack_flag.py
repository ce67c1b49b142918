"""Clearing a library's request for an executable stack, which glibc 2.41 and later refuse to load."""

import os
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile

from gpuenv.binaries.library import LIBRARY_NAME
from gpuenv.files import temporary_sibling

_FLAGS_OFFSET = 4
"""Of p_flags in a 64-bit program header."""


def _executable_stack(path: Path) -> tuple[int, int] | None:
    """The position and value of the stack segment's flags, if they ask for execution."""
    with path.open("rb") as file:
        try:
            elf = ELFFile(file)
            for index in range(elf.num_segments() if elf.elfclass == 64 and elf.little_endian else 0):
                position = elf["e_phoff"] + index * elf["e_phentsize"]
                file.seek(position)
                header = elf.structs.Elf_Phdr.parse_stream(file)
                if header["p_type"] == "PT_GNU_STACK" and header["p_flags"] & P_FLAGS.PF_X:
                    return position + _FLAGS_OFFSET, header["p_flags"]
        except ELFError:
            # Some files named .so are linker scripts.
            pass
    return None


def _libraries(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        # The compilers' sysroot is only linked against.
        folders[:] = [name for name in folders if name != "sysroot"]
        paths = (Path(parent, name) for name in names if LIBRARY_NAME.search(name))
        yield from (path for path in paths if not path.is_symlink())


def clear_executable_stacks(folder: Path) -> list[Path]:
    """Mend the libraries below a folder, and return them.

    Each is replaced by a mended copy, because it is a hard link into the package cache.
    """
    mended = []
    for path in _libraries(folder):
        if found := _executable_stack(path):
            copy = Path(shutil.copyfile(path, temporary_sibling(path)))
            with copy.open("r+b") as file:
                file.seek(found[0])
                file.write(struct.pack("<I", found[1] & ~P_FLAGS.PF_X))
            shutil.copymode(path, copy)
            mended.append(copy.replace(path))
    return mended
