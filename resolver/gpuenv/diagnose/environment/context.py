"""What all of doctor's checks know about the environment that is examined."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path

from gpuenv.diagnose.environment.checks.machine import Machine
from gpuenv.diagnose.environment.extensions import Extension, find_extensions
from gpuenv.diagnose.environment.fixes import Fixes
from gpuenv.diagnose.environment.found_lock import FoundLock, find_lock
from gpuenv.diagnose.environment.loader_variables import VariableEntry, entry_loading
from gpuenv.diagnose.environment.probes import Probes
from gpuenv.diagnose.environment.targets import Targets, choose_targets
from gpuenv.errors import InputError
from gpuenv.host.fleet import Fleet, select_fleet
from gpuenv.host.profile import Host
from gpuenv.install.installed.dependencies import Dependencies
from gpuenv.install.installed.frameworks import installed_frameworks
from gpuenv.install.installed.packages import InstalledPackage, Packages
from gpuenv.model.machine.target import Target
from gpuenv.model.names import pypi_name, spec_name
from gpuenv.model.release import Release
from gpuenv.model.request import Policy
from gpuenv.runtime.cuda_compat import FOLDER


class Context:
    """An environment's files are read at once. What has to wait for the driver is worked out when first asked for."""

    def __init__(
        self,
        given: Path,
        probes: Probes,
        host: Future[Host],
        named: Fleet,
        *,
        lock: Path | None,
        for_build: bool,
        root: Path,
    ) -> None:
        self.probes, self.named, self.for_build = probes, named, for_build
        self._host, self._root = host, root
        self.variables = probes.variables
        """The environment variables, as they are when the environment is active."""
        self.python: str = probes.survey["python"]
        self.prefix = Path(probes.survey["prefix"]).resolve()
        self.path = tuple(map(Path, dict.fromkeys(probes.survey["path"])))
        self.modules = {name: Path(file) for name, file in probes.survey["modules"].items()}
        """The file that Python would import for each name that doctor asks about."""
        self.packages = Packages(self.prefix, self.path)
        self.frameworks = installed_frameworks(self.modules, self.packages)
        self.dependencies = Dependencies(self.packages, Release.parse(self.python))
        self.lock_error: InputError | None = None
        """Why the lock could not be read. That is only worth a note, unless the user named the lock."""
        self.locked: FoundLock | None = None
        try:
            self.locked = find_lock(given, self.prefix, lock)
        except InputError as error:
            if lock:
                raise
            self.lock_error = error
        self.lock = self.locked.lock if self.locked else None
        self.policy = self.lock.request.policy if self.lock else Policy()

    @cached_property
    def extensions(self) -> list[Extension]:
        return find_extensions(self.packages, self.path, self.python, self.frameworks)

    @cached_property
    def owners(self) -> dict[str, list[InstalledPackage]]:
        """The packages that list each file, by its whole path. Those of pip come before those of conda."""
        found: dict[str, list[InstalledPackage]] = {}
        # Two folders of Python's path may be one, as lib and lib64 are in a venv.
        for package in {each.record.resolve(): each for each in (*self.packages.python, *self.packages.conda)}.values():
            for file in package.files:
                found.setdefault(file, []).append(package)
        return found

    def _conda_owners(self, package: InstalledPackage) -> list[InstalledPackage]:
        record = package.record.resolve()
        files = (str(path) for path in (record, record / "METADATA", record / "PKG-INFO"))
        return [owner for file in files for owner in self.owners.get(file, ()) if owner.is_conda]

    def came_with_conda(self, package: InstalledPackage) -> bool:
        """Return whether a Python package's metadata is part of a conda package, and pip has not written it anew."""
        if package.installer == "conda":
            return True
        record = package.record.resolve() / "RECORD"
        owners = self._conda_owners(package)
        sizes = [owner.files[str(record)].size for owner in owners if str(record) in owner.files]
        return sizes[0] in (None, record.stat().st_size) if sizes and record.exists() else bool(owners)

    @cached_property
    def _own_packages(self) -> set[str]:
        """The Python packages that were installed for this environment, and not for the system or another Python."""
        installed = self.dependencies.installed.values()
        if (self.prefix / "pyvenv.cfg").exists() or self.packages.conda:
            return {package.name for package in installed if self.contains(package.record)}
        return {package.name for package in installed if not package.record.is_relative_to("/usr/lib")}

    @cached_property
    def in_use(self) -> list[InstalledPackage]:
        """The environment's own Python packages, and those from outside that they need."""
        names = {name for own in self._own_packages for name in self.dependencies.below(own)}
        return [package for package in self.dependencies.installed.values() if package.name in names]

    @cached_property
    def asked_for(self) -> set[str]:
        """The Python packages that the user chose: the lock's request, or those that pip marks or nothing needs."""
        installed, lock = self.dependencies.installed, self.lock
        edges = [(package.name, spec_name(spec)) for package in self.packages.conda for spec in package.requires]
        below = {name for _, name in edges}
        # conda's cupy and matplotlib have their code in cupy-core and matplotlib-base.
        needed = {name for user, name in edges if user in below or not name.startswith(f"{user}-")}
        names = {
            name
            for name in self.dependencies.roots
            if not any(p.name in needed for p in self._conda_owners(installed[name]))
        }
        # uv and conda leave this mark on every package.
        marked = (
            each for each in installed.values() if each.installer == "pip" and (each.record / "REQUESTED").exists()
        )
        names |= {package.name for package in marked if not self.came_with_conda(package)}
        names &= self._own_packages
        if not lock:
            return names
        locked = {pypi_name(package.name) for package in lock.packages}
        added = (
            name for name in names - locked if not any(lock.find(p.name) for p in self._conda_owners(installed[name]))
        )
        return {*lock.request.names(), *added}

    @cached_property
    def machine(self) -> Machine:
        compat = self.lock.cuda_compat if self.lock else None
        return Machine(self._host.result(), self.probes.build_tools.result().facts, self._root, compat)

    @cached_property
    def _chosen(self) -> Targets:
        return choose_targets(self.named, self.machine, self.lock)

    @property
    def machine_flags(self) -> list[str] | None:
        """The flags that name the GPUs to `gpuenv solve`. None if no GPU is known."""
        targets, fleet = self._chosen
        if fleet:
            return fleet.args()
        return ["--gpu", "auto"] * bool(self.locked) if targets else None

    def fleet(self) -> Fleet:
        """Return the machines that those flags name."""
        return self._chosen.fleet or select_fleet()

    @cached_property
    def targets(self) -> Sequence[Target]:
        targets = self._chosen.gpus
        return self.lock.as_run(targets) if self.lock else targets

    @property
    def needs_no_gpu(self) -> bool:
        """Whether the environment is meant to do without a GPU: by `--gpu none`, or by its lock on such a machine."""
        if self.named.members or self.named.cpu_targets:
            return not self.named.members
        return bool(self.lock and not self.lock.for_gpu) and self.machine.host.lacks_gpu

    @cached_property
    def fixes(self) -> Fixes:
        extensions = {extension.package for extension in self.extensions}
        return Fixes(
            self.probes.environment, self.packages, self.frameworks, self.locked, self.machine_flags, extensions
        )

    def contains(self, path: Path | str) -> bool:
        return Path(path).resolve().is_relative_to(self.prefix)

    def users_entry(self, library: Path | str) -> VariableEntry | None:
        """Return the entry of a variable that makes the loader take a library, unless activation put it there."""
        folder = Path(library).parent
        is_own_compat = self.machine.wants_compat and folder.resolve() == self.prefix / FOLDER
        if is_own_compat or folder.is_relative_to(self.prefix / "share/gpuenv"):
            return None
        return entry_loading(Path(library), self.variables)
