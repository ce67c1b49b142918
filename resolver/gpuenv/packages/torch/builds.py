"""The builds of torch that the sources publish, each with what is known of it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from urllib.parse import urlsplit

from packaging.version import Version

from gpuenv.backends.archives import members, published_requirements
from gpuenv.backends.cache import Entry
from gpuenv.backends.index.files import IndexWheel, cpython_wheels, has_files
from gpuenv.backends.index.http import Http
from gpuenv.errors import ExternalError
from gpuenv.model.build import PYPI, TORCH_INDEX, Build
from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.machine.target import MAC
from gpuenv.model.release import Release
from gpuenv.packages.published import as_declared, cpu_wheels, pypi_releases, with_cudnn, with_wheels
from gpuenv.rules.catalog import catalog
from gpuenv.rules.declared import wheel_cudnn
from gpuenv.rules.inference import describe
from gpuenv.tables import rows


def on_pypi(platform: str, http: Http) -> Iterator[Build]:
    if not any(has_files(http.config.index_url, project, http) for project in ("torch", "numpy")):
        raise ExternalError(
            f"The index at {http.config.index_url} has neither torch nor numpy, so it is no mirror of PyPI."
            " Check its address, or pass --source conda."
        )
    measured = {
        Version(row["version"]): row["cuda"]
        for row in rows("torch-measured")
        if (row["source"], row["platform"]) == (PYPI, platform)
    }
    for version, wheels in pypi_releases("torch", platform, http).items():
        if version.local or measured.get(version) == "":
            continue
        if version in measured:
            yield with_wheels(describe("torch", version, Release.parse(measured[version]), PYPI, platform), wheels)
        elif build := as_declared("torch", wheels[-1], http):
            yield with_wheels(build, wheels)


def without_cuda(index_url: str | None, platform: str, http: Http) -> Iterator[Build]:
    """Yield the wheels that have no CUDA: PyPI's for a Mac and some for Arm, and those of PyTorch's index if named."""
    if platform != "linux-64":
        with_cuda = set() if platform == MAC else {build.version for build in on_pypi(platform, http)}
        yield from (build for build in cpu_wheels("torch", "torch", platform, http) if build.version not in with_cuda)
    releases = defaultdict(list)
    for wheel in cpython_wheels(index_url, "torch", http) if index_url and platform != MAC else ():
        if wheel.platform == platform and wheel.version.local == "cpu":
            releases[Version(wheel.version.public)].append(wheel)
    for version, wheels in releases.items():
        yield with_wheels(Build.for_cpu("torch", version, TORCH_INDEX, platform), wheels)


def is_for(build: Build, version: Version, url: str) -> bool:
    """Return whether a wheel on PyTorch's index has the CUDA of a build, or like that build has none."""
    if build.for_gpu:
        return cuda_on_index(version, url) == build.cuda
    return version.local == "cpu" or (not version.local and "cpu" in urlsplit(url).path.split("/"))


def cuda_on_index(version: Version, url: str) -> Release | None:
    """Return the CUDA of a wheel on PyTorch's index. Many for Arm have no `+cu128`, and only their folder tells."""
    for word in [version.local] if version.local else reversed(urlsplit(url).path.split("/")):
        if variant := re.fullmatch(r"cu(\d{2,})", word):
            return Release.from_cuda_tag(variant[1])
    return None


def on_torch_index(index_url: str, platform: str, http: Http) -> Iterator[Build]:
    if not has_files(index_url, "torch", http):
        raise ExternalError(f"The index at {index_url} has no torch. Check the address given to --torch-index.")
    variants: dict[tuple[Version, Release], list[IndexWheel]] = defaultdict(list)
    for wheel in cpython_wheels(index_url, "torch", http):
        # A wheel for x86 without the suffix is a copy of PyPI's.
        is_own = wheel.version.local or platform != "linux-64"
        if wheel.platform == platform and is_own and (cuda := cuda_on_index(wheel.version, wheel.url)):
            variants[wheel.version, cuda].append(wheel)
    for (version, cuda), wheels in variants.items():
        if version.local or _is_cuda_build(wheels[-1].url, http):
            build = describe("torch", Version(version.public), cuda, TORCH_INDEX, platform)
            # From 2.1 the wheels name their cuDNN, and a build that the tables lack may have any.
            if build.evidence == Evidence.INFERRED and version >= Version("2.1"):
                build = with_cudnn(build, wheel_cudnn(published_requirements(wheels[-1].url, http)))
            yield with_wheels(build, wheels)


def _is_cuda_build(url: str, http: Http) -> bool:
    """Read it from the wheel itself: each CUDA's page lists CPU wheels too, and a mirror may put them in its folder."""
    cached = Entry("metadata", f"torch/version.py {url}")
    if (text := cached.read()) is None:
        files = members(url, lambda name: name == "torch/version.py", http)
        cached.write(text := "".join(path.read_text(errors="replace") for _, path in files))
    return not re.search(r"^cuda\b.*= None", text, re.MULTILINE)


def expected_on_torch_index(published: Iterable[Build]) -> Iterator[Build]:
    """Yield the builds that PyTorch's index should have beside PyPI's, going by the tables alone."""
    declared = [entry for entry in catalog("torch", Evidence.DECLARED) if entry.source == TORCH_INDEX]
    for sibling in (build for build in published if build.source == PYPI):
        for entry in declared:
            if (entry.version.release[:2], entry.platform) == (sibling.version.release[:2], sibling.platform):
                build = describe("torch", sibling.version, entry.cuda, TORCH_INDEX, entry.platform)
                yield replace(build, pythons=sibling.pythons, glibc=sibling.glibc)
