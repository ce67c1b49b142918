"""List the GPU code in the fat binaries that nvcc embeds, one for each compiled .cu file."""

import mmap
import struct
from collections import Counter
from itertools import islice
from typing import FrozenSet, Iterable, Iterator, Optional

# Magic number, format version 1 and header size 16. The size of the entries follows.
_SIGNATURE = struct.pack("<IHH", 0xBA55ED50, 1, 16)
# Kind, header size, payload size, architecture and flags.
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")
_KINDS = {1: "compute", 2: "sm"}
_ONE_CHIP = 1 << 20
_ONE_FAMILY = 1 << 21
_LEADING = 50


def _entries(data: mmap.mmap, position: int, end: int) -> Optional[FrozenSet[str]]:
    names = set()
    while position + _ENTRY.size <= end:
        kind, header, payload, arch, flags = _ENTRY.unpack_from(data, position)
        if header < _ENTRY.size:
            return None
        if kind in _KINDS and 10 <= arch < 1000:
            suffix = "a" if flags & _ONE_CHIP else "f" if flags & _ONE_FAMILY else ""
            names.add(f"{_KINDS[kind]}_{arch}{suffix}")
        position += header + payload
    return frozenset(names) if position == end else None


def fatbins(path: str, start: int = 0, size: Optional[int] = None) -> Iterator[FrozenSet[str]]:
    """Yield the names (`sm_86`, `compute_90`) in each fat binary of a file, or of a part of it."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        limit = len(data) if size is None else min(len(data), start + size)
        position = data.find(_SIGNATURE, start, limit)
        while 0 <= position <= limit - 16:
            end = position + 16 + struct.unpack_from("<Q", data, position + 8)[0]
            names = _entries(data, position + 16, end) if end <= limit else None
            if names:
                yield names
            position = data.find(_SIGNATURE, position + 1 if names is None else end, limit)


def own_code(found: Iterable[FrozenSet[str]]) -> FrozenSet[str]:
    """What a framework's own kernels were compiled for.

    Old builds link cuDNN and cuBLAS statically, and new ones hold a few kernels for single chips, so the
    union says too much. The linker places a library's own objects before those of the archives it links.
    """
    commonest = Counter(islice(found, _LEADING)).most_common(1)
    return commonest[0][0] if commonest else frozenset()
