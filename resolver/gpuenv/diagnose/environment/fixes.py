"""The commands that repair an environment, or make a working one in its place."""

from __future__ import annotations

import os
import shlex
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpuenv.binaries.catalog import is_catalogued
from gpuenv.diagnose.environment.found_lock import FoundLock
from gpuenv.files import LOCK_NAME
from gpuenv.install.environment import DEFAULT_PREFIX, Environment
from gpuenv.install.installed.frameworks import InstalledFramework
from gpuenv.install.installed.packages import InstalledPackage, Packages
from gpuenv.model.names import conda_name, pypi_name
from gpuenv.model.request import CONDA_PREFIX, Request
from gpuenv.tables import settings


def _command(*words: str | Path) -> str:
    return f"`{shlex.join(map(str, words))}`"


def _is_same_path(path: Path, relative: Path | str) -> bool:
    return os.path.abspath(path) == os.path.abspath(relative)


def _matched_to_torch() -> list[str]:
    """Return the packages that the solver matches to torch by itself."""
    return [*settings("torch")["compiled_dependents"], *settings("addons")]


def with_specs(request: Request, specs: Sequence[str]) -> Request:
    """Return the request with these specs in place of what it asks of their packages."""
    for spec in specs:
        if spec.startswith(CONDA_PREFIX):
            request = replace(request, conda=(*request.conda, spec.removeprefix(CONDA_PREFIX)))
        elif (wanted := Requirement(spec)).name in request.names():
            request = request.with_specifier(wanted.name, str(wanted.specifier))
        else:
            request = replace(request, requirements=(*request.requirements, wanted))
    return request


