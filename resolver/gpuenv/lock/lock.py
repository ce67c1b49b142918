"""A solved environment, and what it needs of a machine."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from gpuenv.lock.platform import PlatformLock
from gpuenv.model.addition import Addition, with_additions
from gpuenv.model.brief import Brief
from gpuenv.model.build import Build
from gpuenv.model.machine.cuda_compat import LIBRARIES, PACKAGE, CudaCompat, with_cuda_compat
from gpuenv.model.machine.driver import Driver
from gpuenv.model.machine.target import AnyTarget, CpuTarget, Target
from gpuenv.model.package import Editable, Manager, Package, SourceBuild
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.rules.eligibility import addon_obstacle, driver_obstacle, lowest_driver, machine_obstacles, obstacles
from gpuenv.rules.recipes import recipe_for
from gpuenv.rules.toolkit import toolkit
from gpuenv.rules.verdict import GpuPackage

OLDEST_GLIBC = Release(2, 17)
"""What conda-forge's packages need where they do not say."""


@dataclass(frozen=True, kw_only=True)
class Lock:
    """A lock has a part for its GPUs, which comes first, and one for each platform's machines without a GPU.

    The properties speak of the first part. For another, ask the same of one of `parts`.
    """

    request: Request
    targets: tuple[Target, ...]
    """The GPUs. There are none if every part is for machines without one."""
    cpu_targets: tuple[CpuTarget, ...] = ()
    channels: tuple[str, ...]
    platforms: tuple[PlatformLock, ...]
    brief: Brief | None = None
    """What `request` was made from, if not from the command line alone."""

    @staticmethod
    def of_parts(parts: Sequence[Lock]) -> Lock:
        """Return the lock that has these parts, with the request and the project of the first."""
        return replace(
            parts[0],
            cpu_targets=tuple(target for part in parts for target in part.cpu_targets),
            channels=tuple(dict.fromkeys(channel for part in parts for channel in part.channels)),
            platforms=tuple(part.platforms[0] for part in parts),
        )

    @property
    def parts(self) -> tuple[Lock, ...]:
        """Each part as a lock of its own, with only the targets that it serves."""
        return tuple(
            replace(
                self,
                platforms=(part,),
                targets=self.targets if part.for_gpu else (),
                cpu_targets=tuple(t for t in self.cpu_targets if t.platform == part.platform and not part.for_gpu),
            )
            for part in self.platforms
        )

    @property
    def all_targets(self) -> tuple[AnyTarget, ...]:
        return (*self.targets, *self.cpu_targets)

    def part_for(self, platform: str, *, for_gpu: bool) -> Lock | None:
        return next((part for part in self.parts if (part.platform, part.for_gpu) == (platform, for_gpu)), None)

    @property
    def for_gpu(self) -> bool:
        return self.platforms[0].for_gpu

    @property
    def label(self) -> str:
        """The machines of the part, such as "linux-64 with a GPU", "linux-64 without a GPU" or "osx-arm64"."""
        return f"{self.platform} with a GPU" if self.for_gpu else str(CpuTarget(self.platform))

    @property
    def platform(self) -> str:
        return self.platforms[0].platform

    @property
    def packages(self) -> tuple[Package, ...]:
        return self.platforms[0].packages

    @property
    def builds(self) -> tuple[Build, ...]:
        return self.platforms[0].builds

    @property
    def frameworks(self) -> dict[str, Package]:
        """The package of each framework that the part is for. A tensorflow-cpu beside a GPU framework is none."""
        found = self.platforms[0].frameworks
        return {build.framework: found[build.framework] for build in self.builds} if self.for_gpu else found

    @property
    def gpu_packages(self) -> tuple[GpuPackage, ...]:
        return self.platforms[0].gpu_packages

    @property
    def held_to_gpu(self) -> list[GpuPackage]:
        """The GPU packages that have to run on a machine's GPU."""
        return [package for package in self.gpu_packages if package.name not in self.platforms[0].cpu_will_do]

    @property
    def source_builds(self) -> tuple[SourceBuild, ...]:
        return self.platforms[0].source_builds

    @property
    def editables(self) -> tuple[Editable, ...]:
        return self.platforms[0].editables

    @property
    def all_builds(self) -> tuple[SourceBuild, ...]:
        """All that is built after the packages are in: the add-ons, and then the project's other packages."""
        addons = {source.name for source in self.source_builds}
        own = (
            SourceBuild(
                name=each.name,
                version="0",
                location=str(each.folder),
                gigabytes_per_job=recipe_for(each.name).gigabytes_per_job,
                known=False,
            )
            for each in self.editables
            if each.name not in addons
        )
        return (*self.source_builds, *own)

    @property
    def additions(self) -> tuple[Addition, ...]:
        return self.platforms[0].additions

    @property
    def cuda(self) -> Release | None:
        return self.platforms[0].cuda

    @property
    def nvcc(self) -> Release | None:
        return self.platforms[0].nvcc

    @property
    def machine_nvcc(self) -> Release | None:
        return self.platforms[0].machine_nvcc

    @property
    def can_compile_kernels(self) -> bool:
        return bool(self.build_of("torch") and (self.nvcc or self.machine_nvcc))

    @property
    def glibc(self) -> Release:
        return self.platforms[0].glibc or OLDEST_GLIBC

    @property
    def toolkit_release(self) -> Release | None:
        """The CUDA to look for among the machine's toolkits, should the environment have no nvcc."""
        return self.machine_nvcc or (self.builds[0].cuda if self.builds else self.cuda)

    def with_changes(self, **changes: Any) -> Lock:
        """Return the lock with other values for some fields of its first platform."""
        return replace(self, platforms=(replace(self.platforms[0], **changes), *self.platforms[1:]))

    def names(self) -> list[str]:
        """Return the Python packages that the user named or gpuenv added."""
        return with_additions(self.request, self.additions).names()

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
        return [replace(b, cuda=max(b.cuda, self.cuda or b.cuda), glibc=self.glibc) for b in self.builds]

    def lowest_driver(self, target: Target) -> Driver:
        policy = self.request.policy
        of_packages = filter(None, (package.lowest_driver(target, policy) for package in self.held_to_gpu))
        return max([lowest_driver(self._as_installed(), target, policy, self.cuda), *of_packages])

    @property
    def driver(self) -> Driver:
        """The lowest driver on which every target's GPU runs the lock."""
        return max(map(self.lowest_driver, self.targets))

    @property
    def cuda_floors(self) -> list[Release]:
        """The oldest CUDA that each conda package accepts of the driver, where it names one."""
        asked = (re.match(r">=(\d+\.\d+)", package.dependencies.get("__cuda", "")) for package in self.packages)
        return [Release.parse(match[1]) for match in asked if match]

    def driver_for_all(self, target: Target) -> Driver:
        """Return the lowest driver that every package accepts, even one for which the CPU would do."""
        of_packages = (package.lowest_driver(target, self.request.policy) for package in self.gpu_packages)
        of_conda = (Driver(str(toolkit(cuda).linux.full.branch)) for cuda in self.cuda_floors)
        return max([self.lowest_driver(target), *filter(None, of_packages), *of_conda])

    @cached_property
    def cuda_compat(self) -> CudaCompat | None:
        """The package that stands in for a driver which is too old, if `--forward-compat` has locked one."""
        package, libraries = self.find(PACKAGE), self.find(LIBRARIES)
        if not (self.request.forward_compat and self.targets and package and libraries):
            return None
        driver, needed = Driver.parse(libraries.version), max(map(self.driver_for_all, self.targets))
        return CudaCompat(Release.parse(package.version), driver, min(driver, needed))

    def as_run(self, targets: Iterable[Target]) -> tuple[Target, ...]:
        """Return the targets, each with the libcuda that it gets in the lock's environment."""
        return with_cuda_compat(targets, self.cuda_compat)

    def problems(self, target: Target) -> list[str]:
        """Return sentences on why the lock cannot run on a target, or none if it can."""
        problems = self._problems(*self.as_run([target]))
        reason = problems and self.cuda_compat and self.cuda_compat.why_not(target)
        if reason and target.driver and not target.driver.meets(self.lowest_driver(target)):
            problems[0] += f" The lock's cuda-compat cannot help there: {reason}."
        return problems

    def _problems(self, target: Target) -> list[str]:
        if obstacle := driver_obstacle(target):
            return [obstacle.text]
        of_builds = [
            f"{build} {obstacle.text}."
            for build in self._as_installed()
            for obstacle in obstacles(build, target, self.request.policy)
        ]
        of_packages = [
            f"{package} {obstacle.text}."
            for package in self.held_to_gpu
            if self.platform == target.platform
            for obstacle in package.obstacles(target, self.request.policy)
        ]
        if not self.builds:
            floor = lowest_driver((), target, self.request.policy, self.cuda)
            found = machine_obstacles(self.platform, floor, self.glibc, target)
            return [*of_packages, *(f"The lock {obstacle.text}." for obstacle in found)]
        of_addons = [addon_obstacle(name, target) for name in self.names()]
        of_addons += [
            recipe_for(source.name).why_not(source.version, self.builds[0], [target.capability])
            for source in self.source_builds
        ]
        return [*of_builds, *of_packages, *filter(None, of_addons)]
