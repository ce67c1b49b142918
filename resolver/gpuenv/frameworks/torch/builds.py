"""The CUDA builds of torch that the sources publish, each with what is known of it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from packaging.version import Version

from gpuenv.binaries.archives import published_requirements
from gpuenv.compat.build import PYPI, TORCH_INDEX, Build, Evidence, catalog
from gpuenv.compat.inference import describe
from gpuenv.compat.release import Release
from gpuenv.compat.requirements import (
    wheel_cuda,
    wheel_cudnn,
)
from gpuenv.compat.tables import rows
from gpuenv.frameworks.published import releases, with_cudnn, with_wheels
from gpuenv.sources.http import Http


def on_pypi(platform: str, http: Http) -> Iterator[Build]:
    measured = {
        Version(row["version"]): row["cuda"]
        for row in rows("torch-measured")
        if (row["source"], row["platform"]) == (PYPI, platform)
    }
    for version, wheels in releases(http.config.index_url, "torch", platform, http).items():
        if version.local or measured.get(version) == "":
            continue
        if version in measured:
            yield with_wheels(describe("torch", version, Release.parse(measured[version]), PYPI, platform), wheels)
            continue
        requires = published_requirements(wheels[-1].url, http)
        if cuda := wheel_cuda(requires):
            build = describe("torch", version, cuda, PYPI, platform)
            yield with_wheels(with_cudnn(build, wheel_cudnn(requires)), wheels)


def on_torch_index(index_url: str, platform: str, http: Http) -> Iterator[Build]:
    for version, wheels in releases(index_url, "torch", platform, http).items():
        if variant := re.fullmatch(r"cu(\d{2,})", version.local or ""):
            build = describe("torch", Version(version.public), Release.from_cuda_tag(variant[1]), TORCH_INDEX, platform)
            # From 2.1 the wheels name their cuDNN, and a build that the tables lack may have any.
            if build.evidence == Evidence.INFERRED and version >= Version("2.1"):
                build = with_cudnn(build, wheel_cudnn(published_requirements(wheels[-1].url, http)))
            yield with_wheels(build, wheels)


def expected_on_torch_index(published: Iterable[Build]) -> Iterator[Build]:
    """What PyTorch's index should have beside PyPI's builds, going by the tables alone."""
    declared = [entry for entry in catalog("torch", Evidence.DECLARED) if entry.source == TORCH_INDEX]
    for sibling in (build for build in published if build.source == PYPI):
        for entry in declared:
            if (entry.version.release[:2], entry.platform) == (sibling.version.release[:2], sibling.platform):
                build = describe("torch", sibling.version, entry.cuda, TORCH_INDEX, entry.platform)
                yield replace(build, pythons=sibling.pythons, glibc=sibling.glibc)
