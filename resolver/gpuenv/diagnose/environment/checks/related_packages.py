"""The packages around a framework: those that are too new for it, built for another, or not what they seem."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.finding import DoctorFinding, libraries_in
from gpuenv.diagnose.environment.probes import ProbeResult
from gpuenv.install.installed.frameworks import InstalledFramework, assigned_string
from gpuenv.install.installed.packages import InstalledPackage, Packages
from gpuenv.model.addition import Addition
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.packages.registry import BY_NAME
from gpuenv.packages.torch.companions import COMPANIONS, is_compiled_dependent, pairing
from gpuenv.rules.declared import conda_cuda
from gpuenv.tables import settings


def _companion_request(packages: Packages) -> Request:
    """Return a request that pins the installed torchvision and torchaudio."""
    versions = {name: package.release for name in COMPANIONS if (package := packages.get(name))}
    return Request(requirements=tuple(Requirement(f"{name}=={v.base_version}") for name, v in versions.items() if v))


@dataclass(frozen=True)
class Violation:
    """An installed package that is outside a bound which the solver would have kept it to."""

    package: InstalledPackage
    bound: Addition
    id: str = "package-too-new"
    trial: str = ""
    error: str = ""

    def explains(self, errors: list[str]) -> bool:
        """Return whether the errors of a failed import name the package, or come from its files."""
        return bool(re.search(self.error or rf"\b{self.package.name}\b", "\n".join(errors), re.IGNORECASE))

    def finding(self, context: Context, framework: InstalledFramework, result: ProbeResult) -> DoctorFinding | None:
        """Return the finding, or None if the probe's trial shows that the package works in spite of the bound."""
        errors = result.facts.get("trials", {}).get(self.trial)
        failures = [f"`{self.trial}` fails: {line}" for line in errors or () if re.search(self.error, line)]
        if errors is not None and not failures:
            return None
        requirement = self.bound.requirement
        return DoctorFinding(
            id=self.id,
            summary=f"{self.package} is too new for {framework}: {self.bound.reason}.",
            evidence=(f"{framework} needs {requirement}, and there is {self.package.record}", *failures[:1]),
            fix=context.fixes.change_version(requirement.name, str(requirement.specifier)),
            libraries=libraries_in(*failures[:1]),
        )


def violations(packages: Packages, framework: InstalledFramework) -> Iterator[Violation]:
    build = framework.version and framework.build
    for bound in BY_NAME[framework.name].bounds(build, _companion_request(packages)) if build else ():
        package = packages.get(bound.requirement.name)
        version = package.release if package else None
        if package and version and not bound.requirement.specifier.contains(version, prereleases=True):
            yield Violation(package, bound, **settings("doctor")["bounds"].get(str(bound.requirement), {}))


def _declared_torch(package: InstalledPackage) -> SpecifierSet | None:
    for line in package.requires:
        with suppress(InvalidRequirement):
            requirement = Requirement(line)
            if requirement.name == "torch" and not requirement.marker:
                return SpecifierSet(re.sub(r"\+[\w.]+", "", str(requirement.specifier)))
    return None


def _release_mismatch(context: Context, torch: InstalledFramework, package: InstalledPackage) -> Iterator[str]:
    """Yield evidence that a companion is for another torch. Nightly builds and conda's own pairs are trusted."""
    version = package.release
    if not version or not torch.version or version.is_prerelease or torch.version.is_prerelease:
        return
    release = Version(torch.version.base_version)
    paired, declared = pairing(package.name, release, _companion_request(context.packages)), _declared_torch(package)
    is_trusted = (declared and release in declared) or (package.is_conda and torch.is_conda)
    if version.base_version not in paired and not is_trusted:
        own = f"; this one is for torch{declared}" if declared else ""
        yield f"torch {release} goes with {package.name}{paired}{own}"


def _cuda_mismatch(context: Context, cuda: Release, package: InstalledPackage) -> Iterator[str]:
    module, version = context.modules.get(package.name), package.release
    label = (
        f"{module and assigned_string(module.with_name('version.py'), '__version__')} {package.version} {package.build}"
    )
    theirs = conda_cuda(label)
    exact = version and SpecifierSet(settings("doctor")["torchvision_exact_cuda"]).contains(version, True)
    if theirs and (theirs.major != cuda.major or (theirs != cuda and exact and package.name == "torchvision")):
        yield f"It was built with CUDA {theirs}, and torch with {cuda}"
    elif re.search(r"[+_ ]cpu", label) and package.name == "torchvision":
        yield f"It is a CPU-only build, and torch has CUDA {cuda}"


def companion_finding(
    context: Context, torch: InstalledFramework, name: str, loading: DoctorFinding | None
) -> DoctorFinding | None:
    """Return the finding for a companion of another torch, or else `loading`, the finding of its failed load."""
    package = context.packages.get(name)
    if not package or not is_compiled_dependent(name, _companion_request(context.packages)):
        return loading
    evidence = [
        *_release_mismatch(context, torch, package),
        *(_cuda_mismatch(context, torch.cuda, package) if torch.cuda else ()),
    ]
    if not evidence and not (loading and loading.id in ("extension-abi-mismatch", "missing-cuda-library")):
        return loading
    return DoctorFinding(
        id="torchvision-mismatch" if name == "torchvision" else "extension-abi-mismatch",
        summary=f"{package} was not built for {torch}.",
        evidence=(*evidence, *(loading.evidence if loading else ())),
        fix=context.fixes.recreate("with a pair that matches", name),
        package=name,
        libraries=loading.libraries if loading else (),
    )


def wrong_apex(context: Context) -> Iterator[DoctorFinding]:
    module = context.modules.get("apex")
    if module and re.search(rb"^\s*(from|import) pyramid\b", module.read_bytes(), re.MULTILINE):
        yield DoctorFinding(
            id="wrong-apex-package",
            summary="The installed apex is PyPI's toolkit for the Pyramid web framework, not NVIDIA's.",
            evidence=(f"{module} imports pyramid",),
            fix=context.fixes.recreate("with NVIDIA's apex", "apex"),
        )
