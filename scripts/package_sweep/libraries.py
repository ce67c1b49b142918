"""Reading one shared library: its GPU code, the CUDA that built it, and what it needs from other libraries."""

from __future__ import annotations

import mmap
import re
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cramjam
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile

FATBIN_MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)
PTX, CUBIN = 1, 2
LZ4, ZSTD, ONE_CARD, ONE_FAMILY = 1 << 13, 1 << 15, 1 << 20, 1 << 21
WEAK = 2
SONAME = re.compile(rb"lib(?:cu|nv|nccl|npp)[\w-]*\.so(?:\.\d+)*")
TORCH_SYMBOL = re.compile(r"_Z(?:T[VIS])?NK?(?:2at|3c10|5torch|6caffe2)|aoti_torch_|torch_[a-z]|THP[A-Z]")
CUDART_SYMBOL = re.compile(r"(?:__)?cuda[A-Z]")


@dataclass
class Library:
    path: str
    fatbins: dict[str, int] = field(default_factory=dict)
    """How many fat binaries hold each set of targets. In "sm_80 compute_80@8.7", 8.7 is the version of the PTX."""
    built_with: int | None = None
    """The major version of the CUDA compiler."""
    links: list[str] = field(default_factory=list)
    mentions: list[str] = field(default_factory=list)
    """NVIDIA's sonames among its string constants, which it may open."""
    imports: list[str] = field(default_factory=list)
    exports: list[str] = field(default_factory=list)
    """Like the imports, only the symbols of torch and of the CUDA runtime."""


class Entry(NamedTuple):
    """The header of one cubin or PTX module in a fat binary."""

    kind: int
    header_size: int
    size: int
    packed_size: int
    minor: int
    major: int
    architecture: int
    flags: int
    unpacked_size: int
    offset: int

    @property
    def target(self) -> str:
        suffix = "a" if self.flags & ONE_CARD else "f" if self.flags & ONE_FAMILY else ""
        name = f"{self.architecture}{suffix}"
        return f"compute_{name}@{self.major}.{self.minor}" if self.kind == PTX else f"sm_{name}"


def fatbins_in(data: mmap.mmap, start: int, end: int) -> Iterator[list[Entry]]:
    while (start := data.find(FATBIN_MAGIC, start, end)) >= 0:
        offset = start + 16
        start = offset + struct.unpack_from("<Q", data, start + 8)[0]
        entries = []
        while offset + 64 <= start <= end:
            entry = Entry._make((*struct.unpack_from("<H2xIQI4xHHI8xQ8xQ", data, offset), offset))
            if not entry.header_size:
                break
            entries.append(entry)
            offset += entry.header_size + entry.size
        if code := [entry for entry in entries if entry.kind in (PTX, CUBIN)]:
            yield code
        start = min(start, offset)


def compiler_of(data: mmap.mmap, entry: Entry) -> int | None:
    """Return the major version of the CUDA that wrote a cubin or a PTX module, if it says so."""
    if entry.kind == PTX:
        # CUDA 11 writes PTX 7, and so on. CUDA 9 and 10 share PTX 6.
        return entry.major + 4 if entry.major else None
    start = entry.offset + entry.header_size
    cubin = data[start : start + (entry.packed_size or entry.size)]
    if entry.flags & ZSTD:
        cubin = bytes(cramjam.zstd.decompress(cubin))
    elif entry.flags & LZ4:
        cubin = bytes(cramjam.lz4.decompress_block(cubin, output_len=entry.unpacked_size))
    if note := re.search(rb"Cuda compilation tools, release (\d+)", cubin):
        return int(note[1])
    # Before there was that note, the ELF header's version was the toolkit's: 118 for 11.8.
    return (cubin[20] // 10 or None) if cubin.startswith(b"\x7fELF") else None


def read_library(file: Path, path: str) -> Library | None:
    """Return what the file holds, or None unless it is a 64-bit ELF file. `path` is its place in the package."""
    with file.open("rb") as stream:
        if stream.read(5) != b"\x7fELF\x02":
            return None
        sections = {section.name: section for section in ELFFile(stream).iter_sections()}
        spans = {name: (part["sh_offset"], part["sh_offset"] + part["sh_size"]) for name, part in sections.items()}
        library = Library(path)
        if isinstance(dynamic := sections.get(".dynamic"), DynamicSection):
            library.links = [tag.needed for tag in dynamic.iter_tags("DT_NEEDED")]  # type: ignore[attr-defined]
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            fatbins = list(fatbins_in(data, *spans.get(".nv_fatbin", (0, 0))))
            library.fatbins = dict(Counter(" ".join(sorted({entry.target for entry in one})) for one in fatbins))
            if fatbins:
                library.built_with = compiler_of(data, min(fatbins[0], key=lambda entry: (entry.kind, entry.size)))
            library.mentions = sorted({name.decode() for name in SONAME.findall(data, *spans.get(".rodata", (0, 0)))})
            names, symbols = (data[slice(*spans.get(name, (0, 0)))] for name in (".dynstr", ".dynsym"))
    # pyelftools takes seconds over the symbols of torch.
    for offset, info, section in struct.iter_unpack("<IBxH16x", symbols):
        name = names[offset : names.index(0, offset)].decode(errors="replace")
        if TORCH_SYMBOL.match(name) or CUDART_SYMBOL.match(name):
            if section:
                library.exports.append(name)
            elif info >> 4 != WEAK:
                library.imports.append(name)
    return library
