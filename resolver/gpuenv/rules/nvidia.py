"""NVIDIA's libraries by their sonames: which CUDA each is of, and which packages hold it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

from gpuenv.model.package import Package
from gpuenv.model.release import Release
from gpuenv.tables import settings

FIRST_WHEELS = Release(11, 0)
"""NVIDIA publishes no wheels for an earlier CUDA."""
FIRST_SPLIT_TOOLKIT = Release(12, 0)
"""From here conda-forge has nvcc and a package for each library. Before, it has only `cudatoolkit`."""
_FIRST_WITHOUT_SUFFIX = 13
_LAST_MINOR = 99
# auditwheel puts a hash into the name of a library that it copies into a wheel.
_SONAME = re.compile(r"lib(\w+)(?:[-.][0-9a-f]{8})*\.so(?:\.([\d.]+))?")
_WHEEL = re.compile(r"nvidia-(.+?)(?:-cu(\d+))?")


@dataclass(frozen=True)
class NvidiaLibrary:
    name: str
    """As in its wheel's name."""
    stems: tuple[str, ...]
    conda: tuple[str, ...]
    versions: tuple[tuple[Release, str], ...]
    """The end of its soname from each CUDA on. Before the first, that is the CUDA release itself."""
    own_releases: bool
    """Whether it is released apart from CUDA, so that its soname says nothing of the CUDA."""
    opened: bool
    """Whether a package that opens it at run time needs it."""
    standalone: bool
    """Whether it is a product beside CUDA: its wheel has no prefix, and is judged by its kernels like any package."""

    def soname(self, cuda: Release) -> str:
        """Return the soname that it has, or usually has, beside a CUDA release."""
        version = next((version for first, version in reversed(self.versions) if first <= cuda), cuda)
        return f"lib{self.stems[0]}.so.{version}"

    def wheel(self, cuda: Release) -> str:
        has_suffix = self.own_releases or cuda.major < _FIRST_WITHOUT_SUFFIX
        return "nvidia-" * (not self.standalone) + self.name + f"-cu{cuda.major}" * has_suffix

    def cudas_with(self, version: str) -> tuple[Release, Release | None] | None:
        """Return the first CUDA in which its soname ends so, and the first after that in which it does not."""
        if self.own_releases or not version:
            return None
        for place, (first, known) in enumerate(self.versions):
            if known == version:
                return first, next((later for later, _ in self.versions[place + 1 :]), None)
        major, _, minor = version.partition(".")
        cuda = Release(int(major), int(minor.partition(".")[0] or 0))
        # A later soname than the table's is taken for that of the next major.
        if cuda >= self.versions[0][0] and not minor:
            steps = cuda.major - int(self.versions[-1][1].partition(".")[0])
            return (Release(self.versions[-1][0].major + steps, 0), None) if steps > 0 else None
        return cuda, Release(cuda.major, cuda.minor + 1)


@cache
def nvidia_libraries() -> dict[str, NvidiaLibrary]:
    return {
        name: NvidiaLibrary(
            name,
            tuple(entry["stems"]),
            tuple(entry["conda"]),
            tuple((Release.parse(cuda), version) for cuda, version in entry["versions"].items()),
            entry.get("own_releases", False),
            entry.get("opened", False),
            entry.get("standalone", False),
        )
        for name, entry in settings("nvidia")["libraries"].items()
    }


def soname_parts(filename: str) -> tuple[str, str]:
    """Return the stem and the version of a library's name, such as `cublas` and `12`. Either may be empty."""
    match = _SONAME.fullmatch(filename)
    return (match[1], (match[2] or "").strip(".")) if match else ("", "")


@cache
def library_of(soname: str) -> NvidiaLibrary | None:
    """Return the library that an environment has to supply for a soname. The driver's own are not among them."""
    stem = soname_parts(soname)[0]
    return next((each for each in nvidia_libraries().values() if any(fnmatchcase(stem, s) for s in each.stems)), None)


def is_optional_soname(soname: str) -> bool:
    return soname_parts(soname)[0] in settings("nvidia")["optional"]


def cudas_of(soname: str) -> tuple[Release, Release | None] | None:
    """Return the first CUDA that has a soname and the first after it that does not, or None if that is not known."""
    library = library_of(soname)
    return library.cudas_with(soname_parts(soname)[1]) if library else None


def library_in_wheel(name: str) -> NvidiaLibrary | None:
    """Return the library that one of NVIDIA's wheels holds, going by the wheel's name."""
    if match := _WHEEL.fullmatch(name):
        return nvidia_libraries().get(match[1])
    library = nvidia_libraries().get(name.rpartition("-cu")[0])
    return library if library and library.standalone else None


def is_part_of_cuda(name: str) -> bool:
    """Return whether a wheel is one that the solver adds for the framework's build or for a package's libraries."""
    return any(fnmatchcase(name, pattern) for pattern in settings("nvidia")["parts_of_cuda"])


def wheel_cuda_major(name: str, version: str) -> int | None:
    """Return the least CUDA that one of NVIDIA's wheels is for, going by its name and version. None for any other."""
    if name in settings("nvidia")["numbered_as_cuda"]:
        return int(version.partition(".")[0])
    match = _WHEEL.fullmatch(name)
    return int(match[2] or _FIRST_WITHOUT_SUFFIX) if match and match[1] in nvidia_libraries() else None


def supplied_sonames(packages: Sequence[Package], cuda: Release | None) -> set[str]:
    """Return the sonames that NVIDIA's wheels and conda packages hold, as `plain_soname` gives them.

    `cuda` is that of a wheel whose name does not say, which NVIDIA has left out from CUDA 13 on.
    """
    conda = {package.name: package for package in packages if package.manager == "conda"}
    runtime = next((conda[name] for name in ("cudatoolkit", "pytorch-cuda", "cuda-version") if name in conda), None)
    unnamed = max(filter(None, (cuda, Release(_FIRST_WITHOUT_SUFFIX, 0))))
    found = set()
    for package in packages:
        if package.manager == "conda":
            libraries = [library for library in nvidia_libraries().values() if package.name in library.conda]
            its_cuda = Release.parse(runtime.version) if runtime else unnamed
        else:
            libraries = list(filter(None, [library_in_wheel(package.name)]))
            named = wheel_cuda_major(package.name, package.version) or 0
            its_cuda = Release(named, _LAST_MINOR) if 0 < named < _FIRST_WITHOUT_SUFFIX else unnamed
        for library in libraries:
            own = f"lib{library.stems[0]}.so.{package.version.partition('.')[0]}"
            found.add(own if library.own_releases else library.soname(its_cuda))
    return found


def plain_soname(soname: str) -> str:
    """Return the main soname of the library that a soname is part of, such as cuBLAS's for that of cuBLASLt."""
    library, version = library_of(soname), soname_parts(soname)[1]
    return f"lib{library.stems[0]}.so.{version}" if library else soname
