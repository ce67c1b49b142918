"""The packages' files against their records: those that two packages own, and those that are lost or cut short."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from gpuenv.backends.uv.families import cuda_major, plain_name, stands_in
from gpuenv.binaries.library import LIBRARY_NAME, dynamic_strings
from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.imports.modules import is_product
from gpuenv.diagnose.finding import Finding
from gpuenv.install.installed.packages import InstalledPackage
from gpuenv.model.names import pypi_name
from gpuenv.runtime.setup.contents import file_sha256
from gpuenv.wording import listing

_NAMESPACE_BYTES = 1200
"""An __init__.py that only declares a namespace is no longer than this, even with a licence."""


@dataclass(frozen=True)
class FileFault:
    finding: Finding
    names: set[str]
    """The packages that it is about."""
    files: Sequence[str]
    is_fault: bool = True
    """If False, it counts only as the cause of an import that fails."""

    def is_named_in(self, text: str) -> bool:
        """Return whether a text names one of the libraries among the files."""
        return any(os.path.basename(file) in text for file in self.files if LIBRARY_NAME.search(file))


def _is_code(package: InstalledPackage, file: str) -> bool:
    """Return whether a file is a library or a module that the package needs, and no mere mark of a namespace."""
    listed = package.files[file]
    if listed.is_link or not (file.endswith(".py") or LIBRARY_NAME.search(file)):
        return False
    is_namespace = file.endswith("/__init__.py") and (listed.size or 0) <= _NAMESPACE_BYTES
    return not is_namespace and is_product(os.path.relpath(file, package.record.parent.resolve()))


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
            if None not in digests and len(digests) == 2 and (_is_code(a, file) or _is_code(b, file)):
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


def overlaps(context: Context, gpu_packages: Collection[str]) -> Iterator[FileFault]:
    """Yield the pairs of packages of which one has written over the other."""
    for pair, files in _shared_files(context).items():
        is_foreign = not any(package.is_conda or package in context.in_use for package in pair)
        if is_foreign or not _are_twins(pair, files, context):
            continue
        files.sort(key=lambda file: (not LIBRARY_NAME.search(file), pair[0].files[file].size or 0))
        winner = next((package for package in pair if _is_on_disk(package, files[0])), None)
        kept, names = _to_keep(pair, context), {pypi_name(package.name) for package in pair}
        (other,) = set(pair) - {kept}
        both = f"{_label(pair[0])} and {_label(pair[1])}"
        if len(names) > 1:
            context.remedies.in_place_of[pypi_name(other.name)] = None if kept.is_conda else kept.name
        elif kept.is_conda == other.is_conda:
            context.remedies.unpinned.add(kept.name)
        if len(names) > 1 and plain_name(kept.name) == plain_name(other.name):
            context.remedies.any_cuda.add(kept.name)
        finding = Finding(
            id="packages-overlap",
            summary=f"{both} own the same files"
            + (f", and {_label(winner)} has written over the other." if winner else ", and those are now neither's."),
            evidence=(
                f"Both list {files[0]}"
                + f" and {len(files) - 1} more" * (len(files) > 1)
                + ", with different contents",
                *(f"{package.record} is the record of {_label(package)}" for package in pair),
            ),
            fix=context.fixes.keep_one(kept, other),
        )
        # pip is often used to upgrade a package of conda's, which works until conda next touches that package.
        is_harmless = any(each.is_conda and _is_cleanly_replaced(each) for each in pair) and len(names) == 1
        if is_harmless and names.isdisjoint(gpu_packages):
            context.notes.append(f"{_label(pair[0])} has replaced {_label(pair[1])}, which conda still lists.")
        else:
            yield FileFault(finding, names, files)


def _changed_code(package: InstalledPackage) -> Iterator[tuple[str, int | None]]:
    """Yield the code whose size is not as listed, with its size, or None if it is gone."""
    for file, listed in package.files.items():
        if file.endswith(".py") or ".so" in file:
            try:
                size: int | None = os.stat(file).st_size
            except OSError:
                size = None
            is_edited = size is not None and listed.size not in (None, size) and not listed.is_link
            if is_edited or (size is None and _is_code(package, file)):
                yield file, size


def damage(context: Context, passed_over: Collection[str]) -> Iterator[FileFault]:
    """Yield the Python packages whose code is not what was installed. People do edit modules and strip libraries."""
    for package in context.in_use:
        changed = {} if package.name in passed_over else dict(_changed_code(package))
        # conda changes a package's files after its RECORD is written, and may split them among several packages.
        is_conda = context.came_with_conda(package)
        if is_conda:
            changed = {
                f: size for f, size in changed.items() if size is None and any(p.is_conda for p in context.owners[f])
            }
        lost = [file for file, size in changed.items() if size is None]
        cut = [
            f
            for f in changed
            if f not in lost and LIBRARY_NAME.search(f) and _is_code(package, f) and not dynamic_strings(Path(f))
        ]
        edited = [file for file in changed if file.endswith(".py")]
        if files := sorted(lost + cut, key=lambda file: not LIBRARY_NAME.search(file)) or edited:
            short = listing([os.path.relpath(file, package.record.parent.resolve()) for file in files], 2)
            what = (
                f"has lost {short}"
                if lost
                else f"has only a part of {short}"
                if cut
                else f"has been changed in {short}"
            )
            twin = ["Uninstalling another package that owned the same files does that"] * bool(lost)
            finding = Finding(
                id="library-damaged" if cut and not lost else "package-damaged",
                summary=f"{package} {what}.",
                evidence=(f"{package.record / 'RECORD'} lists what was installed", *twin),
                fix=context.fixes.reinstall(package),
            )
            yield FileFault(finding, {package.name}, files, is_fault=bool(lost or cut))
