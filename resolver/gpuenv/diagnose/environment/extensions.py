"""Finding the libraries that are compiled against a framework."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuenv.binaries.library import dynamic_strings
from gpuenv.diagnose.environment.library_families import framework_family
from gpuenv.install.installed.frameworks import InstalledFramework
from gpuenv.install.installed.packages import Packages

_SKIPPED_FOLDERS = re.compile(
    r"torch|functorch|caffe2|nvfuser|tensorflow(_core)?|jaxlib|jax_plugins|nvidia|numpy|scipy|pandas|sklearn"
)
_FOR_PYTHON = re.compile(r"\.cpython-(\d+)")


@dataclass(frozen=True)
class Extension:
    """All the libraries of one package that are compiled against one framework."""

    package: str
    label: str
    """The package's name, with its version if that is known."""
    framework: str
    files: Mapping[str, Path]
    """Each library, by its path below the folder that Python finds the package in."""


def _libraries(folder: str, *, only_packages: bool, top: bool = True) -> Iterator[Path]:
    """Yield the shared libraries below a folder. `only_packages` skips folders without __init__.py, such as data."""
    with suppress(OSError):
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.endswith(".so"):
                yield Path(entry.path)
            elif entry.name.isidentifier() and entry.name not in ("__pycache__", "include", "tests") and entry.is_dir():
                if top and _SKIPPED_FOLDERS.fullmatch(entry.name):
                    continue
                if (top or not entry.is_symlink()) and (not only_packages or Path(entry, "__init__.py").exists()):
                    yield from _libraries(entry.path, only_packages=only_packages, top=False)


def _editable_folders(packages: Packages) -> Iterator[tuple[Path, str]]:
    """Yield the folders of editable installs, which need not be on Python's path, each with its package's name."""
    for package in packages.python:
        if package.is_editable and package.project:
            yield from ((folder, package.name) for folder in (package.project, package.project / "src"))


def find_extensions(
    packages: Packages, path: Sequence[Path], python: str, frameworks: Sequence[InstalledFramework]
) -> list[Extension]:
    """Find the libraries on Python's path that are compiled against one of the frameworks, grouped by package."""
    tag = "".join(python.split(".")[:2])
    patterns = {f.name: family.user_pattern() for f in frameworks if (family := framework_family(f.name))}
    folders = {folder: "" for folder in path if folder.name != "lib-dynload"} | dict(_editable_folders(packages))
    found: dict[tuple[str, str], dict[str, Path]] = {}
    for folder, owner in folders.items() if patterns else ():
        for file in _libraries(str(folder), only_packages=not folder.name.endswith("-packages")):
            if set(_FOR_PYTHON.findall(file.name)) <= {tag}:
                strings = dynamic_strings(file)
                for framework in (name for name, pattern in patterns.items() if pattern.search(strings)):
                    files = found.setdefault((owner or packages.owner(folder, file), framework), {})
                    files[str(file.relative_to(folder))] = file
    return [
        Extension(name, str(packages.get(name) or name), framework, files) for (name, framework), files in found.items()
    ]
