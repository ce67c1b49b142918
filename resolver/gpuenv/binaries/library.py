"""What one ELF file holds and needs. pyelftools is loaded with the first file, since most solves open none."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuenv.binaries.cubin import compiler_of
from gpuenv.errors import InputError
from gpuenv.model.machine.capability import GpuCode
from gpuenv.model.release import Release
from gpuenv.runtime.fatbin import fatbin_entries
from gpuenv.runtime.probe.package_code import LEADING, own_code

if TYPE_CHECKING:
    from elftools.elf.elffile import ELFFile

ELF_MAGIC = b"\x7fELF"
LIBRARY_NAME = re.compile(r"\.so(\.\d+)*$")
_OPENED = re.compile(rb"(lib(?:cu|nv|nccl|npp)[\w-]{1,40}\.so(?:\.\d+){0,3})\0")
_TORCH_SYMBOL = re.compile(r"_Z[A-Z]*(3c10|2at|5torch|6caffe2)|aoti_torch_|torch_|_Z\d+THP|THP[A-Z]")
_USES_TORCH = re.compile(rb"\0(lib(torch|c10)\w*\.so|_ZN3c10|aoti_torch_)")
_WINDOW, _OVERLAP = 4 << 20, 80
# Of a 64-bit symbol: where its name is, its binding and type, and its section. Binding 1 is global.
_SYMBOL = struct.Struct("<IBxH16x")
_COMPILERS_ASKED = 5
"""In so many fat binaries the CUDA that compiled them is looked for."""


@dataclass(frozen=True)
class Library:
    name: str
    code: GpuCode
    """Every architecture for which the file holds any kernel."""
    own_code: GpuCode
    """The architectures of the kernels that it compiled itself, as opposed to those linked in."""
    needs: tuple[str, ...]
    leading: tuple[GpuCode, ...] = ()
    """The code of each of its first fat binaries."""
    cuda: Release | None = None
    """The CUDA that compiled them."""
    opens: tuple[str, ...] = ()
    """The names of NVIDIA's libraries that stand in it as text. It may open them at run time."""
    torch_symbols: tuple[str, ...] = ()
    """The functions and variables that it takes from torch's libraries."""


@contextmanager
def _open_elf(path: Path, name: str) -> Iterator[ELFFile]:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as file:
        try:
            yield ELFFile(file)
        except ELFError as error:
            raise InputError(f"{name} is not a whole ELF library: {error}.") from error


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(ELF_MAGIC)) == ELF_MAGIC


def read_library(path: Path, name: str) -> Library:
    from elftools.elf.dynamic import DynamicSection

    found: list[frozenset[str]] = []
    cuda = None
    with _open_elf(path, name) as elf:
        section = elf.get_section_by_name(".nv_fatbin")
        for entries in fatbin_entries(str(path), section["sh_offset"], section["sh_size"]) if section else ():
            found.append(frozenset(entry.name for entry in entries))
            if not cuda and len(found) <= _COMPILERS_ASKED:
                cuda = compiler_of(elf.stream, entries)
        dynamic = elf.get_section_by_name(".dynamic")
        tags = dynamic.iter_tags("DT_NEEDED") if isinstance(dynamic, DynamicSection) else ()
        needs = tuple(tag.needed for tag in tags)  # type: ignore[attr-defined]
        opens = _names_in_text(elf)
    uses_torch = _USES_TORCH.search(dynamic_strings(path))
    return Library(
        name,
        code=GpuCode.of(frozenset().union(*found)),
        own_code=GpuCode.of(own_code(found)),
        needs=needs,
        leading=tuple(map(GpuCode.of, found[:LEADING])),
        cuda=cuda,
        opens=opens,
        torch_symbols=tuple(sorted(torch_symbols(path, defined=False))) if uses_torch else (),
    )


def _names_in_text(elf: ELFFile) -> tuple[str, ...]:
    """Return the names of NVIDIA's libraries among a file's constants, which are read a part at a time."""
    if not (section := elf.get_section_by_name(".rodata")):
        return ()
    start, names = section["sh_offset"], set()
    end = min(start + section["sh_size"], elf.stream_len)
    for position in range(start, end, _WINDOW):
        elf.stream.seek(position)
        names.update(_OPENED.findall(elf.stream.read(min(_WINDOW + _OVERLAP, end - position))))
    return tuple(sorted(name.decode() for name in names))


def torch_symbols(path: Path, *, defined: bool) -> set[str]:
    """Return torch's symbols that a library offers, or else those that it cannot load without.

    pyelftools takes seconds to list the symbols of a large library one by one, so the table is unpacked at once.
    """
    strings, names = dynamic_strings(path), set()
    with _open_elf(path, path.name) as elf:
        section = elf.get_section_by_name(".dynsym")
        table = section.data() if section and elf.elfclass == 64 else b""
    for start, info, place in _SYMBOL.iter_unpack(table[: len(table) - len(table) % _SYMBOL.size]):
        if bool(place) if defined else not place and info >> 4 == 1:
            names.add(strings[start : strings.find(b"\0", start)].decode("latin-1"))
    return set(filter(_TORCH_SYMBOL.match, names))


def dynamic_strings(path: Path) -> bytes:
    """Return the names of the libraries and symbols that an ELF file needs or offers, each between NULs, or nothing.

    Only headers are parsed, which makes this cheap enough to ask of every library in an environment.
    """
    from elftools.common.utils import struct_parse

    with suppress(OSError, ValueError, InputError), _open_elf(path, path.name) as elf:

        def header(index: int) -> Any:
            return struct_parse(elf.structs.Elf_Shdr, elf.stream, elf["e_shoff"] + index * elf["e_shentsize"])

        for section in map(header, range(elf["e_shnum"])):
            if section["sh_type"] in ("SHT_DYNSYM", "SHT_DYNAMIC"):
                strings = header(section["sh_link"])
                elf.stream.seek(strings["sh_offset"])
                return elf.stream.read(strings["sh_size"])
    return b""


def may_use_cuda(path: Path) -> bool:
    """Return whether a library holds GPU code, or links torch or what may be one of NVIDIA's. Only headers are read."""
    with suppress(OSError, ValueError, InputError), _open_elf(path, path.name) as elf:
        if b".nv_fatbin\0" in elf.get_section(elf.get_shstrndx()).data():
            return True
    strings = dynamic_strings(path)
    return bool(_OPENED.search(strings) or _USES_TORCH.search(strings))


def static_cudnn(path: Path) -> str | None:
    """Return the version of the cuDNN that is linked into an x86-64 library.

    `cudnnGetVersion` compiles to `mov $version, %eax; ret`, so the number can be read without running it.
    """
    from elftools.elf.sections import SymbolTableSection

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
