"""What is done to a prefix, in order."""

from __future__ import annotations

import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuenv.backends.index.http import Http
from gpuenv.binaries.library import read_library
from gpuenv.errors import ExternalError, IncompatibleError, InputError
from gpuenv.files import write_atomically
from gpuenv.install.addons import Job, addons_load, build_addons
from gpuenv.install.environment import Environment
from gpuenv.install.integrity import has_framework, has_locked_packages, site_packages
from gpuenv.install.packages import install_conda, install_wheels
from gpuenv.lock.file import render_lock
from gpuenv.lock.lock import Lock
from gpuenv.lock.platform import with_facts_of
from gpuenv.model.build import Build
from gpuenv.model.machine.target import Target
from gpuenv.packages.torch.architectures import arch_list_for
from gpuenv.progress import Progress
from gpuenv.runtime.layout import kernel_libraries
from gpuenv.runtime.location import INSTALLED_LOCK
from gpuenv.runtime.setup.stack_flag import clear_executable_stacks


@dataclass(frozen=True)
class Steps:
    lock: Lock
    targets: Sequence[Target]
    http: Http
    progress: Progress

    @property
    def archs(self) -> str:
        return arch_list_for(self.lock, self.targets)

    def fill(self, prefix: Path) -> None:
        install_conda(self.lock, prefix, self.progress, offline=self.http.offline)
        install_wheels(self.lock, Environment.at(prefix), self.http, self.progress)
        self.progress.step("Checking the installed libraries")
        for path in clear_executable_stacks(prefix):
            self.progress.detail(f"Cleared the executable-stack flag of {path.relative_to(prefix)}")

    def add_builds(self, environment: Environment, jobs: Sequence[Job]) -> None:
        if not has_framework(environment.prefix, self.lock):
            raise InputError(
                f"{environment.prefix} does not hold the lock's Python, framework and nvcc. "
                "--builds-only is for an environment made from this lock or its environment.yml."
            )
        self.finish(environment.prefix, jobs)

    def is_intact(self, prefix: Path) -> bool:
        environment = Environment(prefix, prefix / "bin" / "python")
        return has_locked_packages(prefix, self.lock) and addons_load(
            environment, self.lock, self.targets, self.progress
        )

    def finish(self, prefix: Path, jobs: Sequence[Job] = ()) -> None:
        """The steps that depend on the targets, and so are repeated for an environment that is reused."""
        for build in self.lock.builds:
            self._check_binary(prefix, build)
        environment = Environment.at(prefix)
        with environment.script("setup.activation") as (command, folder):
            arguments = [str(self.lock.toolkit_release), self.archs, *(build.framework for build in self.lock.builds)]
            result = subprocess.run([*command, *arguments], cwd=folder, capture_output=True, errors="replace")
        if result.returncode:
            raise ExternalError(f"The environment's Python could not write its activation:\n{result.stderr.strip()}")
        if jobs:
            build_addons(jobs, self.lock, self.targets, environment, self.progress)
        copy = prefix / INSTALLED_LOCK
        write_atomically(copy, render_lock(self.lock, copy.parent))

    def _check_binary(self, prefix: Path, build: Build) -> None:
        """Hold the targets against what the installed framework really contains, whatever the catalog said."""
        libraries = kernel_libraries(build.framework, str(site_packages(prefix, self.lock)))
        code = next(filter(None, (read_library(Path(path), path).own_code for path in libraries)), None)
        if code is None:
            raise IncompatibleError(f"{build} holds no GPU code, so it was not installed.")
        real = self.lock.with_changes(packages=with_facts_of([replace(build, code=code)], self.lock.packages))
        for target in self.targets:
            if problems := real.problems(target):
                raise IncompatibleError(
                    f"The real binary differs from the {build.evidence.value} facts in the lock, so it was not "
                    f"installed.\n{problems[0]}\nSolve again with '{build.framework}!={build.version}' added to the "
                    f"lock's request: {shlex.join(self.lock.request.args())}"
                )
