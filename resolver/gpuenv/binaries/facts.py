"""From the libraries that were read in a package to its GpuFacts."""

from __future__ import annotations

from collections.abc import Collection, Iterable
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
    of_nvidia = [(library, known) for library in libraries if (known := library_of(_filename(library)))]
    copies = [library for library, known in of_nvidia if not known.standalone]
    own = [library for library in libraries if library not in copies]
    held = {soname_parts(_filename(library))[0] for library, _ in of_nvidia}
    # Many a library names CUDA's in a message, or to look for them in passing.
    uses_cuda = bool(copies) or any(library.code or any(map(library_of, library.needs)) for library in own)
    facts = [_library_facts(library, held) for library in own if uses_cuda or _links_torch(library)]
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


def _library_facts(library: Library, held: Collection[str]) -> LibraryFacts:
    """`held` has the stems of the libraries of NVIDIA's that the package holds."""
    linked = [soname for soname in library.needs if library_of(soname) or is_optional_soname(soname)]
    cuda = _cuda(library.cuda, linked)
    opened = [soname for soname in library.opens if soname_parts(soname)[0] not in held]
    opens = {_own_soname(soname, cuda) for soname in (*opened, *_cudnn_fronts(linked, held))}
    needs = [soname for soname in linked if soname_parts(soname)[0] not in held]
    return LibraryFacts(
        path=plain_path(library.name),
        code=_code(library),
        cuda=cuda,
        evidence=Evidence.MEASURED,
        needs=tuple(sorted(needs)),
        opens=tuple(sorted(set(filter(None, opens)) - set(needs))),
        links_torch=_links_torch(library),
    )


def _code(library: Library) -> GpuCode:
    """Return the code that a library offers. NVIDIA's keep each card's kernels apart, so all of theirs count."""
    if library_of(_filename(library)) or is_optional_soname(_filename(library)):
        return library.code
    return GpuCode.of(library_code(frozenset(code.names) for code in library.leading))


def _cudnn_fronts(linked: Iterable[str], held: Collection[str]) -> list[str]:
    """Return the copies of cuDNN that are not whole. From 8 on, libcudnn only opens the libraries that do the work."""
    if "cudnn" not in held or any(stem.startswith("cudnn_") for stem in held):
        return []
    return [
        soname
        for soname in linked
        if soname_parts(soname)[0] == "cudnn" and not soname_parts(soname)[1].startswith("7")
    ]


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
