"""The packages' files against their records: those that are lost, cut short or edited."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuenv.binaries.library import LIBRARY_NAME, dynamic_strings
from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.finding import DoctorFinding
from gpuenv.diagnose.environment.imports.modules import is_product
from gpuenv.install.installed.packages import InstalledPackage
from gpuenv.wording import listing

_NAMESPACE_BYTES = 1200
"""An __init__.py that only declares a namespace is no longer than this, even with a licence."""


@dataclass(frozen=True)
class FileFault:
    finding: DoctorFinding
    names: set[str]
    """The packages that it is about."""
    files: Sequence[str]
    is_fault: bool = True
    """If False, it counts only as the cause of an import that fails."""

    def concerns(self, libraries: Sequence[str]) -> bool:
        """Return whether one of some paths or sonames stands for a library among the files."""
        return any(_stands_for(name, file) for file in self.files if LIBRARY_NAME.search(file) for name in libraries)


def _stands_for(name: str, file: str) -> bool:
    """Return whether a path or soname means a file.

    Any copy of a library does for the loader. A compiled module goes by its folder too, as many packages have a _C.so.
    """
    if (own := os.path.basename(file)).startswith("lib"):
        return own in name
    return file.endswith("/" + "/".join(name.split("/")[-2:]))


def is_code(package: InstalledPackage, file: str) -> bool:
    """Return whether a file is a library or a module that the package needs, and no mere mark of a namespace."""
    listed = package.files[file]
    if listed.is_link or not (file.endswith(".py") or LIBRARY_NAME.search(file)):
        return False
    is_namespace = file.endswith("/__init__.py") and (listed.size or 0) <= _NAMESPACE_BYTES
    return not is_namespace and is_product(os.path.relpath(file, package.record.parent.resolve()))


def _changed_code(package: InstalledPackage) -> Iterator[tuple[str, int | None]]:
    """Yield the code whose size is not as listed, with its size, or None if it is gone."""
    for file, listed in package.files.items():
        if file.endswith(".py") or ".so" in file:
            try:
                size: int | None = os.stat(file).st_size
            except OSError:
                size = None
            is_edited = size is not None and listed.size not in (None, size) and not listed.is_link
            if is_edited or (size is None and is_code(package, file)):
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
            if f not in lost and LIBRARY_NAME.search(f) and is_code(package, f) and not dynamic_strings(Path(f))
        ]
        edited = [file for file in changed if file.endswith(".py")]
        if files := sorted(lost + cut, key=lambda file: not LIBRARY_NAME.search(file)) or edited:
            short = listing([os.path.relpath(file, package.record.parent.resolve()) for file in files], 2)
            what = "has lost" if lost else "has only a part of" if cut else "has been changed in"
            twin = ["Uninstalling another package that owned the same files does that"] * bool(lost)
            finding = DoctorFinding(
                id="library-damaged" if cut and not lost else "package-damaged",
                summary=f"{package} {what} {short}.",
                evidence=(f"{package.record / 'RECORD'} lists what was installed", *twin),
                fix=context.fixes.reinstall(package),
                libraries=tuple(filter(LIBRARY_NAME.search, files)),
            )
            yield FileFault(finding, {package.name}, files, is_fault=bool(lost or cut))
