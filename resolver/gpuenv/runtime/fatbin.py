"""List the GPU code in the fat binaries that nvcc embeds, one for each compiled .cu file."""

import mmap
import os
import struct
from typing import FrozenSet, Iterator, Optional, Tuple

# Magic number, format version 1 and header size 16. The size of the entries follows.
_SIGNATURE = struct.pack("<IHH", 0xBA55ED50, 1, 16)
# Kind, header size, payload size, architecture and flags.
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")
_KINDS = {1: "compute", 2: "sm"}
_ONE_CHIP = 1 << 20
_ONE_FAMILY = 1 << 21


def _entries(data: mmap.mmap, position: int, end: int) -> Tuple[FrozenSet[str], int]:
    """Return the entries' names, and how far they are sound. There are no names unless they fill the space."""
    names = set()
    while position + _ENTRY.size <= end:
        kind, header, payload, arch, flags = _ENTRY.unpack_from(data, position)
        if header < _ENTRY.size or position + header + payload > end:
            break
        if kind in _KINDS and 10 <= arch < 1000:
            suffix = "a" if flags & _ONE_CHIP else "f" if flags & _ONE_FAMILY else ""
            names.add(f"{_KINDS[kind]}_{arch}{suffix}")
        position += header + payload
    return frozenset(names if position == end else ()), position


def fatbins(path: str, start: int = 0, size: Optional[int] = None) -> Iterator[FrozenSet[str]]:
    """Yield the names (`sm_86`, `compute_90`) in each fat binary of a file, or of a part of it."""
    if start >= os.path.getsize(path):
        return
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        limit = len(data) if size is None else min(len(data), start + size)
        position = data.find(_SIGNATURE, start, limit)
        while 0 <= position <= limit - 16:
            end = position + 16 + struct.unpack_from("<Q", data, position + 8)[0]
            # The search goes on behind the sound entries even of a damaged one, so that none is read twice.
            names, position = _entries(data, position + 16, end) if end <= limit else (frozenset(), position + 1)
            if names:
                yield names
            position = data.find(_SIGNATURE, position, limit)
