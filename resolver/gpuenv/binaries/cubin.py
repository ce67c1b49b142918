"""Which CUDA compiled a library's kernels. Nothing else tells for a library that links the runtime statically."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable
from contextlib import suppress
from typing import IO

from gpuenv.model.release import Release
from gpuenv.runtime.fatbin import Entry
from gpuenv.tables import settings

_LARGEST = 16 << 20
"""No larger piece of code is unpacked."""
_TOOL = re.compile(rb"Cuda compilation tools, release (\d+\.\d+)")
_PTX_VERSION = re.compile(rb"^\s*\.version (\d+\.\d+)", re.MULTILINE)
# The magic number, and e_version, in which cubins before those for Blackwell hold 124 for CUDA 12.4.
_CUBIN_HEADER = struct.Struct("<4s16xI")


def compiler_of(file: IO[bytes], entries: Iterable[Entry]) -> Release | None:
    """Return the CUDA that compiled a fat binary's entries, or None if they do not say."""
    small = (entry for entry in entries if entry.unpacked_size <= _LARGEST)
    # A cubin says it exactly, while two releases may write the same PTX.
    for entry in sorted(small, key=lambda entry: (entry.name.startswith("compute"), entry.unpacked_size)):
        with suppress(struct.error):
            if release := _release_in(_unpacked(file, entry)):
                return release
    return None


def _unpacked(file: IO[bytes], entry: Entry) -> bytes:
    file.seek(entry.start)
    data = file.read(entry.size)
    if not entry.compression:
        return data
    # It is compiled, and most commands that import this module never come here.
    import cramjam

    unpacked = bytearray(entry.unpacked_size)
    with suppress(cramjam.DecompressionError):
        if entry.compression == "lz4":
            cramjam.lz4.decompress_block_into(data, unpacked, entry.unpacked_size)
        else:
            cramjam.zstd.decompress_into(data, unpacked)
    return bytes(unpacked)


def _release_in(code: bytes) -> Release | None:
    if tool := _TOOL.search(code):
        return Release.parse(tool[1].decode())
    magic, version = _CUBIN_HEADER.unpack_from(code)
    if magic == b"\x7fELF":
        return Release(*divmod(version, 10)) if 50 <= version < 1000 else None
    ptx = _PTX_VERSION.search(code)
    return _first_to_write(Release.parse(ptx[1].decode())) if ptx else None


def _first_to_write(ptx: Release) -> Release:
    """Return the first CUDA that writes a version of PTX. Most are four majors above it."""
    irregular = settings("cuda")["ptx"].get(str(ptx))
    return Release.parse(irregular) if irregular else Release(ptx.major + 4, ptx.minor)
