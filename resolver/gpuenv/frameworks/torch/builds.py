"""The CUDA builds of torch that the sources publish, each with what is known of it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.version import InvalidVersion, Version

from gpuenv.binaries.archives import published_requirements
from gpuenv.compat.build import PYPI, TORCH_INDEX, Build, Evidence, catalog
from gpuenv.compat.inference import describe
from gpuenv.compat.release import Release
from gpuenv.compat.requirements import (
    conda_cuda,
    conda_cudnn,
    conda_glibc,
    conda_python,
    conda_variant,
    wheel_cuda,
    wheel_cudnn,
)
from gpuenv.compat.tables import rows
from gpuenv.sources.http import Http
from gpuenv.sources.index import IndexWheel, linux_wheels

if TYPE_CHECKING:
    from rattler import RepoDataRecord

    from gpuenv.sources.channels import Channels


def _releases(index_url: str, platform: str, http: Http) -> dict[Version, list[IndexWheel]]:
    releases = defaultdict(list)
    for wheel in linux_wheels(index_url, "torch", http):
        if wheel.platform == platform:
            releases[wheel.version].append(wheel)
    return releases


def _with_cudnn(build: Build, cudnn: str | None) -> Build:
    if not cudnn:
        return build
    return replace(build, cudnn=Version(cudnn.removeprefix(">=")), cudnn_is_floor=cudnn.startswith(">="))


def _with_wheels(build: Build, wheels: list[IndexWheel]) -> Build:
    floors = [wheel.glibc for wheel in wheels if wheel.glibc]
    return replace(build, pythons=tuple(sorted({wheel.python for wheel in wheels})), glibc=min(floors, default=None))


def on_pypi(platform: str, http: Http) -> Iterator[Build]:
    measured = {
        Version(row["version"]): row["cuda"]
        for row in rows("torch-measured")
        if (row["source"], row["platform"]) == (PYPI, platform)
    }
    for version, wheels in _releases(http.config.index_url, platform, http).items():
        if version.local or measured.get(version) == "":
            continue
        if version in measured:
            yield _with_wheels(describe("torch", version, Release.parse(measured[version]), PYPI, platform), wheels)
            continue
        requires = published_requirements(wheels[-1].url, http)
        if cuda := wheel_cuda(requires):
            build = describe("torch", version, cuda, PYPI, platform)
            yield _with_wheels(_with_cudnn(build, wheel_cudnn(requires)), wheels)


def on_torch_index(index_url: str, platform: str, http: Http) -> Iterator[Build]:
    for version, wheels in _releases(index_url, platform, http).items():
        if variant := re.fullmatch(r"cu(\d{2,})", version.local or ""):
            build = describe("torch", Version(version.public), Release.from_cuda_tag(variant[1]), TORCH_INDEX, platform)
            # From 2.1 the wheels name their cuDNN, and a build that the tables lack may have any.
            if build.evidence == Evidence.INFERRED and version >= Version("2.1"):
                build = _with_cudnn(build, wheel_cudnn(published_requirements(wheels[-1].url, http)))
            yield _with_wheels(build, wheels)


def on_channels(channels: Channels, platform: str) -> Iterator[Build]:
    variants: dict[tuple[str, Version, Release], list[RepoDataRecord]] = defaultdict(list)
    for record in channels.records("pytorch", platform):
        if cuda := conda_cuda(str(record.build)):
            try:
                variants[channels.channel_of(record.url).name, Version(str(record.version)), cuda].append(record)
            except InvalidVersion:
                continue
    for (source, version, cuda), records in variants.items():
        cudnns = filter(None, (conda_cudnn(str(record.build), record.depends) for record in records))
        build = _with_cudnn(
            describe("torch", version, cuda, source, platform),
            min(cudnns, key=lambda text: Version(text.removeprefix(">=")), default=None),
        )
        yield replace(
            build,
            variant=conda_variant(str(records[0].build)),
            pythons=tuple(sorted(set(filter(None, (conda_python(record.depends) for record in records))))),
            glibc=min(filter(None, (conda_glibc(record.depends) for record in records)), default=None),
        )


def expected_on_torch_index(published: Iterable[Build]) -> Iterator[Build]:
    """What PyTorch's index should have beside PyPI's builds, going by the tables alone."""
    declared = [entry for entry in catalog("torch", Evidence.DECLARED) if entry.source == TORCH_INDEX]
    for sibling in (build for build in published if build.source == PYPI):
        for entry in declared:
            if (entry.version.release[:2], entry.platform) == (sibling.version.release[:2], sibling.platform):
                build = describe("torch", sibling.version, entry.cuda, TORCH_INDEX, entry.platform)
                yield replace(build, pythons=sibling.pythons, glibc=sibling.glibc)
