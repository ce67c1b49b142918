"""What the solver needs to know of a framework."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.version import Version

from gpuenv.backends.index.http import Http
from gpuenv.model.addition import Addition
from gpuenv.model.build import Build
from gpuenv.model.names import conda_name
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.packages.plan import Plan
from gpuenv.tables import settings


class Framework(ABC):
    name: str
    conda_package: str
    """The conda package whose build string names the CUDA."""
    companions: tuple[str, ...] = ()
    """Packages that are released in step with it, and so move when it does."""

    @abstractmethod
    def on_pypi(self, platform: str, http: Http) -> Iterator[Build]: ...

    @abstractmethod
    def extend(self, plan: Plan, build: Build, python: Release, request: Request, http: Http) -> None:
        """Add what it takes to get exactly this build."""

    def admits(self, build: Build, request: Request) -> bool:
        """Whether the request's own words admit the build."""
        specifier = request.specifier(self.name)
        return specifier.contains(build.version, prereleases=bool(specifier.prereleases)) and request.allows_cuda(
            build.cuda
        )

    def version_of(self, name: str, build: Build, request: Request) -> Version | None:
        """That of the framework, or of a companion, which a rule's `when` is held against."""
        return build.version

    def applies(self, when: str, build: Build, request: Request) -> bool:
        condition = Requirement(when)
        version = self.version_of(condition.name, build, request)
        return version is not None and condition.specifier.contains(version, prereleases=True)

    def bounds(self, build: Build, request: Request) -> list[Addition]:
        """Return the limits on other packages that the build needs, and that their own metadata lacks."""
        return [
            Addition(Requirement(rule["require"]), rule["reason"], "bound")
            for rule in settings(self.name)["bounds"]
            if self.applies(rule["when"], build, request) and build.source.endswith(rule.get("source", ""))
        ]

    def add_to(self, plan: Plan, build: Build, python: Release, request: Request, http: Http) -> None:
        for bound in self.bounds(build, request):
            plan.pip_constraints.append(str(bound.requirement))
            plan.conda_constraints.append(f"{conda_name(bound.requirement.name)} {bound.requirement.specifier}")
        self.extend(plan, build, python, request, http)
