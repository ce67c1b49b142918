"""Deciding from the files of an environment whether it can run on a machine."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Literal

from packaging.version import Version

from .archives import Archive, contents_of, library_paths
from .cases import notes_on
from .libraries import CUDART_SYMBOL, Library
from .machines import Machine
from .releases import releases_of

MATH = "cublas|cublasLt|cudnn|cudnn_\\w+|cufft|curand|cusolver|cusparse|nvrtc"
# The driver's own libraries, such as libcuda and libnvcuvid, are not among these.
LINKED = re.compile(
    rf"lib({MATH}|cudart|cufile|cupti|cusparseLt|custatevec|cutensor\w*|cutensornet|nccl|npp\w+|nvJitLink|nvjpeg"
    r"|nvToolsExt|nvshmem_host|nvinfer\w*)\.so[.\d]*"
)
OPENED = re.compile(rf"lib({MATH})\.so\.[.\d]+")
NAMED_AFTER_CUDA = re.compile(r"lib(?:cudart|cublas|nvrtc)\b.*\.so\.(\d+)")
NVIDIA_PACKAGE = re.compile(
    r"(nvidia-|lib)(cublas|cudnn|cufft|cufile|curand|cusolver|cusparse|cusparselt|nccl|npp|nvjitlink|nvjpeg|nvshmem"
    r"|nvtx|nvvm|nvfatbin|cudss|magma)(-cu\d+)?|nvidia-cuda-.*"
)
CONDA_TOOLKIT = re.compile(r"cuda-.*|cudatoolkit.*|cudnn|nccl|.*-(dev|static)")


@dataclass(frozen=True)
class Finding:
    text: str
    certain: bool = True
    """False where the files do not settle whether this stops the package."""
    remedy: Literal["library", "torch"] | None = None
    """What could mend it without another release of the package: one of NVIDIA's libraries, or another torch."""


def is_nvidia_without_family(archive: Archive) -> bool:
    return bool(NVIDIA_PACKAGE.fullmatch(archive.name) or (archive.is_conda and CONDA_TOOLKIT.fullmatch(archive.name)))


def cuda_of(library: Library) -> int | None:
    linked = [int(found[1]) for soname in library.links if (found := NAMED_AFTER_CUDA.match(soname))]
    return max(linked, default=library.built_with)


def uses_gpu(library: Library) -> bool:
    return bool(library.fatbins or cuda_of(library) or any(map(OPENED.fullmatch, library.mentions)))


def links_torch(library: Library) -> bool:
    return any(re.match(r"libtorch(_cpu|_cuda|_python)?\.so|libc10", soname) for soname in library.links)


def share_that_runs(library: Library, machine: Machine) -> float:
    """Return the share of the library's fat binaries that run on the machine.

    Those for one card or family alone are left out where there are others: they are fast paths beside general code.
    """
    general = {names: count for names, count in library.fatbins.items() if re.search(r"_\d+\b", names)}
    counted = general or library.fatbins
    running = sum(count for names, count in counted.items() if any(map(machine.runs_code, names.split())))
    return running / sum(counted.values())


