"""The compiled extensions of a framework, and whether they load beside it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gpuenv.binaries.library import dynamic_strings
from gpuenv.binaries.loading import Fault, LoaderError, loader_error
from gpuenv.diagnose.environment.checks.libraries import Libraries, cuda_families, framework_family, loader_evidence
from gpuenv.diagnose.environment.checks.load_errors import loader_finding
from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.finding import Finding
from gpuenv.install.installed.frameworks import InstalledFramework
from gpuenv.install.installed.packages import Packages
from gpuenv.model.request import name_of
from gpuenv.runtime.probe.package_code import names_a_release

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


def find_extensions(context: Context) -> list[Extension]:
    """Find the libraries on Python's path that are compiled against one of the frameworks, grouped by package."""
    packages, tag = context.packages, "".join(context.python.split(".")[:2])
    patterns = {f.name: family.user_pattern() for f in context.frameworks if (family := framework_family(f.name))}
    folders = {folder: "" for folder in context.path if folder.name != "lib-dynload"} | dict(
        _editable_folders(packages)
    )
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


def _load_errors(libraries: Libraries, extension: Extension) -> list[LoaderError]:
    loads = libraries.result.facts.get("extensions", {})
    errors = {file: loader_error("\n".join(loads.get(str(file)) or ())) for file in extension.files.values()}
    # A package that holds a library for each torch or CUDA needs only one of them to load.
    chooses = any(loads.get(str(file)) == [] for file in errors)
    shared = len(os.path.commonpath(list(errors)))
    return [e for file, e in errors.items() if e and not (chooses and names_a_release(str(file)[shared:]))]


def built_for_another(context: Context, name: str, framework: InstalledFramework, *evidence: str) -> Finding:
    unmet = (each for each in context.dependencies.unmet(name) if name_of(each) == framework.name)
    return Finding(
        id="extension-abi-mismatch",
        summary=f"{context.packages.get(name) or name} was compiled for another {framework.name}"
        + (f": it needs what {framework} does not have." if evidence else f" than {framework.version}."),
        evidence=(*evidence, *(f"It requires {framework.name}{each.specifier}" for each in unmet)),
        fix=context.fixes.recreate(f"with a {name} that is built for its {framework.name}", name),
    )


def load_finding(libraries: Libraries, extension: Extension) -> Finding | None:
    """Return why an extension does not load. A library for its optional parts, such as FFmpeg, may be missing."""
    context, framework, own = libraries.context, libraries.framework, framework_family(extension.framework)
    assert own
    for error in _load_errors(libraries, extension):
        if error.fault == Fault.NOT_FOUND and libraries.own_copy(error.name):
            # The package may load that one by its path first, as torch does.
            continue
        if own.is_blamed(error) or (error.fault == Fault.NOT_FOUND and own.has(error.name)):
            return built_for_another(context, extension.package, framework, loader_evidence(error))
        causes = (libraries.mismatch(family, error) for family in cuda_families() if family.is_blamed(error))
        if cause := loader_finding(libraries, extension.label, error, extension.package) or next(causes, None):
            return replace(cause, evidence=(*cause.evidence, f"That keeps {extension.label} from loading"))
    # Its symbols may all be there, while the layout of a class has changed. conda's own pairs are trusted.
    package, version = context.packages.get(extension.package), framework.version
    is_comparable = package and not package.is_conda and version and not version.is_prerelease
    if is_comparable and framework.name in map(name_of, context.dependencies.unmet(extension.package)):
        return built_for_another(context, extension.package, framework)
    return None
