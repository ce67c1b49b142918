"""List the GPU code in the fat binaries that nvcc embeds, one for each compiled .cu file.

Only headers are read, so a library of any size takes little memory.
"""

import os
import struct
from typing import BinaryIO, FrozenSet, Iterator, List, NamedTuple, Optional, Tuple

# Magic number, format version 1 and header size 16. The size of the entries follows.
_SIGNATURE = struct.pack("<IHH", 0xBA55ED50, 1, 16)
# Kind, header size, payload size, compressed size, architecture, flags and uncompressed size.
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_KINDS = {1: "compute", 2: "sm"}
_ONE_CHIP = 1 << 20
_ONE_FAMILY = 1 << 21
_COMPRESSIONS = {1 << 13: "lz4", 1 << 15: "zstd"}
_FIRST_WINDOW, _LARGEST_WINDOW = 1 << 8, 1 << 20


class Entry(NamedTuple):
    """One cubin or one piece of PTX."""

    name: str
    """Such as `sm_86` or `compute_90`."""
    start: int
    size: int
    """These two say where its bytes are in the file."""
    compression: str
    unpacked_size: int


def _find_signature(file: BinaryIO, position: int, limit: int) -> int:
    """Return where the next fat binary begins, or `limit`. Most follow right after the one before."""
    window = _FIRST_WINDOW
    while position < limit:
        file.seek(position)
        found = file.read(min(window + len(_SIGNATURE) - 1, limit - position)).find(_SIGNATURE)
        if found >= 0:
            return position + found
        position, window = position + window, min(window * 16, _LARGEST_WINDOW)
    return limit


def _entries(file: BinaryIO, position: int, end: int) -> Tuple[List[Entry], int]:
    """Return the entries, and how far they are sound. There are none unless they fill the space."""
    entries = []
    while position + _ENTRY.size <= end:
        file.seek(position)
        kind, header, payload, packed, arch, flags, unpacked = _ENTRY.unpack(file.read(_ENTRY.size))
        if header < _ENTRY.size or position + header + payload > end:
            break
        if kind in _KINDS and 10 <= arch < 1000:
            suffix = "a" if flags & _ONE_CHIP else "f" if flags & _ONE_FAMILY else ""
            compression = next((name for flag, name in _COMPRESSIONS.items() if flags & flag), "")
            sizes = (min(packed, payload), unpacked) if compression else (payload, payload)
            entries.append(Entry(f"{_KINDS[kind]}_{arch}{suffix}", position + header, sizes[0], compression, sizes[1]))
        position += header + payload
    return entries if position == end else [], position


def fatbin_entries(path: str, start: int = 0, size: Optional[int] = None) -> Iterator[List[Entry]]:
    """Yield the entries of each fat binary of a file, or of a part of it."""
    limit = os.path.getsize(path) if size is None else min(os.path.getsize(path), start + size)
    with open(path, "rb") as file:
        position = _find_signature(file, start, limit)
        while position <= limit - 16:
            file.seek(position + len(_SIGNATURE))
            end = position + 16 + struct.unpack("<Q", file.read(8))[0]
            # The search goes on behind the sound entries even of a damaged one, so that none is read twice.
            entries, position = _entries(file, position + 16, end) if end <= limit else ([], position + 1)
            if entries:
                yield entries
            position = _find_signature(file, position, limit)


def fatbins(path: str, start: int = 0, size: Optional[int] = None) -> Iterator[FrozenSet[str]]:
    """Yield the names (`sm_86`, `compute_90`) in each fat binary of a file, or of a part of it."""
    return (frozenset(entry.name for entry in entries) for entries in fatbin_entries(path, start, size))
