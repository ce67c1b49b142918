"""A solved environment, and what it needs of a machine."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gpuenv.model.brief import Brief
from gpuenv.model.build import Build
from gpuenv.model.machine.driver import Driver
from gpuenv.model.machine.target import Target
from gpuenv.model.package import Manager, Package, SourceBuild
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.rules.eligibility import addon_obstacle, driver_obstacle, lowest_driver, obstacles
from gpuenv.rules.recipes import recipe_for


@dataclass(frozen=True, kw_only=True)
class Lock:
    request: Request
    targets: tuple[Target, ...]
    builds: tuple[Build, ...]
    """The frameworks' builds, each with the exact cuDNN that it gets."""
    cuda: Release
    """The CUDA runtime. conda may supply a later minor release than a framework was built with."""
    nvcc: Release | None
    """The environment's own."""
    machine_nvcc: Release | None = None
    """The nvcc that the add-ons need from the machine, because no channel has it."""
    glibc: Release
    """The lowest that all the packages accept."""
    channels: tuple[str, ...]
    packages: tuple[Package, ...]
    chosen: tuple[str, ...]
    """The conda packages whose versions gpuenv decided or bounded; the rest follow from them."""
    no_deps: tuple[str, ...] = ()
    """Wheels that pip may install only with --no-deps, or it would replace or double a conda package."""
    source_builds: tuple[SourceBuild, ...] = ()
    download_size: int = 0
    brief: Brief | None = None
    """What `request` was made from, if not from the command line alone."""

    @property
    def platform(self) -> str:
        return self.builds[0].platform

    @property
    def toolkit_release(self) -> Release:
        """The CUDA to look for among the machine's toolkits, should the environment have no nvcc."""
        return self.machine_nvcc or self.builds[0].cuda

    def build_of(self, framework: str) -> Build | None:
        return next((build for build in self.builds if build.framework == framework), None)

    def managed_by(self, manager: Manager) -> list[Package]:
        return [package for package in self.packages if package.manager == manager]

    def find(self, *names: str) -> Package | None:
        return next((package for name in names for package in self.packages if package.name == name), None)

    @property
    def python(self) -> Release:
        return next(Release.parse(package.version) for package in self.managed_by("conda") if package.name == "python")

    def _as_installed(self) -> list[Build]:
        return [replace(build, cuda=max(build.cuda, self.cuda), glibc=self.glibc) for build in self.builds]

    def lowest_driver(self, target: Target) -> Driver:
        return lowest_driver(self._as_installed(), target, self.request.policy)

    @property
    def driver(self) -> Driver:
        """The lowest driver on which every target's GPU runs the lock."""
        return max(map(self.lowest_driver, self.targets), key=lambda driver: driver.parts)

    def problems(self, target: Target) -> list[str]:
        """Why the lock cannot run on a target, as sentences. Empty if it can."""
        if obstacle := driver_obstacle(target):
            return [obstacle.text]
        of_builds = [
            f"{build} {obstacle.text}."
            for build in self._as_installed()
            for obstacle in obstacles(build, target, self.request.policy)
        ]
        of_addons = [addon_obstacle(name, target) for name in self.request.names()]
        of_addons += [
            recipe_for(source.name).why_not(source.version, self.builds[0], [target.capability])
            for source in self.source_builds
        ]
        return [*of_builds, *filter(None, of_addons)]
