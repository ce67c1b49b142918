"""The GPU packages of an environment, with the facts that their files give. install, verify and doctor read here."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuenv.binaries.facts import facts_of
from gpuenv.binaries.library import Library, is_elf, may_use_cuda, read_library
from gpuenv.binaries.signs import is_skipped
from gpuenv.errors import InputError
from gpuenv.install.installed.packages import InstalledPackage, Packages
from gpuenv.lock.lock import Lock
from gpuenv.model.build import FRAMEWORKS, PYPI
from gpuenv.model.gpu_facts import GpuFacts
from gpuenv.model.machine.target import Target
from gpuenv.model.names import pypi_name, spec_name
from gpuenv.model.request import Policy
from gpuenv.rules.eligibility import Cause, Obstacle
from gpuenv.rules.libraries import traits_of
from gpuenv.rules.nvidia import nvidia_libraries
from gpuenv.rules.verdict import GpuPackage, Stack
from gpuenv.runtime.layout import KERNEL_LIBRARY


def _read(files: Mapping[str, Path]) -> Iterator[Library]:
    """Yield the libraries that are whole. Loading reports the others."""
    for name, path in files.items():
        with suppress(OSError, InputError):
            if is_elf(path):
                yield read_library(path, name)


def _parts_of_stack(packages: Packages) -> set[str]:
    """Return the names of the conda packages that are Python, the C++ compiler or a framework, or that those need."""
    conda = {package.name: package for package in packages.conda}
    roots = (*FRAMEWORKS, "jaxlib", "python")
    waiting, reached = [name for name in conda if pypi_name(name) in roots or name.startswith("gxx_")], set[str]()
    while waiting:
        if (name := waiting.pop()) in conda and name not in reached:
            reached.add(name)
            waiting += map(spec_name, conda[name].requires)
    return reached


def _candidates(packages: Packages) -> Iterator[InstalledPackage]:
    """Yield the packages that are neither a framework nor among the libraries and tools that go with one."""
    passed_over = _parts_of_stack(packages) | {name for each in nvidia_libraries().values() for name in each.conda}
    for package in packages.conda:
        is_overwritten = packages.get(pypi_name(package.name)) != package
        if not (package.name in passed_over or is_skipped("conda", package.name) or is_overwritten):
            yield package
    for package in packages.python:
        is_left_out = package.name in FRAMEWORKS or is_skipped("wheels", package.name) or package.installer == "conda"
        if not is_left_out and packages.get(package.name) == package:
            yield package


class GpuSurvey:
    """Examines packages for some targets. `stack` is what the environment's frameworks bring."""

    def __init__(self, lock: Lock | None, stack: Stack | None, targets: Sequence[Target]) -> None:
        self._lock, self._stack, self._targets = lock, stack, targets
        self._locked = {package.name: package for package in lock.gpu_packages} if lock else {}
        self.policy = lock.request.policy if lock else Policy()

    def gpu_packages(self, packages: Packages) -> dict[InstalledPackage, GpuPackage]:
        """Return the installed packages that hold GPU code, use NVIDIA's libraries or link torch."""
        found = {}
        for package in _candidates(packages):
            name, files = pypi_name(package.name), package.libraries
            source = package.channel if package.is_conda else PYPI
            is_framework = any(map(KERNEL_LIBRARY.search, files))
            examined = None if is_framework else self.examine(name, package.version, files, source)
            # Many of conda's libraries, such as hwloc and UCX, have a plug-in for CUDA that they work without.
            if examined and (examined.facts.has_code or name in self._locked or not package.is_conda):
                found[package] = examined
        return found

    def examine(self, name: str, version: str, files: Mapping[str, Path], source: str = PYPI) -> GpuPackage | None:
        """Return the package that these libraries make, or None if it has no part in the GPU and is not expected to."""
        locked = self._locked[name].facts if name in self._locked and self._locked[name].version == version else None
        is_expected = locked or (traits_of(name).kernels and source == PYPI and files)
        if not (is_expected or any(map(may_use_cuda, files.values()))):
            return None
        facts = self._completed(facts_of(_read(files), source), locked)
        package = GpuPackage(name, version, facts, self._stack)
        return replace(package, on_gpu=self._needs_gpu(package)) if facts.libraries or is_expected else None

    def _completed(self, facts: GpuFacts, locked: GpuFacts | None) -> GpuFacts:
        """Add what the files do not tell: the libraries that are lost, and the CUDA of those built against torch."""
        torch = self._stack and self._stack.torch
        libraries = {library.path: library for each in (locked, facts) if each for library in each.libraries}
        for path, library in libraries.items():
            if torch and library.code and library.links_torch and not library.cuda:
                libraries[path] = replace(library, cuda=torch.cuda)
        return replace(locked or facts, libraries=tuple(libraries.values()))

    def _needs_gpu(self, package: GpuPackage) -> bool:
        lock, name = self._lock, package.name
        if lock and name in lock.request.no_gpu_check:
            return False
        if name in self._locked:
            return self._locked[name].on_gpu
        may_use_cpu = traits_of(name).mostly_cpu and not (lock and name in lock.request.names())
        return not (may_use_cpu and package.first_obstacle(self._targets, self.policy))


def cuda_clash(package: GpuPackage) -> Obstacle | None:
    """Return why an installed package does not go with its framework's CUDA, if it has to share that.

    Any other package may have the libraries of its own CUDA beside the framework's, which looking for them shows.
    """
    clash = replace(package, facts=replace(package.facts, torch="")).clash()
    shares_cuda = package.links_torch or package.has_library_for_each_cuda
    return clash if clash and clash.cause == Cause.OTHER_CUDA and shares_cuda else None
