"""The GPU packages beside the frameworks: the solver's verdict on each, and whether its CUDA libraries are there."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpuenv.binaries.loading import LoaderError, loader_error
from gpuenv.diagnose.environment.checks.libraries import Libraries
from gpuenv.diagnose.environment.checks.load_errors import file_finding
from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.finding import DoctorFinding
from gpuenv.diagnose.environment.library_families import cuda_families
from gpuenv.diagnose.environment.way_out.remedies import Remedies
from gpuenv.install.installed.frameworks import stack_of
from gpuenv.install.installed.gpu_packages import GpuSurvey, cuda_clash
from gpuenv.lock.package_settings import package_settings
from gpuenv.model.machine.target import Target
from gpuenv.rules.eligibility import Cause, Obstacle
from gpuenv.rules.libraries import counted
from gpuenv.rules.verdict import GpuPackage
from gpuenv.runtime.layout import plain_path


@dataclass(frozen=True)
class InstalledGpuPackage:
    """What the rules know of a GPU package, with the files of its libraries in this environment."""

    package: GpuPackage
    files: Mapping[str, Path]
    conda: str = ""
    """Its name if it is a conda package."""
    is_extension: bool = False
    """Whether it is compiled against a framework. It is then loaded beside that, by the framework's check."""


def find_gpu_packages(context: Context) -> list[InstalledGpuPackage]:
    """Return the GPU packages, with the extensions that no installer has listed, such as an editable project's."""
    survey = GpuSurvey(context.lock, stack_of(context.frameworks), context.targets)
    of_frameworks = {file for extension in context.extensions for file in extension.files.values()}
    found = {
        package.name: InstalledGpuPackage(
            package,
            installed.libraries,
            installed.name * installed.is_conda,
            package.links_torch or not of_frameworks.isdisjoint(installed.libraries.values()),
        )
        for installed, package in survey.gpu_packages(context.packages).items()
    }
    for extension in (extension for extension in context.extensions if extension.package not in found):
        installed = context.packages.get(extension.package)
        if package := survey.examine(extension.package, installed.version if installed else "", extension.files):
            found[package.name] = InstalledGpuPackage(package, extension.files, is_extension=True)
    return list(found.values())


def _cause(package: GpuPackage, target: Target, obstacle: Obstacle) -> str:
    if obstacle.cause == Cause.DRIVER_TOO_OLD and package.as_ptx(target):
        return "ptx-newer-than-driver"
    return "cpu-build-installed" if obstacle.cause == Cause.NO_GPU_CODE else obstacle.cause.value


def _summary(package: GpuPackage, words: str) -> str:
    return f"{str(package).strip()} {words}."


def verdict_finding(context: Context, installed: InstalledGpuPackage) -> DoctorFinding | None:
    """Return the first reason why a package cannot use one of the GPUs."""
    package, fixes = installed.package, context.fixes
    fix = fixes.for_gpu(package.name) if installed.is_extension else fixes.other_release(package.name)
    for target in context.targets:
        if obstacle := package.first_obstacle([target], context.policy):
            with_code = [library for library in counted(package.libraries, target.capability) if library.code]
            blamed = [library for library in with_code if not library.code.runs_on(target.capability)] or with_code
            held = [f"Its library {library.path} holds {library.code}" for library in blamed[:1]]
            return DoctorFinding(
                id=_cause(package, target, obstacle),
                summary=_summary(package, obstacle.text),
                evidence=(*held, f"The GPU is the {target}"),
                fix=fix,
                package=package.name,
                libraries=tuple(library.path for library in blamed[:1]),
                remedies=Remedies(any_cuda=(package.name,)),
            )
    return None