@dataclass(frozen=True)
class Fixes:
    """Words the fixes for one environment. Each public method returns a sentence."""

    environment: Environment
    packages: Packages
    frameworks: Sequence[InstalledFramework]
    locked: FoundLock | None
    machine_flags: Sequence[str] | None
    """The flags that name the GPUs. Empty for this machine's own, and None if no GPU is known."""
    extensions: Container[str]
    """The packages that are compiled against a framework."""

    def _request(self, *names: str) -> Request:
        """Return the request that describes this environment, with the named extensions added."""
        specs = [
            f"{f.name}=={f.version.base_version}" if f.version and not f.version.is_prerelease else f.name
            for f in self.frameworks
        ]
        specs += filter(self.packages.get, _matched_to_torch())
        if self.locked:
            request = self.locked.lock.request
        elif specs or not names:
            request = Request(requirements=tuple(map(Requirement, specs or ["torch"])))
        else:
            request = Request(no_torch=True)
        added = [name for name in names if name not in request.names()]
        unknown = {name: self.packages.get(name) for name in added if self._must_be_compiled(name)}
        folders = {name: package.project for name, package in unknown.items() if package and package.project}
        return replace(
            request,
            requirements=(*request.requirements, *(Requirement(name) for name in added if name not in unknown)),
            from_source=(*request.from_source, *(name for name in unknown if name not in folders)),
            folders=request.folders | folders,
        )

    def _must_be_compiled(self, name: str) -> bool:
        """Return whether a package is an extension of which the solver knows no build for each framework."""
        return name in self.extensions and name not in _matched_to_torch() and not is_catalogued(name)

    def _solver_cannot_build(self, name: str) -> bool:
        """Return whether the solver cannot compile a package. It needs torch, and a name that it can ask for."""
        return self._must_be_compiled(name) and not (self.packages.get(name) and self.packages.get("torch"))

    def _solve(self, request: Request, purpose: str) -> str:
        folder = self.locked and self.locked.project
        output = ["-o", str(folder)] if folder and not _is_same_path(folder, ".") else []
        command = _command("gpuenv", "solve", *request.args(), *(self.machine_flags or ()), *output, "--install")
        return (
            f"{command}{' (on the GPU machine)' if self.machine_flags is None else ''} makes an environment {purpose}."
        )

    def newest_build(self) -> str:
        request = replace(self._request(), cuda=None, python=None)
        for name in (*request.frameworks(), "jaxlib", *_matched_to_torch()):
            request = request.with_specifier(name, "")
        return self._solve(request, "with the newest build that runs there")

    def recreate(self, purpose: str, name: str | None = None) -> str:
        """Say how to make the environment anew with the same frameworks, and with one more package if it is named."""
        lock = self.locked and self.locked.lock
        if lock and (not name or name in lock.names() or lock.find(name, conda_name(name))):
            return f"{self._install('--force')} makes the environment anew from its lock."
        if name and self._solver_cannot_build(name):
            return f"Compile {name} again in this environment, or install a release that was built for it."
        return self._solve(self._request(name) if name else self._request(), purpose)

    def with_cuda(self) -> str:
        if not self.locked or self.locked.lock.for_gpu:
            return self.recreate("with a CUDA build")
        return f"It is the lock's part for machines without a GPU. With one, {self._install()} takes the part for GPUs."

    def for_gpu(self, name: str) -> str:
        if is_catalogued(name) and name not in _matched_to_torch():
            return self.other_release(name)
        if self._solver_cannot_build(name):
            return f"Compile {name} again, for this GPU."
        return self._solve(self._request(name), f"with {name} built for this GPU")

    def other_release(self, name: str, purpose: str = "") -> str:
        """Say how to get a release of a published package that runs, which the solver finds by itself."""
        request = self._request() if self.locked or self.frameworks else Request(no_torch=True)
        if name in request.names():
            request = request.with_specifier(name, "")
        elif not (self.locked and self.locked.lock.find(name, conda_name(name))):
            request = replace(request, requirements=(*request.requirements, Requirement(name)))
        return self._solve(request, purpose or f"with a release of {name} that runs there")

    def for_glibc(self, glibc: object) -> str:
        flags = [*(self.machine_flags or ()), "--glibc", str(glibc)]
        return replace(self, machine_flags=flags)._solve(self._request(), "for this glibc")

    def reinstall_lock(self) -> str:
        return f"{self._install()} installs the lock again."

    def _install(self, *options: str) -> str:
        assert self.locked
        path, link = self.locked.path, self.locked.link
        words: list[str | Path] = [] if _is_same_path(path, LOCK_NAME) else [path]
        if link and not _is_same_path(link, path.parent / DEFAULT_PREFIX):
            words += ["-p", link]
        return _command("gpuenv", "install", *words, *options)

    def with_specs(self, purpose: str, *specs: str) -> str:
        """Say how to make an environment with the same frameworks and these packages."""
        return self._solve(with_specs(self._request(*filter(self.packages.get, specs)), specs), purpose)

    def _installer(self, package: InstalledPackage | None, verb: str, *words: str) -> str:
        """Return a command of the tool that installed a package. For one that is not there, it is that of the rest."""
        package = package or next((each for each in self.packages.python if each.installer == "uv"), None)
        if package and package.is_conda:
            return _command("conda", verb, "-p", self.environment.prefix, *words)
        if package and package.installer == "uv":
            return _command("uv", "pip", verb, "--python", self.environment.python, *words)
        return _command(self.environment.python, "-m", "pip", verb, *words)

    def _reinstalling(self, package: InstalledPackage) -> str:
        spec = f"{package.name}=={package.version}"
        return self._installer(package, "install", "--force-reinstall", "--no-deps", spec)

    def reinstall(self, package: InstalledPackage) -> str:
        if self.locked and self.locked.lock.find(package.name, conda_name(package.name)):
            return f"{self._install('--force')} makes the environment anew from its lock, with a whole {package.name}."
        if not package.is_from_index:
            return f"Install {package.name} again, from where you had it."
        return f"Run {self._reinstalling(self.packages.get(package.name) or package)}."

    def keep_one(self, kept: InstalledPackage, other: InstalledPackage) -> str:
        """Say how to part two packages that own the same files. Removing one takes the files of both."""
        if pypi_name(kept.name) == pypi_name(other.name) and kept.is_conda == other.is_conda:
            return f"Uninstall {kept.name} until no record of it is left, and then install it once."
        removal, again = self._installer(other, "uninstall", other.name), self._reinstalling(kept)
        return f"Keep only {kept}: run {removal}, which takes the files of both, and then {again}."

    def change_version(self, name: str, versions: str, *users: str) -> str:
        """Say how to install another version of one package, with the tool that installed it, for these others."""
        locked = self.locked and self.locked.lock.find(name, conda_name(name))
        if locked and (not users or SpecifierSet(versions).contains(locked.version, prereleases=True)):
            return f"{self._install()} installs the lock again, with its {name} {locked.version}."
        package = self.packages.get(name)
        command = self._installer(package, "install", f"{package.name if package else name}{versions}")
        anew = (
            self.with_specs("that keeps to this", *users, name + versions)
            if users
            else self.recreate("that keeps to this bound")
        )
        return f"Run {command}. Or {anew}"
