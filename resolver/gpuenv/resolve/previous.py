"""What an earlier lock has. It stays unless the request or the targets rule it out."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import unquote, urlsplit

from packaging.version import Version

from gpuenv.backends.uv.families import families
from gpuenv.errors import InputError
from gpuenv.lock.lock import Lock
from gpuenv.model.addition import Addition
from gpuenv.model.build import PYPI, TORCH_INDEX, Build
from gpuenv.model.gpu_facts import GpuFacts
from gpuenv.model.machine.cuda_compat import with_cuda_compat
from gpuenv.model.machine.target import Target
from gpuenv.model.names import EVERYTHING, pypi_name
from gpuenv.model.package import Package, SourceBuild
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.model.versions import as_version
from gpuenv.packages.registry import BY_NAME
from gpuenv.rules.verdict import GpuPackage


@dataclass(frozen=True)
class PreviousLock:
    builds: tuple[Build, ...] = ()
    python: Release | None = None
    conda: tuple[Package, ...] = ()
    wheels: dict[str, str] = field(default_factory=dict, hash=False)
    hashes: frozenset[str] = frozenset()
    sources: tuple[SourceBuild, ...] = ()
    machine_nvcc: Release | None = None
    """The toolkit that the lock's machines have, whether or not the one that solves now has it too."""
    commits: dict[str, str] = field(default_factory=dict, hash=False)
    """From the URL of a git requirement, which may name a branch, to the one that was locked."""

    facts: dict[str, GpuFacts | None] = field(default_factory=dict, hash=False)
    """What was found in the files that were examined, by their hashes."""
    gpu_packages: tuple[GpuPackage, ...] = ()
    limits: dict[tuple[Request, tuple[Target, ...]], list[Addition]] = field(default_factory=dict, hash=False)
    """For the lock's own request and targets, the bounds on its GPU packages. A solve that keeps those learns none."""
    needed_frameworks: dict[Request, list[Addition]] = field(default_factory=dict, hash=False)
    """For the lock's own request, the frameworks that its packages need. An upgraded package may need others."""
    upgraded: frozenset[str] = frozenset()
    """The PyPI names that `--upgrade` frees, with all that must move along with them, or `*`."""
    shared: dict[str, str] = field(default_factory=dict, hash=False)
    """The versions of another part of the lock that conda should match, by PyPI name. Wheels have `wheels` for that."""
    other_part: Lock | None = field(default=None, compare=False)
    """The part that was solved first in this run, if this is for a later one."""

    @classmethod
    def of(cls, lock: Lock | None, upgrade: Iterable[str] = ()) -> PreviousLock:
        """Keep all of a lock but the packages that are named, by their PyPI or conda names. `*` names all."""
        named = {pypi_name(name.lower()) for name in upgrade}
        freed = _with_what_moves_along(named, lock)
        if lock is None or EVERYTHING in named:
            return cls(upgraded=freed, machine_nvcc=lock.machine_nvcc if lock else None)
        if unknown := named - locked_names(lock):
            raise InputError(f"--upgrade {min(unknown)}: the lock has no such package.")
        packages = [package for package in lock.packages if pypi_name(package.name) not in freed]
        gpu_packages = tuple(package for package in lock.gpu_packages if package.name not in freed)
        limits = [a for a in lock.additions if a.kind == "bound" and any(a.name == p.name for p in gpu_packages)]
        was_examined = lock.platforms[0].not_judged is not None
        frameworks = [each for each in lock.additions if each.name in BY_NAME and each.kind == "needed"]
        return cls(
            builds=tuple(build for build in builds_of(lock) if build.framework not in freed),
            python=None if "python" in freed else lock.python,
            conda=tuple(package for package in packages if package.manager == "conda"),
            wheels={
                package.name: package.version for package in packages if package.manager == "pip" and not package.is_git
            },
            commits={
                url: package.url
                for package in packages
                if package.is_git
                and (url := lock.request.url(package.name))
                and _repository(url) == _repository(package.url)
            },
            machine_nvcc=lock.machine_nvcc,
            needed_frameworks={} if freed else {lock.request: frameworks},
            upgraded=freed,
            facts={p.sha256: p.gpu for p in packages if was_examined and (p.gpu or p.manager == "pip")},
            gpu_packages=gpu_packages,
            limits={} if freed else {(lock.request, with_cuda_compat(lock.targets, None)): limits},
            hashes=frozenset(package.sha256 for package in packages),
            sources=tuple(source for source in lock.source_builds if source.name not in freed),
        )

    @cached_property
    def versions(self) -> dict[str, str]:
        """The version of each package that PyPI may have too, whether it was locked as a wheel or a source."""
        return {source.name: source.version for source in self.sources if as_version(source.version)} | self.wheels

    def version_of(self, framework: str) -> Version | None:
        return next((build.version for build in self.builds if build.framework == framework), None)

    def distance(self, build: Build) -> int:
        """Return 0 for the locked build, 1 for another of its release, and 2 for any other.

        A build without CUDA gets more the further its release is from the locked one, and an older one is nearer.
        """
        same = [old for old in self.builds if (old.framework, old.version) == (build.framework, build.version)]
        if not (same or build.for_gpu) and (locked := self.version_of(build.framework)):
            steps = (build.version.major - locked.major) * 100 + build.version.minor - locked.minor
            return 2 + 2 * abs(steps) + (steps > 0)
        return 2 if not same else int((same[0].source, same[0].cuda) != (build.source, build.cuda))

    def source_version(self, name: str) -> str | None:
        return next((source.version for source in self.sources if source.name == name and source.version != "0"), None)


def builds_of(lock: Lock) -> tuple[Build, ...]:
    """Return the frameworks of a part, be it for GPUs or not."""

    def source(package: Package) -> str:
        if package.manager == "conda":
            return package.url.rsplit("/", 3)[-3]
        return TORCH_INDEX if Version(package.version).local else PYPI

    if lock.for_gpu:
        return lock.builds
    return tuple(
        Build.for_cpu(name, Version(Version(package.version).public), source(package), lock.platform)
        for name, package in lock.platforms[0].frameworks.items()
    )


def _with_what_moves_along(names: set[str], lock: Lock | None) -> frozenset[str]:
    """Return the names with all that must be upgraded along with them.

    A framework and its companions move together. So do conda's torch and the packages that conda builds for it.
    """
    freed = set(names)
    for package in lock.managed_by("conda") if lock else ():
        if pypi_name(package.name) in names and package.dependencies.get("pytorch", "*") != "*":
            freed.add("torch")
    freed |= {member for name in names for member in families().get(name, {}).values()}
    for framework in BY_NAME.values():
        together = {framework.name, *framework.companions}
        freed |= together if freed & together else set()
    return frozenset(freed)


def locked_names(lock: Lock) -> set[str]:
    """Return the PyPI names of all that a lock holds or asks for."""
    packages = {pypi_name(package.name) for package in lock.packages}
    packages |= {*lock.platforms[0].frameworks, *lock.platforms[0].left_out}
    return packages | {source.name for source in lock.source_builds} | set(lock.names())


def _repository(url: str) -> tuple[str, str, str]:
    """Return a git URL less its branch, tag or commit. A lock may pin the commit, but not change the repository."""
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.lower(), unquote(parts.path).partition("@")[0].rstrip("/").removesuffix(".git")
