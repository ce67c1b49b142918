"""The compiled extensions of a framework: whether they load beside it, and whether the GPU runs their code."""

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
from gpuenv.diagnose.environment.packages import Packages
from gpuenv.diagnose.finding import Finding
from gpuenv.lock.script_settings import target_settings
from gpuenv.model.build import Build
from gpuenv.model.machine.capability import GpuCode
from gpuenv.model.machine.target import Target
from gpuenv.model.release import Release
from gpuenv.rules.eligibility import has_full_driver, missing_code
from gpuenv.rules.libraries import optional_libraries
from gpuenv.rules.recipes import recipe_for
from gpuenv.runtime.fatbin import fatbins
from gpuenv.runtime.probe.package_code import (
    Code,
    libraries_in_use,
    library_code,
    names_a_release,
    needed_libraries,
    unused_libraries,
)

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
    files: tuple[Path, ...]
    code: Mapping[str, Code]
    """The GPU code of each library, by its path below the folder that Python finds the package in."""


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


def _code(file: Path) -> Code:
    with suppress(OSError):
        return library_code(fatbins(str(file)))
    return frozenset()


def find_extensions(context: Context) -> list[Extension]:
    """Find the libraries on Python's path that are compiled against one of the frameworks, grouped by package."""
    packages, tag = context.packages, "".join(context.python.split(".")[:2])
    patterns = {f.name: family.user_pattern() for f in context.frameworks if (family := framework_family(f.name))}
    folders = {folder: "" for folder in context.path if folder.name != "lib-dynload"} | dict(
        _editable_folders(packages)
    )
    found: dict[tuple[str, str], dict[Path, str]] = {}
    for folder, owner in folders.items() if patterns else ():
        for file in _libraries(str(folder), only_packages=not folder.name.endswith("-packages")):
            if set(_FOR_PYTHON.findall(file.name)) <= {tag}:
                strings = dynamic_strings(file)
                for framework in (name for name, pattern in patterns.items() if pattern.search(strings)):
                    files = found.setdefault((owner or packages.owner(folder, file), framework), {})
                    files[file] = str(file.relative_to(folder))
    return [
        Extension(name, str(packages.get(name) or name), framework, tuple(files), {files[f]: _code(f) for f in files})
        for (name, framework), files in found.items()
    ]


def _load_errors(libraries: Libraries, extension: Extension) -> list[LoaderError]:
    loads = libraries.result.facts.get("extensions", {})
    errors = {file: loader_error("\n".join(loads.get(str(file)) or ())) for file in extension.files}
    # A package that holds a library for each torch or CUDA needs only one of them to load.
    chooses = any(loads.get(str(file)) == [] for file in extension.files)
    shared = len(os.path.commonpath(extension.files))
    return [e for file, e in errors.items() if e and not (chooses and names_a_release(str(file)[shared:]))]


def load_finding(libraries: Libraries, extension: Extension) -> Finding | None:
    """Return why an extension does not load. A library for its optional parts, such as FFmpeg, may be missing."""
    context, framework, own = libraries.context, libraries.framework, framework_family(extension.framework)
    assert own
    for error in _load_errors(libraries, extension):
        if error.fault == Fault.NOT_FOUND and libraries.own_copy(error.name):
            # The package may load that one by its path first, as torch does.
            continue
        if own.is_blamed(error) or (error.fault == Fault.NOT_FOUND and own.has(error.name)):
            return Finding(
                id="extension-abi-mismatch",
                summary=f"{extension.label} was compiled for another {framework.name}: "
                f"it needs what {framework} does not have.",
                evidence=(loader_evidence(error),),
                fix=context.fixes.recreate(f"with one that is built for its {framework.name}", extension.package),
            )
        causes = (libraries.mismatch(family, error) for family in cuda_families() if family.is_blamed(error))
        if cause := loader_finding(libraries, extension.label, error, extension.package) or next(causes, None):
            return replace(cause, evidence=(*cause.evidence, f"That keeps {extension.label} from loading"))
    return None


def _code_fault(code: GpuCode, cuda: Release, target: Target) -> tuple[str, str] | None:
    """Return the cause id and the words for why a library's code does not run. PTX that the driver compiles will do."""
    if code.runs_on(target.capability):
        return None
    if not code.compiles_for(target.capability):
        obstacle = missing_code(code, target)
        return obstacle.cause.value, obstacle.text
    text = f"has only PTX for the {target.gpu}, and driver {target.driver} cannot compile CUDA {cuda}'s"
    return None if has_full_driver(cuda, target) else ("ptx-newer-than-driver", text)


def code_finding(context: Context, build: Build, extension: Extension) -> Finding | None:
    """Return a finding for the first library that the package needs and that one of the GPUs cannot run.

    If there is none, each GPU on which the package has to do without some of its libraries gets a note.
    """
    torch = str(build.version) if build.framework == "torch" else ""
    libraries = libraries_in_use(extension.code, str(build.cuda), torch)
    imported = recipe_for(extension.package).imports
    for target in context.targets:
        for name in needed_libraries(libraries, target_settings(target), optional_libraries(), imported):
            code = GpuCode.of(libraries[name])
            if fault := _code_fault(code, build.cuda, target):
                return Finding(
                    id=fault[0],
                    summary=f"{extension.label} {fault[1]}.",
                    evidence=(f"Its library {name} holds {code}", f"The GPU is the {target}"),
                    fix=context.fixes.for_gpu(extension.package),
                )
    for target in context.targets:
        if names := ", ".join(unused_libraries(libraries, target_settings(target))):
            context.notes.append(
                f"On the {target.gpu}, {extension.label} does without {names}: that code is for other cards."
            )
    return None
