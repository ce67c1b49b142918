"""The packages around a framework: those that are too new for it, its companions, and impostors."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.diagnose.environment.builds import InstalledFramework, assigned
from gpuenv.diagnose.environment.packages import Installed, Packages, version_of
from gpuenv.diagnose.environment.probes import Answer
from gpuenv.diagnose.environment.subject import Subject
from gpuenv.diagnose.finding import Finding
from gpuenv.model.build import Build
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.packages.framework import Bound
from gpuenv.packages.registry import BY_NAME
from gpuenv.packages.torch.companions import COMPANIONS, is_compiled_dependent, pairing
from gpuenv.rules.declared import conda_cuda
from gpuenv.tables import settings


def _pins(packages: Packages) -> Request:
    """The installed companions, as the solver would have been asked for them."""
    versions = {name: version_of(package.version) for name in COMPANIONS if (package := packages.get(name))}
    return Request(requirements=tuple(Requirement(f"{name}=={v.base_version}") for name, v in versions.items() if v))


@dataclass(frozen=True)
class Breach:
    """A package that is beyond one of the bounds which the solver would have kept it to."""

    package: Installed
    bound: Bound
    id: str = "package-too-new"
    trial: str = ""
    error: str = ""

    def explains(self, errors: list[str]) -> bool:
        """Whether the errors of a failed import name the package, or come from its files."""
        return bool(re.search(self.error or rf"\b{self.package.name}\b", "\n".join(errors), re.IGNORECASE))

    def finding(self, subject: Subject, framework: InstalledFramework, answer: Answer) -> Finding | None:
        """None if the trial shows that the bound is too wide here."""
        errors = answer.facts.get("trials", {}).get(self.trial)
        seen = [f"`{self.trial}` fails: {line}" for line in errors or () if re.search(self.error, line)]
        if errors is not None and not seen:
            return None
        requirement = self.bound.requirement
        return Finding(
            id=self.id,
            summary=f"{self.package} is too new for {framework}: {self.bound.reason}.",
            evidence=(f"{framework} needs {requirement}, and there is {self.package.record}", *seen[:1]),
            fix=subject.remedies.put(requirement.name, str(requirement.specifier)),
        )


def breaches(packages: Packages, framework: InstalledFramework, build: Build) -> Iterator[Breach]:
    for bound in BY_NAME[framework.name].bounds(build, _pins(packages)) if framework.version else ():
        package = packages.get(bound.requirement.name)
        version = package.release if package else None
        if package and version and not bound.requirement.specifier.contains(version, prereleases=True):
            yield Breach(package, bound, **settings("doctor")["bounds"].get(str(bound.requirement), {}))


def _declared_torch(package: Installed) -> SpecifierSet | None:
    for line in package.requires:
        with suppress(InvalidRequirement):
            requirement = Requirement(line)
            if requirement.name == "torch" and not requirement.marker:
                return SpecifierSet(re.sub(r"\+[\w.]+", "", str(requirement.specifier)))
    return None


def _other_release(subject: Subject, torch: InstalledFramework, package: Installed) -> Iterator[str]:
    """Nightly builds keep to no table, and conda's solver has paired its own packages."""
    version = version_of(package.version)
    if not version or not torch.version or version.is_prerelease or torch.version.is_prerelease:
        return
    release = Version(torch.version.base_version)
    paired, declared = pairing(package.name, release, _pins(subject.packages)), _declared_torch(package)
    vouched = (declared and release in declared) or (package.is_conda and torch.is_conda)
    if version.base_version not in paired and not vouched:
        own = f"; this one is for torch{declared}" if declared else ""
        yield f"torch {release} goes with {package.name}{paired}{own}"


def _other_cuda(subject: Subject, cuda: Release, package: Installed) -> Iterator[str]:
    module, version = subject.modules.get(package.name), version_of(package.version)
    label = f"{module and assigned(module.with_name('version.py'), '__version__')} {package.version} {package.build}"
    theirs = conda_cuda(label)
    exact = version and SpecifierSet(settings("doctor")["torchvision_exact_cuda"]).contains(version, True)
    if theirs and (theirs.major != cuda.major or (theirs != cuda and exact and package.name == "torchvision")):
        yield f"It was built with CUDA {theirs}, and torch with {cuda}"
    elif re.search(r"[+_ ]cpu", label) and package.name == "torchvision":
        yield f"It is a CPU-only build, and torch has CUDA {cuda}"


def companion_finding(
    subject: Subject, torch: InstalledFramework, name: str, loading: Finding | None
) -> Finding | None:
    """`loading` is what kept its libraries from loading, which a mismatch explains."""
    package = subject.packages.get(name)
    if not package or not is_compiled_dependent(name, _pins(subject.packages)):
        return loading
    evidence = [
        *_other_release(subject, torch, package),
        *(_other_cuda(subject, torch.cuda, package) if torch.cuda else ()),
    ]
    if not evidence and not (loading and loading.id in ("extension-abi-mismatch", "missing-cuda-library")):
        return loading
    return Finding(
        id="torchvision-mismatch" if name == "torchvision" else "extension-abi-mismatch",
        summary=f"{package} was not built for {torch}.",
        evidence=(*evidence, *(loading.evidence if loading else ())),
        fix=subject.remedies.fresh("with a pair that matches", name),
    )


def wrong_apex(subject: Subject) -> Iterator[Finding]:
    module = subject.modules.get("apex")
    if module and re.search(rb"^\s*(from|import) pyramid\b", module.read_bytes(), re.MULTILINE):
        yield Finding(
            id="wrong-apex-package",
            summary="The installed apex is PyPI's toolkit for the Pyramid web framework, not NVIDIA's.",
            evidence=(f"{module} imports pyramid",),
            fix=subject.remedies.fresh("with NVIDIA's apex", "apex"),
        )


def shadowed(subject: Subject, framework: InstalledFramework) -> Iterator[Finding]:
    """A framework from ~/.local or PYTHONPATH, in front of the environment's own."""
    later = subject.path[subject.path.index(framework.site) + 1 :] if framework.site in subject.path else ()
    own = next((f for f in later if subject.holds(f) and (f / framework.name / "__init__.py").exists()), None)
    if own and not subject.holds(framework.site):
        named = framework.site in map(Path, subject.variables.get("PYTHONPATH", "").split(":"))
        yield Finding(
            id="framework-shadowed",
            summary=f"Python imports another {framework.name} than the environment's.",
            evidence=(f"It takes {framework} from {framework.site}", f"The environment's own is in {own}"),
            fix=f"Take {framework.site} out of PYTHONPATH."
            if named
            else "Set PYTHONNOUSERSITE=1, or uninstall that copy.",
        )
