"""What one ELF file holds and needs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.common.utils import struct_parse
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from gpuenv.errors import InputError
from gpuenv.model.machine.capability import GpuCode
from gpuenv.runtime.fatbin import fatbins
from gpuenv.runtime.probe.package_code import own_code

ELF_MAGIC = b"\x7fELF"
LIBRARY_NAME = re.compile(r"\.so(\.\d+)*$")


@dataclass(frozen=True)
class Library:
    name: str
    code: GpuCode
    """Every architecture for which the file holds any kernel."""
    own_code: GpuCode
    """The architectures of the kernels that it compiled itself, as opposed to those linked in."""
    needs: tuple[str, ...]


@contextmanager
def _open_elf(path: Path, name: str) -> Iterator[ELFFile]:
    with path.open("rb") as file:
        try:
            yield ELFFile(file)
        except ELFError as error:
            raise InputError(f"{name} is not a whole ELF library: {error}.") from error


def read_library(path: Path, name: str) -> Library:
    with _open_elf(path, name) as elf:
        section = elf.get_section_by_name(".nv_fatbin")
        found = list(fatbins(str(path), section["sh_offset"], section["sh_size"])) if section else []
        dynamic = elf.get_section_by_name(".dynamic")
        tags = dynamic.iter_tags("DT_NEEDED") if isinstance(dynamic, DynamicSection) else ()
        needs = tuple(tag.needed for tag in tags)  # type: ignore[attr-defined]
    return Library(name, GpuCode.of(frozenset().union(*found)), GpuCode.of(own_code(found)), needs)


def dynamic_strings(path: Path) -> bytes:
    """Return the names of the libraries and symbols that an ELF file needs or offers, each between NULs, or nothing.

    Only headers are parsed, which makes this cheap enough to ask of every library in an environment.
    """
    with suppress(OSError, ValueError, InputError), _open_elf(path, path.name) as elf:

        def header(index: int) -> Any:
            return struct_parse(elf.structs.Elf_Shdr, elf.stream, elf["e_shoff"] + index * elf["e_shentsize"])

        for section in map(header, range(elf["e_shnum"])):
            if section["sh_type"] in ("SHT_DYNSYM", "SHT_DYNAMIC"):
                strings = header(section["sh_link"])
                elf.stream.seek(strings["sh_offset"])
                return elf.stream.read(strings["sh_size"])
    return b""


def static_cudnn(path: Path) -> str | None:
    """Return the version of the cuDNN that is linked into an x86-64 library.

    `cudnnGetVersion` compiles to `mov $version, %eax; ret`, so the number can be read without running it.
    """
    with _open_elf(path, path.name) as elf:
        table = elf.get_section_by_name(".symtab") or elf.get_section_by_name(".dynsym")
        if not isinstance(table, SymbolTableSection):
            return None
        for symbol in table.iter_symbols():
            if symbol.name == "cudnnGetVersion" and symbol["st_size"]:
                elf.stream.seek(next(elf.address_offsets(symbol["st_value"])))
                move = re.search(rb"\xb8(..)\0\0", elf.stream.read(symbol["st_size"]), re.DOTALL)
                if move:
                    number = int.from_bytes(move[1], "little")
                    return f"{number // 1000}.{number % 1000 // 100}.{number % 100}"
    return None
