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
from gpuenv.rules import cudnn
from gpuenv.rules.eligibility import Cause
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
                found.setdefault(supplier.soname, supplier)
    return list(found.values())


def lacking_sonames(platform: PlatformLock) -> dict[str, GpuPackage]:
    """Return each soname that a lock does not supply, with a package that needs it."""
    needed = {soname: package for package in platform.gpu_packages for soname in package.sonames_to_add}
    supplied = supplied_sonames(platform.packages, platform.cuda) if needed else set()
    return {soname: package for soname, package in needed.items() if soname not in supplied}


def _suppliers(package: GpuPackage, context: Context) -> Iterator[Supplier]:
    stack = package.stack
    for soname in package.sonames_to_add:
        library, cuda = library_of(soname), package.cuda or (stack.cuda if stack else None)
        if not (library and cuda):
            continue
        # A library that has one soname in two CUDA releases is taken from the stack's, which may have it already.
        if stack and stack.cuda >= FIRST_WHEELS and (library.own_releases or library.soname(stack.cuda) == soname):
            cuda = stack.cuda
        versions = _versions(library, soname, cuda, context.targets)
        wants_conda = cuda < FIRST_WHEELS or (stack and stack.from_conda and same_libraries(cuda, stack.cuda))
        on_conda = _conda_spec(library, cuda, versions, context) if wants_conda else None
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
