"""From the libraries that were read in a package to its GpuFacts."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from pathlib import PurePosixPath

from gpuenv.binaries.library import Library
from gpuenv.binaries.torch_abi import Provenance, built_for
from gpuenv.model.gpu_facts import Evidence, GpuFacts, LibraryFacts
from gpuenv.model.machine.capability import GpuCode
from gpuenv.model.release import Release
from gpuenv.rules.libraries import optional_libraries
from gpuenv.rules.nvidia import cudas_of, is_optional_soname, library_of, soname_parts
from gpuenv.runtime.layout import plain_path
from gpuenv.runtime.probe.package_code import is_optional, library_code


def facts_of(libraries: Iterable[Library], source: str, provenance: Provenance | None = None) -> GpuFacts:
    """Return what all the libraries of one package hold and need. The facts are empty if it has no part in the GPU."""
    libraries = sorted(libraries, key=lambda library: library.name)
    copies = [library for library in libraries if library_of(_filename(library))]
    own = [library for library in libraries if library not in copies]
    held = {soname_parts(_filename(library))[0] for library in copies}
    # Many a library names CUDA's in a message, or to look for them in passing.
    uses_cuda = bool(copies) or any(library.code or any(map(library_of, library.needs)) for library in own)
    facts = [_library_facts(library, held, copies) for library in own if uses_cuda or _links_torch(library)]
    kept = {each.path: each for each in facts if each.code or each.needs or each.opens or each.links_torch}
    counting = (library for library in own if not is_optional(plain_path(library.name), optional_libraries()))
    torch = built_for(list(filter(_links_torch, counting)), provenance or Provenance())
    return GpuFacts(libraries=tuple(kept.values()), source=source, torch=torch)


def _links_torch(library: Library) -> bool:
    """One that uses only torch's C interface, and does not ask for its libraries, is a bridge for whoever has torch."""
    asks_for_it = any(soname.startswith(("libtorch", "libc10")) for soname in library.needs)
    return asks_for_it or any(symbol.startswith("_Z") for symbol in library.torch_symbols)


def _filename(library: Library) -> str:
    return PurePosixPath(library.name).name


def _library_facts(library: Library, held: Container[str], copies: Sequence[Library]) -> LibraryFacts:
    """`copies` are the libraries of NVIDIA's that the package holds, and `held` their stems."""
    linked = [soname for soname in library.needs if library_of(soname) or is_optional_soname(soname)]
    cuda = _cuda(library.cuda, linked)
    # A copy of cuDNN is often only its front, which opens the rest.
    opened = [*library.opens, *(name for copy in copies if _filename(copy) in linked for name in copy.opens)]
    opens = {_own_soname(soname, cuda) for soname in opened if soname_parts(soname)[0] not in held}
    needs = [soname for soname in linked if soname_parts(soname)[0] not in held]
    return LibraryFacts(
        path=plain_path(library.name),
        code=GpuCode.of(library_code(frozenset(code.names) for code in library.leading)),
        cuda=cuda,
        evidence=Evidence.MEASURED,
        needs=tuple(sorted(needs)),
        opens=tuple(sorted(set(filter(None, opens)) - set(needs))),
        links_torch=_links_torch(library),
    )


def _cuda(compiled_by: Release | None, linked: Iterable[str]) -> Release | None:
    """Return a library's CUDA. The sonames that it links have the last word on the major release."""
    lowest = max((span[0] for soname in linked if (span := cudas_of(_without_patch(soname)))), default=None)
    return max(filter(None, (compiled_by, lowest)), default=None)


def _without_patch(soname: str) -> str:
    """Return the soname of a library that auditwheel has copied under its whole version, such as 12.0.107."""
    stem, version = soname_parts(soname)
    if version.count(".") < 2:
        return soname
    return f"lib{stem}.so.{version.rpartition('.')[0]}" if stem == "cudart" else ""


def _own_soname(name: str, cuda: Release | None) -> str | None:
    """Return the soname to supply for a name in a library's text, or None if the library can do without it.

    Code that works with several CUDA releases has a name for each, and only the one for its own counts.
    """
    library, version = library_of(name), soname_parts(name)[1]
    if not (library and library.opened and version):
        return None
    if library.own_releases:
        return f"lib{library.stems[0]}.so.{version.partition('.')[0]}"
    return library.soname(cuda) if cuda and soname_parts(library.soname(cuda))[1] == version else None