def stops_short(names: str, machine: Machine) -> bool:
    """Say whether a fat binary was built for every card of its day, and all of those are older than this one."""
    generations = {int(number) // 10 for number in re.findall(r"_(\d+)", names)}
    is_older = len(generations) > 2 and max(generations) < machine.architecture // 10
    return is_older and not any(map(machine.runs_code, names.split()))


def code_findings(archive: Archive, library: Library, machine: Machine) -> Iterator[Finding]:
    where = f"{archive}: {library.path}"
    if (cuda := cuda_of(library)) and not machine.runs_cuda(cuda):
        yield Finding(f"{where} is for CUDA {cuda}")
    elif library.fatbins and notes_on(archive.name).kernels_by_card and share_that_runs(library, machine):
        return
    elif library.fatbins and (share := share_that_runs(library, machine)) < 0.5:
        commonest = max(library.fatbins, key=library.fatbins.__getitem__)
        text = f"{where} has code for the card in {share:.0%} of its fat binaries (most have {commonest})"
        # A stray file with nvcc's default target, or a static library of NVIDIA's, does not make the rest run.
        yield Finding(text, certain=share < 1 / 3)
    elif older := next((names for names in library.fatbins if stops_short(names, machine)), None):
        # This may be the package's own code, and the rest a static library of NVIDIA's.
        yield Finding(f"{where} has a fat binary with only {older}", certain=False)


@dataclass(frozen=True)
class Environment:
    archives: Sequence[Archive]
    """The wheels and conda packages that may hold libraries."""
    machine: Machine

    def named(self, *names: str) -> Archive | None:
        return next((archive for archive in self.archives if archive.name in names), None)

    @cached_property
    def torch(self) -> Archive | None:
        return self.named("torch", "pytorch")

    @cached_property
    def has_cudnn_wheel(self) -> bool:
        return any(archive.name.startswith("nvidia-cudnn") for archive in self.archives)

    @cached_property
    def torch_symbols(self) -> set[str]:
        parts = [archive for archive in self.archives if archive.name in ("torch", "pytorch", "libtorch")]
        return {name for part in parts for library in contents_of(part).libraries for name in library.exports}

    @cached_property
    def suppliers(self) -> dict[str, list[Archive]]:
        found = defaultdict(list)
        for archive in self.archives:
            for path in library_paths(archive):
                if "/stubs/" not in path:
                    found[PurePosixPath(path).name].append(archive)
        return found

    def loaded(self, archive: Archive) -> list[Library] | None:
        """Return the libraries that the package cannot work without, or None if it has none for this torch."""
        notes = notes_on(archive.name)
        libraries = [
            library
            for library in contents_of(archive).libraries
            if not (notes.optional and re.search(notes.optional, library.path))
        ]
        variants = {library.path: re.search(notes.one_of or "$^", library.path) for library in libraries}
        offered = {found[1] for found in variants.values() if found}
        if not offered:
            return libraries
        if not self.torch:
            return None
        if "<cuda>" in str(notes.one_of):
            cuda = (contents_of(self.torch).torch_cuda or "0").replace(".", "")
            fitting = [name for name in offered if name[:-1] == cuda[:-1] and name <= cuda]
        else:
            fitting = [name for name in offered if f"{self.torch.version}.".startswith(f"{name}.")]
        if not fitting:
            return None
        return [library for library in libraries if not (found := variants[library.path]) or found[1] == max(fitting)]

    def fault_of_supplier(self, soname: str, supplier: Archive) -> str | None:
        """Say why this copy of one of NVIDIA's libraries is of no use on the machine, if it is not."""
        if not is_nvidia_without_family(supplier):
            return None
        version = Version(supplier.version)
        if supplier.is_conda:
            toolkit = self.named("cuda-version", "cudatoolkit")
            cuda = Version(toolkit.version).major if toolkit else 0
        else:
            # NVIDIA's wheels lost the suffix with CUDA 13.
            cuda = int(supplier.name.partition("-cu1")[2] or 3) + 10
        if not self.machine.runs_cuda(cuda):
            return f"{supplier} is for CUDA {cuda}"
        too_old = re.match(r"libcublas|libnvrtc", soname) and version < self.machine.oldest_toolkit
        if too_old or (soname.startswith("libcudnn") and not self.machine.runs_cudnn(version)):
            return f"{supplier} does not support the card"
        return None

    def soname_findings(self, where: str, choices: Sequence[str]) -> Iterator[Finding]:
        """Yield a finding unless a file of the environment supplies one of these sonames, in a usable build."""
        faults = [self.fault_of_supplier(name, one) for name in choices for one in self.suppliers.get(name, [])]
        if all(faults):
            cause = faults[0] if faults else "no file supplies it"
            # The major releases of cuDNN are one wheel, so another cannot be added to the one that torch pins.
            is_taken = choices[0].startswith("libcudnn") and self.torch and self.has_cudnn_wheel
            text = f"{where} needs {' or '.join(choices)}, but {cause}"
            yield Finding(text, remedy="torch" if is_taken else "library" if self.can_add(choices[0]) else None)

    def can_add(self, soname: str) -> bool:
        """Say whether the card can have a library. cuStateVec, unlike the toolkit's, has never supported older ones."""
        if not soname.startswith("libcustatevec"):
            return True
        releases = [releases_of(f"custatevec-cu{cuda}")[end] for cuda in (11, 12) for end in (0, -1)]
        return any(all(one.remedy for one in Environment([each.wheel], self.machine).findings()) for each in releases)

    def link_findings(self, archive: Archive, library: Library) -> Iterator[Finding]:
        where = f"{archive}: {library.path}"
        needed = {soname.partition(".so")[0]: [soname] for soname in filter(LINKED.fullmatch, library.links)}
        opened = defaultdict(list)
        for soname in filter(OPENED.fullmatch, library.mentions):
            opened[soname.partition(".so")[0]].append(soname)
        for choices in (opened | needed).values():
            yield from self.soname_findings(where, choices)
        for soname in library.links:
            if soname.startswith("libcudart.so") and (runtimes := self.suppliers.get(soname)):
                known = {name for one in runtimes for part in contents_of(one).libraries for name in part.exports}
                if missing := sorted(set(filter(CUDART_SYMBOL.match, library.imports)) - known):
                    yield Finding(f"{where} calls {missing[0]}, which {runtimes[0]} lacks", remedy="library")

    def torch_findings(self, archive: Archive, library: Library) -> Iterator[Finding]:
        where = f"{archive}: {library.path}"
        if not self.torch:
            yield Finding(f"{where} links torch, and there is none", remedy="torch")
            return
        own = {name for sibling in contents_of(archive).libraries for name in sibling.exports}
        imported = {name for name in library.imports if not CUDART_SYMBOL.match(name)}
        if missing := sorted(imported - own - self.torch_symbols):
            yield Finding(
                f"{where} needs {len(missing)} symbols that {self.torch} lacks, such as {missing[0]}", remedy="torch"
            )

    def package_findings(self, archive: Archive) -> Iterator[Finding]:
        libraries = self.loaded(archive)
        if libraries is None:
            yield Finding(
                f"{archive} has no library for {self.torch or 'an environment without torch'}", remedy="torch"
            )
            return
        for library in libraries:
            yield from code_findings(archive, library, self.machine)
            yield from self.link_findings(archive, library)
            if links_torch(library) and archive.name not in ("torch", "pytorch", "libtorch"):
                yield from self.torch_findings(archive, library)
        if cuda := max(filter(None, map(cuda_of, libraries)), default=None):
            for soname in notes_on(archive.name).opens:
                yield from self.soname_findings(str(archive), soname.format(cuda=cuda).split(" or "))

    def shared_files(self) -> Iterator[Finding]:
        owners: dict[str, Archive] = {}
        for wheel in (archive for archive in self.archives if archive.is_wheel):
            for path in library_paths(wheel):
                if (first := owners.setdefault(path, wheel)) != wheel:
                    text = f"{first} and {wheel} both own {path}"
                    yield Finding(text, remedy="library") if is_nvidia_without_family(wheel) else Finding(text)
                    break

    def findings(self) -> list[Finding]:
        """Return everything that stops a package of this environment on the machine, or may do so."""
        examined = [one for one in self.archives if not is_nvidia_without_family(one) and library_paths(one)]
        return [*(finding for one in examined for finding in self.package_findings(one)), *self.shared_files()]


def lacks_gpu_code(archive: Archive) -> bool:
    """Say whether this is a CPU build or a placeholder of a package that is wanted for the GPU."""
    return not notes_on(archive.name).cpu_will_do and not any(map(uses_gpu, contents_of(archive).libraries))