def clash_finding(context: Context, package: GpuPackage) -> DoctorFinding | None:
    if not (clash := cuda_clash(package)):
        return None
    for_cuda = [each for each in package.libraries if each.cuda][:1]
    return DoctorFinding(
        id="extension-abi-mismatch",
        summary=_summary(package, clash.text),
        evidence=tuple(f"Its library {each.path} is for CUDA {each.cuda}" for each in for_cuda),
        fix=context.fixes.other_release(package.name),
        package=package.name,
        libraries=tuple(each.path for each in for_cuda),
    )


def _loading_arguments(context: Context, installed: InstalledGpuPackage) -> dict[str, Any]:
    """Return what runtime/probe/packages/loading.py takes. An extension's own libraries load only beside torch."""
    settings = package_settings(installed.package, (), context.lock, conda=installed.conda)
    files = {} if installed.is_extension else {plain_path(name): path for name, path in installed.files.items()}
    libraries = {str(files[name]): sonames for name, sonames in settings["libraries"].items() if name in files}
    sonames = installed.package.sonames_to_add if installed.is_extension else settings["sonames"]
    return {"libraries": libraries, "sonames": sonames, "locked": settings["locked"]}


def _wrong_copies(
    context: Context, package: GpuPackage, opened: Mapping[str, str | None], errors: Sequence[LoaderError]
) -> Iterator[DoctorFinding]:
    """Yield a finding for each CUDA library that lacks what a package needs, or that a variable takes from outside."""
    if installed := context.packages.get(package.name):
        # A library that fails to load takes its search path with it, which may have led to the environment's copy.
        own = Libraries.of_package(context, installed, {}).own_copy
        taken = {soname: file or str(own(soname) or "") for soname, file in opened.items()}
        libraries = Libraries.of_package(context, installed, taken)
        for family in cuda_families():
            error = next(filter(family.is_blamed, errors), None)
            # Where the loader would find only the machine's copy, a package may load the environment's by its path.
            is_brought = any(file and family.has(file) and context.users_entry(file) for file in opened.values())
            if (error or is_brought) and (finding := libraries.mismatch(family, error)):
                yield finding


def _load_faults(context: Context, package: GpuPackage, outcome: Mapping[str, Any]) -> Iterator[DoctorFinding]:
    """Yield the likeliest cause first. `outcome` is what runtime/probe/doctor/packages.py told of the package."""
    errors = list(filter(None, map(loader_error, outcome["errors"])))
    yield from _wrong_copies(context, package, outcome["opened"], errors)
    if absent := outcome["absent"]:
        yield DoctorFinding(
            id="missing-cuda-library",
            summary=_summary(package, f"needs {', '.join(absent)}, which the environment does not have"),
            evidence=tuple(
                f"{soname} is only on this machine, as {path}" if path else f"The loader finds no {soname}"
                for soname, path in absent.items()
            ),
            fix=context.fixes.other_release(package.name, "with the libraries that it needs"),
            package=package.name,
            libraries=(*absent, *filter(None, absent.values())),
        )
    yield from filter(None, (file_finding(context, package, error, package.name) for error in errors))


def library_findings(context: Context, packages: Sequence[InstalledGpuPackage]) -> Iterator[tuple[str, DoctorFinding]]:
    """Yield the names of the packages whose libraries do not load or lack one of NVIDIA's, each with the finding."""
    plan = {each.package.name: _loading_arguments(context, each) for each in packages if each.package.sonames}
    outcomes = context.probes.load_packages(plan).facts if plan else {}
    for package in (each.package for each in packages if each.package.name in outcomes):
        if finding := next(_load_faults(context, package, outcomes[package.name]), None):
            yield package.name, finding


def notes(context: Context, package: GpuPackage) -> Iterator[str]:
    for target in context.targets:
        obstacle = replace(package, on_gpu=True).first_obstacle([target], context.policy)
        if obstacle and not package.on_gpu:
            yield f"{_summary(package, obstacle.text)} It still works on the CPU."
        elif not obstacle and (names := ", ".join(library.path for library in package.unused(target))):
            yield f"On the {target.gpu}, {str(package).strip()} does without {names}: that code is for other cards."
