"""The packages that own the same files, so that one has written over the other."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from gpuenv.backends.uv.families import cuda_major, plain_name, stands_in
from gpuenv.binaries.library import LIBRARY_NAME
from gpuenv.diagnose.environment.checks.package_files import FileFault, is_code
from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.finding import DoctorFinding
from gpuenv.diagnose.environment.way_out.remedies import Remedies
from gpuenv.install.installed.packages import InstalledPackage
from gpuenv.model.names import pypi_name
from gpuenv.runtime.setup.contents import file_sha256


def _is_on_disk(package: InstalledPackage, file: str) -> bool:
    listed = package.files[file]
    with suppress(OSError):
        return os.path.getsize(file) == listed.size and file_sha256(Path(file)) == listed.sha256
    return False


def _label(package: InstalledPackage) -> str:
    return f"conda's {package}" if package.is_conda else str(package)


def _is_cleanly_replaced(conda: InstalledPackage) -> bool:
    """Return whether pip has uninstalled a conda package, which leaves its record in conda-meta."""
    metadata = [file for file in conda.files if file.endswith(("-info/METADATA", "-info/PKG-INFO"))]
    return bool(metadata) and not all(map(os.path.exists, metadata))


def _shared_files(context: Context) -> dict[tuple[InstalledPackage, InstalledPackage], list[str]]:
    """Return, for each pair of packages, the code that both list with different contents."""
    shared: dict[tuple[InstalledPackage, InstalledPackage], list[str]] = {}
    for file, owners in context.owners.items():
        # The metadata inside a conda package lists that package's own files, as they were before conda changed them.
        installers = (
            [each for each in owners if each.is_conda or not context.came_with_conda(each)] if owners[1:] else []
        )
        for a, b in combinations(installers, 2):
            digests = {a.files[file].sha256, b.files[file].sha256}
            if None not in digests and len(digests) == 2 and (is_code(a, file) or is_code(b, file)):
                shared.setdefault((a, b), []).append(file)
    return shared


def _are_twins(pair: Sequence[InstalledPackage], files: Sequence[str], context: Context) -> bool:
    """Return whether two packages share more than a stray script, and neither is meant to go over the other."""
    a, b = pair
    if a.name != b.name and (
        a.name in context.dependencies.below(b.name) or b.name in context.dependencies.below(a.name)
    ):
        return False
    is_shared = a.files.keys() & b.files.keys()
    modules = [[file for file in package.files if file.endswith(".py")] for package in pair]
    is_most = any(2 * len(is_shared.intersection(own)) > len(own) for own in modules)
    return is_most or any(map(LIBRARY_NAME.search, files))


def _to_keep(pair: Sequence[InstalledPackage], context: Context) -> InstalledPackage:
    """Return the one of two twins that is for the framework's CUDA, or else that does for both, or else is needed."""
    majors = {framework.cuda.major for framework in context.frameworks if framework.cuda}

    def rank(package: InstalledPackage) -> tuple[bool, ...]:
        name, others = pypi_name(package.name), [pypi_name(each.name) for each in pair if each != package]
        return (
            bool(context.lock and (locked := context.lock.find(package.name)) and locked.version == package.version),
            cuda_major(name) in majors,
            stands_in(name, others[0]),
            name not in context.dependencies.roots,
            "headless" in name,
        )

    return max(pair, key=rank)


def _remedies(kept: InstalledPackage, other: InstalledPackage) -> Remedies:
    if pypi_name(kept.name) == pypi_name(other.name):
        return Remedies(unpinned=(kept.name,) if kept.is_conda == other.is_conda else ())
    return Remedies(
        in_place_of={pypi_name(other.name): None if kept.is_conda else kept.name},
        any_cuda=(kept.name,) if plain_name(kept.name) == plain_name(other.name) else (),
    )


def _finding(context: Context, pair: Sequence[InstalledPackage], files: Sequence[str]) -> DoctorFinding:
    winner = next((package for package in pair if _is_on_disk(package, files[0])), None)
    outcome = f"{_label(winner)} has written over the other" if winner else "those are now neither's"
    more = f" and {len(files) - 1} more" if files[1:] else ""
    kept = _to_keep(pair, context)
    (other,) = set(pair) - {kept}
    return DoctorFinding(
        id="packages-overlap",
        summary=f"{_label(pair[0])} and {_label(pair[1])} own the same files, and {outcome}.",
        evidence=(
            f"Both list {files[0]}{more}, with different contents",
            *(f"{package.record} is the record of {_label(package)}" for package in pair),
        ),
        fix=context.fixes.keep_one(kept, other),
        libraries=tuple(filter(LIBRARY_NAME.search, files[:1])),
        remedies=_remedies(kept, other),
    )


def overlaps(context: Context, gpu_packages: Collection[str]) -> tuple[list[FileFault], list[str]]:
    """Return a fault for each pair of packages of which one has written over the other, and notes on harmless ones."""
    faults, notes = [], []
    for pair, files in _shared_files(context).items():
        is_foreign = not any(package.is_conda or package in context.in_use for package in pair)
        if is_foreign or not _are_twins(pair, files, context):
            continue
        files.sort(key=lambda file: (not LIBRARY_NAME.search(file), pair[0].files[file].size or 0))
        names = {pypi_name(package.name) for package in pair}
        # pip is often used to upgrade a package of conda's, which works until conda next touches that package.
        is_harmless = any(each.is_conda and _is_cleanly_replaced(each) for each in pair) and len(names) == 1
        if is_harmless and names.isdisjoint(gpu_packages):
            notes.append(f"{_label(pair[0])} has replaced {_label(pair[1])}, which conda still lists.")
        else:
            faults.append(FileFault(_finding(context, pair, files), names, files))
    return faults, notes
