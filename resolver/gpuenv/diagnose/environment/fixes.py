"""The commands that repair an environment, or make a working one in its place."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from gpuenv.binaries.catalog import is_catalogued
from gpuenv.diagnose.environment.checks.lock_drift import FoundLock
from gpuenv.files import LOCK_NAME
from gpuenv.install.environment import DEFAULT_PREFIX, Environment
from gpuenv.install.installed.frameworks import InstalledFramework
from gpuenv.install.installed.packages import Packages
from gpuenv.model.names import conda_name
from gpuenv.model.request import Request
from gpuenv.tables import settings


def _command(*words: str | Path) -> str:
    return f"`{shlex.join(map(str, words))}`"


def _is_same_path(path: Path, relative: Path | str) -> bool:
    return os.path.abspath(path) == os.path.abspath(relative)


def _matched_to_torch() -> list[str]:
    """Return the packages that the solver matches to torch by itself."""
    return [*settings("torch")["compiled_dependents"], *settings("addons")]


@dataclass(frozen=True)
class Fixes:
    """Words the fixes for one environment. Each public method returns a sentence."""

    environment: Environment
    packages: Packages
    frameworks: Sequence[InstalledFramework]
    locked: FoundLock | None
    machine_flags: Sequence[str] | None
    """The flags that name the GPUs. Empty for this machine's own, and None if no GPU is known."""

    def _request(self, *names: str) -> Request:
        """Return the request that describes this environment, with the named extensions added."""
        specs = [
            f"{f.name}=={f.version.base_version}" if f.version and not f.version.is_prerelease else f.name
            for f in self.frameworks
        ]
        specs += filter(self.packages.get, _matched_to_torch())
        request = Request(requirements=tuple(map(Requirement, specs or ["torch"])))
        request = self.locked.lock.request if self.locked else request
        added = [name for name in names if name not in request.names()]
        unknown = {name: self.packages.get(name) for name in added if name not in _matched_to_torch()}
        folders = {name: package.project for name, package in unknown.items() if package and package.project}
        return replace(
            request,
            requirements=(*request.requirements, *(Requirement(name) for name in added if name not in unknown)),
            from_source=(*request.from_source, *(name for name in unknown if name not in folders)),
            folders=request.folders | folders,
        )

    def _solver_cannot_build(self, name: str) -> bool:
        """Return whether the solver cannot compile a package. It needs torch, and a name that it can ask for."""
        return name not in _matched_to_torch() and not (self.packages.get(name) and self.packages.get("torch"))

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

    def recreate(self, purpose: str, *names: str) -> str:
        """Say how to make the environment anew with the same frameworks, and with the packages in `names`."""
        lock = self.locked and self.locked.lock
        if lock and all(name in lock.names() or lock.find(name, conda_name(name)) for name in names):
            return f"{self._install('--force')} makes the environment anew from its lock."
        if unbuildable := next(filter(self._solver_cannot_build, names), None):
            return f"Compile {unbuildable} again in this environment, or install a release that was built for it."
        return self._solve(self._request(*names), purpose)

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

    def change_version(self, name: str, versions: str) -> str:
        """Say how to install another version of one package, with the tool that installed it."""
        if self.locked and self.locked.lock.find(name, conda_name(name)):
            return self.reinstall_lock()
        package, python = self.packages.get(name), self.environment.python
        if package and package.is_conda:
            command = _command("conda", "install", "-p", self.environment.prefix, f"{package.name}{versions}")
        elif package and package.installer == "uv":
            command = _command("uv", "pip", "install", "--python", python, f"{name}{versions}")
        else:
            command = _command(python, "-m", "pip", "install", f"{name}{versions}")
        return f"Run {command}. Or {self.recreate('that keeps to this bound')}"
