"""The files of an installed package, and the modules among them."""

import sys
from pathlib import Path
from typing import Iterable, List

from ...location import read_record
from ...setup.contents import canonical_name, wheel_listing

_NOT_TO_IMPORT = {"setup", "test", "tests", "docs", "examples", "benchmarks"}


def wheel_files(distribution: str) -> List[Path]:
    for folder in map(Path, sys.path):
        for record in folder.glob("*.dist-info/RECORD"):
            if canonical_name(record.parent.name.partition("-")[0]) == canonical_name(distribution):
                return [folder / name for name, _ in wheel_listing(record)]
    return []


def conda_files(name: str) -> List[Path]:
    prefix = Path(sys.prefix).resolve()
    records = (path for path in prefix.glob("conda-meta/*-*-*.json") if path.name.rsplit("-", 2)[0] == name)
    return [prefix / file for record in records for file in read_record(record).get("files", [])]


def below_path(file: Path) -> str:
    """Return a file's path below the nearest folder of Python's path."""
    folders = set(map(Path, sys.path))
    return str(file.relative_to(next((parent for parent in file.parents if parent in folders), file.parent)))


def top_level_modules(files: List[Path]) -> List[str]:
    folders = set(map(Path, sys.path))
    packages = {path.parent.name for path in files if path.name == "__init__.py" and path.parent.parent in folders}
    modules = {path.name.split(".")[0] for path in files if path.parent in folders and path.suffix in (".py", ".so")}
    return sorted((packages | modules) - _NOT_TO_IMPORT)


def modules_holding(libraries: Iterable[Path], files: List[Path]) -> List[str]:
    """Return the outermost packages that the libraries are in, which may be below a namespace such as `nvidia`.

    If none is in a package, as in the folder that auditwheel makes, these are all the top-level modules.
    """
    folders = {below_path(path.parent) for path in files if path.name == "__init__.py"}
    found = set()
    for library in libraries:
        parents = map(str, reversed(Path(below_path(library)).parents))
        found.update([parent.replace("/", ".") for parent in parents if parent in folders][:1])
    return sorted(found - _NOT_TO_IMPORT) or [name for name in top_level_modules(files) if name.isidentifier()]
