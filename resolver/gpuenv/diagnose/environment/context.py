"""What all of doctor's checks know about the environment that is examined."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from gpuenv.diagnose.environment.checks.lock_drift import FoundLock, find_lock
from gpuenv.diagnose.environment.checks.machine import Machine
from gpuenv.diagnose.environment.fixes import Fixes
from gpuenv.diagnose.environment.probes import Probes
from gpuenv.errors import InputError
from gpuenv.host.fleet import DriverNames, Fleet, fleet_of, host_targets, is_auto, one_driver, select_fleet
from gpuenv.host.profile import Host, Status
from gpuenv.install.installed.frameworks import installed_frameworks
from gpuenv.install.installed.packages import Packages
from gpuenv.model.machine.target import PORTABLE_GLIBC, Target
from gpuenv.model.request import Policy
from gpuenv.runtime.cuda_compat import FOLDER


def named_machines(gpus: Sequence[str], driver: DriverNames, hosts: Sequence[Path], *, wsl: bool) -> Fleet:
    """Return what the flags say of the machines. It has no members if they name none other than this one."""
    if hosts or not all(map(is_auto, gpus)):
        return select_fleet(gpus, driver=driver, hosts=hosts, wsl=wsl)
    return Fleet((), one_driver(driver), wsl=wsl)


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
        self.notes: list[str] = []
        """What is worth knowing and is no fault. The checks add to it."""
        self.locked = self._find_lock(given, lock)
        self.lock = self.locked.lock if self.locked else None
        self.policy = self.lock.request.policy if self.lock else Policy()

    def _find_lock(self, given: Path, named: Path | None) -> FoundLock | None:
        """Find the environment's lock. A damaged one gets only a note, unless the user named it."""
        try:
            return find_lock(given, self.prefix, named)
        except InputError as error:
            if named:
                raise
            self.notes.append(f"The lock was left out. {error}")
            return None

    @cached_property
    def machine(self) -> Machine:
        compat = self.lock.cuda_compat if self.lock else None
        return Machine(self._host.result(), self.probes.build_tools.result().facts, self._root, compat)

    @cached_property
    def _targets_and_flags(self) -> tuple[Sequence[Target], list[str] | None]:
        """The GPUs to check the environment against, and the flags that name them to `gpuenv solve`."""
        named, machine, host = self.named, self.machine, self.machine.host
        if named.members:
            return named.actual_targets, named.args()
        if named.cpu_targets:
            return (), named.args()
        known = tuple(gpu for gpu in host.gpus if gpu.capability and str(gpu.capability) not in machine.display_cards)
        if known:
            local = host_targets(replace(host, status=Status.OK, gpus=known), None)
            # The lock's own cuda-compat is no other driver: it is given to the targets afterwards.
            driver = host.driver if self.lock and self.lock.cuda_compat else machine.driver
            targets = [named.with_driver(replace(target, driver=driver)) for target in local]
            # Without flags, `gpuenv solve` is for every card of this machine, or beside a lock for that lock's.
            if host.status == Status.OK and tuple(targets) == local and not machine.display_cards:
                return targets, ["--gpu", "auto"] if self.locked else []
            # As in any solve for this machine, a newer glibc than the portable one is not asked for.
            return targets, fleet_of([replace(t, glibc=min(t.glibc, PORTABLE_GLIBC)) for t in targets]).args()
        targets = list(map(named.with_driver, self.locked.lock.targets)) if self.locked else []
        return targets, fleet_of(targets).args() if targets else None

    @cached_property
    def targets(self) -> Sequence[Target]:
        targets = self._targets_and_flags[0]
        return self.lock.as_run(targets) if self.lock else targets

    @property
    def needs_no_gpu(self) -> bool:
        """Whether the environment is meant to do without a GPU: by `--gpu none`, or by its lock on such a machine."""
        if self.named.members or self.named.cpu_targets:
            return not self.named.members
        return bool(self.lock and not self.lock.for_gpu) and self.machine.host.lacks_gpu

    @cached_property
    def fixes(self) -> Fixes:
        return Fixes(self.probes.environment, self.packages, self.frameworks, self.locked, self._targets_and_flags[1])

    def contains(self, path: Path | str) -> bool:
        return Path(path).resolve().is_relative_to(self.prefix.resolve())

    def library_path(self) -> list[Path]:
        return [Path(folder) for folder in self.variables.get("LD_LIBRARY_PATH", "").split(":") if folder]

    def variable_loading(self, library: Path | str) -> str | None:
        """Return the name of the environment variable that makes the loader take a library, if one does."""
        library = Path(library)
        preloads = self.variables.get("LD_PRELOAD", "").replace(":", " ").split()
        if library.resolve() in (Path(path).resolve() for path in preloads):
            return "LD_PRELOAD"
        return "LD_LIBRARY_PATH" if library.parent.resolve() in map(Path.resolve, self.library_path()) else None

    def variable_fix(self, library: Path | str) -> str | None:
        """Return the fix for a library that one of the user's variables brings in, or None if none does."""
        variable, library = self.variable_loading(library), Path(library)
        is_own_compat = self.machine.wants_compat and library.parent.resolve() == self.prefix / FOLDER
        if not variable or library.parent.is_relative_to(self.prefix / "share/gpuenv") or is_own_compat:
            return None
        return f"Take {library if variable == 'LD_PRELOAD' else library.parent} out of {variable}."
