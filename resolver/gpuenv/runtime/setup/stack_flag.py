"""Clearing a library's request for an executable stack, which glibc 2.41 and later refuse to load."""

import re
import shutil
import struct
from pathlib import Path
from typing import List, Optional, Tuple

from ..location import files_in

_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
# Where the program headers start, the size of one, and their number.
_HEADER = struct.Struct("<32xQ14xHH")
# A program header's type and flags.
_SEGMENT = struct.Struct("<II")
_GNU_STACK, _EXECUTABLE = 0x6474E551, 1


def _executable_stack(path: Path) -> Optional[Tuple[int, int]]:
    """Return the position and flags of the stack segment's header, if it asks for execution."""
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
        # Some files named .so are linker scripts.
        if len(header) < _HEADER.size or not header.startswith(_ELF_64_LITTLE_ENDIAN):
            return None
        start, size, count = _HEADER.unpack(header)
        for position in (start + index * size for index in range(count)):
            file.seek(position)
            kind, flags = _SEGMENT.unpack(file.read(_SEGMENT.size).ljust(_SEGMENT.size, b"\0"))
            if kind == _GNU_STACK and flags & _EXECUTABLE:
                return position, flags
    return None


def clear_executable_stacks(folder: Path) -> List[Path]:
    """Mend the libraries below a folder, and return them.

    Each is replaced by a mended copy, because it is a hard link into the package cache.
    """
    mended = []
    for path in (folder / name for name in files_in(folder) if _LIBRARY.search(name)):
        # The compilers' sysroot is only linked against.
        is_loaded = "sysroot" not in path.relative_to(folder).parts and not path.is_symlink()
        found = _executable_stack(path) if is_loaded else None
        if found:
            copy = path.with_name(f".{path.name}.tmp")
            shutil.copyfile(str(path), str(copy))
            with copy.open("r+b") as file:
                file.seek(found[0])
                file.write(_SEGMENT.pack(_GNU_STACK, found[1] & ~_EXECUTABLE))
            shutil.copymode(str(path), str(copy))
            copy.replace(path)
            mended.append(path)
    return mended
