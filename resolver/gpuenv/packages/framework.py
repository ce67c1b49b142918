"""What the solver needs to know of a framework."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.version import Version

from gpuenv.backends.index.http import Http
from gpuenv.model.addition import Addition
from gpuenv.model.build import NO_CUDA, Build
from gpuenv.model.names import conda_name
from gpuenv.model.release import Release
from gpuenv.model.request import Request, read_requirement
from gpuenv.model.versions import as_version
from gpuenv.packages.plan import Plan
from gpuenv.packages.published import with_cudnn
from gpuenv.rules.declared import conda_cuda, conda_cudnn, conda_glibc, conda_python, conda_variant, lacks_cuda
from gpuenv.rules.inference import describe
from gpuenv.tables import settings

if TYPE_CHECKING:
    # doctor reads the bounds, and must not pay for importing rattler.
    from gpuenv.backends.conda.channels import Channels


class Framework(ABC):
    name: str
    conda_package: str
    """The conda package whose build string names the CUDA."""
    companions: tuple[str, ...] = ()
    """Packages that are released in step with it, and so move when it does."""

    @abstractmethod
    def wheel_builds(self, request: Request, platform: str, http: Http) -> Iterator[Build]:
        """Yield the CUDA builds on PyPI, and on any index of the framework's own that the request names."""

    @abstractmethod
    def cpu_wheel_builds(self, request: Request, platform: str, http: Http) -> Iterator[Build]:
        """Yield the builds on the same sources that need no CUDA library."""

    def conda_builds(self, channels: Channels, platform: str, *, for_gpu: bool = True) -> Iterator[Build]:
        """Yield the CUDA builds on the channels, or those without CUDA."""
        variants = defaultdict(list)
        for record in channels.listing(self.conda_package, platform):
            name = record.build
            cuda = conda_cuda(name) if for_gpu else NO_CUDA if lacks_cuda(name) else None
            if cuda and (version := as_version(record.version)):
                variants[record.source, version, cuda].append(record)
        for (source, version, cuda), records in variants.items():
            build = Build.for_cpu(self.name, version, source, platform)
            if for_gpu:
                cudnns = filter(None, (conda_cudnn(record.build, record.depends) for record in records))
                oldest_cudnn = min(cudnns, key=lambda text: Version(text.removeprefix(">=")), default=None)
                build = with_cudnn(describe(self.name, version, cuda, source, platform), oldest_cudnn)
            yield replace(
                build,
                variant=conda_variant(records[0].build) or build.variant,
                pythons=tuple(sorted(set(filter(None, (conda_python(record.depends) for record in records))))),
                glibc=min(filter(None, (conda_glibc(record.depends) for record in records)), default=None),
            )

    @abstractmethod
    def extend(self, plan: Plan, build: Build, python: Release, request: Request, http: Http) -> None:
        """Add what it takes to get exactly this build."""

    def admits(self, build: Build, request: Request) -> bool:
        """Return whether the versions and the CUDA that the request asks for admit the build."""
        specifier = request.specifier(self.name)
        has_version = specifier.contains(build.version, prereleases=bool(specifier.prereleases))
        return has_version and request.allows_cuda(build.cuda)

    def version_of(self, name: str, build: Build, request: Request) -> Version | None:
        """Return the version that the framework, or one of its companions, has in a lock with this build."""
        return build.version

    def applies(self, when: str, build: Build, request: Request) -> bool:
        """Return whether the `when` of a rule in the tables holds for the build."""
        condition = read_requirement(when)
        version = self.version_of(condition.name, build, request)
        return version is not None and condition.specifier.contains(version, prereleases=True)

    def bounds(self, build: Build, request: Request) -> list[Addition]:
        """Return the limits on other packages that the build needs, and that their own metadata lacks."""
        return [
            Addition(read_requirement(rule["require"]), rule["reason"], "bound")
            for rule in settings(self.name)["bounds"]
            if self.applies(rule["when"], build, request) and build.source.endswith(rule.get("source", ""))
        ]

    def add_to(self, plan: Plan, build: Build, python: Release, request: Request, http: Http) -> None:
        """Add the build and its bounds to a plan."""
        for bound in self.bounds(build, request):
            plan.pip_constraints.append(str(bound.requirement))
            plan.conda_constraints.append(f"{conda_name(bound.requirement.name)} {bound.requirement.specifier}")
        self.extend(plan, build, python, request, http)
