"""Which of a package's libraries count, and what they need. data/libraries.toml says where the default is wrong."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from gpuenv.model.gpu_facts import GpuFacts, LibraryFacts
from gpuenv.model.machine.capability import Arch, Capability, GpuCode, machine_code_for
from gpuenv.model.release import Release
from gpuenv.rules.nvidia import is_optional_soname, library_of, nvidia_libraries, soname_parts
from gpuenv.rules.toolkit import toolkits
from gpuenv.runtime.probe.package_code import is_optional, nearest_libraries, needed_libraries
from gpuenv.tables import settings


@dataclass(frozen=True)
class Traits:
    """What data/libraries.toml says of one package."""

    optional: Sequence[str] = ()
    opens: Sequence[str] = ()
    kernels: bool = False
    mostly_cpu: bool = False
    exact_cuda: str | None = None
    conda: Mapping[str, str] = field(default_factory=dict)


@cache
def traits_of(name: str) -> Traits:
    entries = settings("libraries").items()
    return Traits(**next((entry for pattern, entry in entries if fnmatchcase(name, pattern)), {}))


@cache
def optional_libraries() -> list[str]:
    """Return the patterns for all the libraries that their package works without."""
    return [pattern for entry in settings("libraries").values() for pattern in entry.get("optional", ())]


@cache
def code_names(gpu: Capability) -> dict[str, Any]:
    """Return the names of the machine code that a GPU runs, and of the PTX that can be compiled for it."""
    known = sorted({Arch(capability) for toolkit in toolkits() for capability in toolkit.targets})
    archs = (plain._replace(suffix=suffix) for plain in known for suffix in ("", "f", "a"))
    return {"runs": machine_code_for(gpu), "compiles": [f"compute_{arch}" for arch in archs if arch.compiles_for(gpu)]}


def in_use(facts: GpuFacts, cuda: Release | None, torch: str = "") -> list[LibraryFacts]:
    """Return the libraries that a package loads beside a CUDA and a torch. Optional ones are left out."""
    nearest = nearest_libraries([library.path for library in facts.libraries], str(cuda or ""), torch)
    return [each for each in facts.libraries if each.path in nearest and not _can_do_without(each.path, each.needs)]


@cache
def _can_do_without(path: str, needs: tuple[str, ...]) -> bool:
    return is_optional(path, optional_libraries()) or any(map(is_optional_soname, needs))


def counted(libraries: Sequence[LibraryFacts], gpu: Capability) -> list[LibraryFacts]:
    """Return those of the libraries in use that the package cannot work without on a GPU."""
    needed = _needed_on(gpu, tuple((library.path, library.code) for library in libraries if library.code))
    return [library for library in libraries if library.path in needed or not library.code]


@cache
def _needed_on(gpu: Capability, libraries: tuple[tuple[str, GpuCode], ...]) -> frozenset[str]:
    return frozenset(needed_libraries({path: frozenset(code.names) for path, code in libraries}, code_names(gpu), ()))


def cuda_of(libraries: Sequence[LibraryFacts]) -> Release | None:
    """Return the CUDA that a package's libraries were built with. That of its kernels says most."""
    with_code = [library for library in libraries if library.code and library.cuda]
    return max((library.cuda for library in with_code or libraries if library.cuda), default=None)


def needed_sonames(name: str, libraries: Sequence[LibraryFacts], *, on_gpu: bool = True) -> list[str]:
    """Return the sonames of NVIDIA's that the environment has to supply for a package's libraries in use.

    A package that is not used `on_gpu` must still load, so it needs only those that it links.
    """
    sonames = {soname for library in libraries for soname in (*library.needs, *library.opens * on_gpu)}
    if on_gpu and (cuda := cuda_of(libraries)):
        found = set(map(library_of, sonames))
        listed = (nvidia_libraries()[each] for each in traits_of(name).opens)
        sonames |= {library.soname(cuda) for library in listed if library not in found}
    return sorted(sonames)


def cudnn_major(sonames: Sequence[str]) -> int | None:
    """Return the major release of cuDNN that is among some sonames."""
    versions = (soname_parts(soname)[1] for soname in sonames if library_of(soname) == nvidia_libraries()["cudnn"])
    return max((int(version.partition(".")[0]) for version in versions if version), default=None)
