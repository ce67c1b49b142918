"""The wheels or conda packages that supply the libraries which GPU packages link or open."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.lock.platform import PlatformLock
from gpuenv.model.addition import Addition
from gpuenv.model.build import Build
from gpuenv.model.machine.target import Target
from gpuenv.model.release import Release
from gpuenv.model.request import Policy
from gpuenv.packages.plan import Supplier
from gpuenv.resolve.context import Context
from gpuenv.resolve.repair.state import Repairs
from gpuenv.rules import cudnn
from gpuenv.rules.eligibility import Cause
from gpuenv.rules.libraries import traits_of
from gpuenv.rules.nvidia import (
    FIRST_SPLIT_TOOLKIT,
    FIRST_WHEELS,
    NvidiaLibrary,
    library_of,
    soname_parts,
    supplied_sonames,
)
from gpuenv.rules.verdict import GpuPackage, Stack, first_stack, same_libraries


def suppliers_for(builds: Sequence[Build], policy: Policy, context: Context) -> list[Supplier]:
    """Return what the expected packages need beside some builds. One that cannot go with those needs nothing."""
    expected = context.repairs.expected
    stack = Stack.of(builds) or first_stack(expected) if expected else None
    found: dict[str, Supplier] = {}
    for package in (each.beside(stack) for each in expected):
        if not (fault := package.fault(context.targets, policy)) or fault.cause == Cause.SECOND_CUDA:
            for supplier in _suppliers(package, context):
                found.setdefault(supplier.need, supplier)
    return list(found.values())


def needs_of(package: GpuPackage) -> list[str]:
    """Return the sonames, and the names of other conda packages, that have to be added for a package."""
    return [*package.sonames_to_add, *(requirement.name for requirement in _other_libraries(package))]


def unmet_needs(platform: PlatformLock) -> dict[str, GpuPackage]:
    """Return each such need that a lock does not meet, with a package that has it."""
    needed = {need: package for package in platform.gpu_packages for need in needs_of(package)}
    met = supplied_sonames(platform.packages, platform.cuda) if needed else set()
    met |= {package.name for package in platform.packages if package.manager == "conda"}
    return {need: package for need, package in needed.items() if need not in met}


def is_ruled_out(need: str, package: GpuPackage, repairs: Repairs) -> bool:
    """Return whether every release of the wheel that would meet a package's need has been excluded."""
    library = library_of(need)
    exclusion = repairs.exclusions.get(library.wheel(package.cuda)) if library and package.cuda else None
    return bool(exclusion and exclusion.leaves_none_of(SpecifierSet()))


def _other_libraries(package: GpuPackage) -> list[Requirement]:
    """Return the conda packages that a wheel links, beside NVIDIA's."""
    by_release = traits_of(package.name).conda.items() if package.is_wheel else ()
    return [
        Requirement(spec) for versions, spec in by_release if SpecifierSet(versions).contains(package.version, True)
    ]


def _suppliers(package: GpuPackage, context: Context) -> Iterator[Supplier]:
    stack = package.stack
    for requirement in _other_libraries(package):
        yield Supplier("conda", Addition(requirement, f"{package.name} links it", "library"), requirement.name)
    for soname in package.sonames_to_add:
        library, cuda = library_of(soname), package.cuda or (stack.cuda if stack else None)
        if not (library and cuda):
            continue
        # A library that has one soname in two CUDA releases is taken from the stack's, which may have it already.
        if stack and stack.cuda >= FIRST_WHEELS and (library.own_releases or library.soname(stack.cuda) == soname):
            cuda = stack.cuda
        versions = _versions(library, soname, cuda, context.targets)
        wants_conda = cuda < FIRST_WHEELS or (stack and stack.from_conda and same_libraries(cuda, stack.cuda))
        on_conda = _conda_spec(library, cuda, versions, context) if wants_conda and library.conda else None
        reason = f"{package.name} needs {soname}"
        if on_conda:
            yield Supplier("conda", Addition(Requirement(on_conda), reason, "library"), soname)
        else:
            yield Supplier("pip", Addition(Requirement(f"{library.wheel(cuda)}{versions}"), reason, "library"), soname)


def _versions(library: NvidiaLibrary, soname: str, cuda: Release, targets: Iterable[Target]) -> SpecifierSet:
    """Return the releases of a library that have a soname. Those of cuDNN also have to support the cards."""
    major = int(soname_parts(soname)[1].partition(".")[0] or 0)
    if library.name == "cudnn":
        span = cudnn.usable(cuda.major, {t.capability for t in targets}, Version(f"{major}.0"), or_later=True)
        end = min(filter(None, (span.end if span else None, Version(str(major + 1)))))
        return SpecifierSet(f">={span.start if span else major},<{end}")
    # A soname's first numbers are not those of a release. NVIDIA numbers its empty placeholders by their year.
    return SpecifierSet(f">={major},<{major + 1}" if major > 1 else "<2000")


def _conda_spec(library: NvidiaLibrary, cuda: Release, versions: SpecifierSet, context: Context) -> str | None:
    """Return the conda package that holds a library for a CUDA, or None if the channels have none."""
    if cuda < FIRST_SPLIT_TOOLKIT and not library.own_releases:
        is_in_toolkit = "cudatoolkit" in library.conda
        return f"cudatoolkit=={cuda if cuda < FIRST_WHEELS else cuda.major}.*" if is_in_toolkit else None
    name = library.conda[-1 if library.own_releases else 0]
    return f"{name}{versions}" if context.releases(name) else None
