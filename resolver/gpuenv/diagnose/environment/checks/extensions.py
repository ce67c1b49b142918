"""Whether a framework's compiled extensions load beside it."""

from __future__ import annotations

import os
from dataclasses import replace

from gpuenv.binaries.loading import Fault, LoaderError, loader_error
from gpuenv.diagnose.environment.checks.libraries import Libraries, loader_evidence
from gpuenv.diagnose.environment.checks.load_errors import loader_finding
from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.extensions import Extension
from gpuenv.diagnose.environment.finding import DoctorFinding, libraries_in
from gpuenv.diagnose.environment.library_families import cuda_families, framework_family
from gpuenv.install.installed.frameworks import InstalledFramework
from gpuenv.model.request import name_of
from gpuenv.runtime.probe.package_code import names_a_release


def _load_errors(libraries: Libraries, extension: Extension) -> list[LoaderError]:
    loads = libraries.result.facts.get("extensions", {})
    errors = {file: loader_error("\n".join(loads.get(str(file)) or ())) for file in extension.files.values()}
    # A package that holds a library for each torch or CUDA needs only one of them to load.
    chooses = any(loads.get(str(file)) == [] for file in errors)
    shared = len(os.path.commonpath(list(errors)))
    return [e for file, e in errors.items() if e and not (chooses and names_a_release(str(file)[shared:]))]


def built_for_another(
    context: Context, name: str, framework: InstalledFramework, error: LoaderError | None = None
) -> DoctorFinding:
    """Return the finding for a package that does not suit the framework, by the loader's error or its own metadata."""
    evidence = [loader_evidence(error)] if error else []
    unmet = (each for each in context.dependencies.unmet(name) if name_of(each) == framework.name)
    return DoctorFinding(
        id="extension-abi-mismatch",
        summary=f"{context.packages.get(name) or name} was compiled for another {framework.name}"
        + (f": it needs what {framework} does not have." if evidence else f" than {framework.version}."),
        evidence=(*evidence, *(f"It requires {framework.name}{each.specifier}" for each in unmet)),
        fix=context.fixes.recreate(f"with a {name} that is built for its {framework.name}", name),
        package=name,
        libraries=libraries_in(error.line) if error else (),
    )


def load_finding(libraries: Libraries, extension: Extension) -> DoctorFinding | None:
    """Return why an extension does not load. A library for its optional parts, such as FFmpeg, may be missing."""
    context, framework, own = libraries.context, libraries.framework, framework_family(extension.framework)
    assert own
    for error in _load_errors(libraries, extension):
        if error.fault == Fault.NOT_FOUND and libraries.own_copy(error.name):
            # The package may load that one by its path first, as torch does.
            continue
        if own.is_blamed(error) or (error.fault == Fault.NOT_FOUND and own.has(error.name)):
            return built_for_another(context, extension.package, framework, error)
        causes = (libraries.mismatch(family, error) for family in cuda_families() if family.is_blamed(error))
        if cause := loader_finding(libraries, extension.label, error, extension.package) or next(causes, None):
            return replace(cause, evidence=(*cause.evidence, f"That keeps {extension.label} from loading"))
    # Its symbols may all be there, while the layout of a class has changed. conda's own pairs are trusted.
    package, version = context.packages.get(extension.package), framework.version
    is_comparable = package and not package.is_conda and version and not version.is_prerelease
    if is_comparable and framework.name in map(name_of, context.dependencies.unmet(extension.package)):
        return built_for_another(context, extension.package, framework)
    return None
