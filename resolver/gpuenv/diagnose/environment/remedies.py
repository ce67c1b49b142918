"""The commands that mend an environment, or make a sound one in its stead."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from gpuenv.diagnose.environment.builds import InstalledFramework
from gpuenv.diagnose.environment.checks.drift import Locked
from gpuenv.diagnose.environment.packages import Packages
from gpuenv.install.environment import DEFAULT_PREFIX, Environment
from gpuenv.lock.file import LOCK_NAME
from gpuenv.model.names import conda_name
from gpuenv.model.request import Request
from gpuenv.tables import settings


def _command(*words: str | Path) -> str:
    return f"`{shlex.join(map(str, words))}`"


def _is(path: Path, relative: Path | str) -> bool:
    return os.path.abspath(path) == os.path.abspath(relative)


def _solvable() -> list[str]:
    """The packages that the solver matches to torch by itself."""
    return [*settings("torch")["compiled_dependents"], *settings("addons")]


@dataclass(frozen=True)
class Remedies:
    """Each method returns a sentence."""

    environment: Environment
    packages: Packages
    frameworks: Sequence[InstalledFramework]
    locked: Locked | None
    machine: Sequence[str] | None
    """The flags that name the GPUs: none for this machine's, and None if no GPU is known."""

    def _request(self, *names: str) -> Request:
        """What the environment is for, and the named extensions too."""
        specs = [
            f"{f.name}=={f.version.base_version}" if f.version and not f.version.is_prerelease else f.name
            for f in self.frameworks
        ]
        specs += filter(self.packages.get, _solvable())
        request = Request(requirements=tuple(map(Requirement, specs or ["torch"])))
        request = self.locked.lock.request if self.locked else request
        added = [name for name in names if name not in request.names()]
        unknown = {name: self.packages.get(name) for name in added if name not in _solvable()}
        folders = {name: package.project for name, package in unknown.items() if package and package.project}
        return replace(
            request,
            requirements=(*request.requirements, *(Requirement(name) for name in added if name not in unknown)),
            from_source=(*request.from_source, *(name for name in unknown if name not in folders)),
            folders=request.folders | folders,
        )

    def _is_beyond(self, name: str) -> bool:
        """The solver compiles only against torch, and only what has a name to ask for."""
        return name not in _solvable() and not (self.packages.get(name) and self.packages.get("torch"))

    def _solve(self, request: Request, purpose: str) -> str:
        folder = self.locked and self.locked.project
        output = ["-o", str(folder)] if folder and not _is(folder, ".") else []
        command = _command("gpuenv", "solve", *request.args(), *(self.machine or ()), *output, "--install")
        return f"{command}{' (on the GPU machine)' if self.machine is None else ''} makes an environment {purpose}."

    def other_build(self) -> str:
        request = replace(self._request(), cuda=None, python=None)
        for name in (*request.frameworks(), "jaxlib", *_solvable()):
            request = request.with_specifier(name, "")
        return self._solve(request, "with the newest build that runs there")

    def fresh(self, purpose: str, *names: str) -> str:
        """The same frameworks again, by the solver's rules. `names` are packages that must come along."""
        lock = self.locked and self.locked.lock
        if lock and all(name in lock.names() or lock.find(name, conda_name(name)) for name in names):
            return f"{self._install('--force')} makes the environment anew from its lock."
        if beyond := next(filter(self._is_beyond, names), None):
            return f"Compile {beyond} again in this environment, or install a release that was built for it."
        return self._solve(self._request(*names), purpose)

    def for_gpu(self, name: str) -> str:
        if self._is_beyond(name):
            return f"Compile {name} again, for this GPU."
        return self._solve(self._request(name), f"with {name} built for this GPU")

    def for_glibc(self, glibc: object) -> str:
        return replace(self, machine=[*(self.machine or ()), "--glibc", str(glibc)])._solve(
            self._request(), "for this glibc"
        )

    def restore(self) -> str:
        return f"{self._install()} installs the lock again."

    def _install(self, *options: str) -> str:
        assert self.locked
        path, link = self.locked.path, self.locked.link
        words: list[str | Path] = [] if _is(path, LOCK_NAME) else [path]
        if link and not _is(link, path.parent / DEFAULT_PREFIX):
            words += ["-p", link]
        return _command("gpuenv", "install", *words, *options)

    def put(self, name: str, versions: str) -> str:
        """Another version of one package, by the tool that installed it."""
        if self.locked and self.locked.lock.find(name, conda_name(name)):
            return self.restore()
        package, python = self.packages.get(name), self.environment.python
        if package and package.is_conda:
            command = _command("conda", "install", "-p", self.environment.prefix, f"{package.name}{versions}")
        elif package and package.installer == "uv":
            command = _command("uv", "pip", "install", "--python", python, f"{name}{versions}")
        else:
            command = _command(python, "-m", "pip", "install", f"{name}{versions}")
        return f"Run {command}. Or {self.fresh('that keeps to this bound')}"
