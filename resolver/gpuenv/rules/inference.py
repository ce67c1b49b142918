"""What a build that is not in the catalog most likely holds."""

from __future__ import annotations

from functools import cache

from packaging.version import Version

from gpuenv.model.build import WHEEL_SOURCES, Build
from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.machine.capability import GpuCode
from gpuenv.model.release import Release
from gpuenv.rules.catalog import catalog
from gpuenv.rules.toolkit import toolkit


@cache
def _catalog_index(framework: str, evidence: Evidence) -> dict[tuple[str, str, Release], list[Build]]:
    found: dict[tuple[str, str, Release], list[Build]] = {}
    for build in catalog(framework, evidence):
        found.setdefault((build.source, build.platform, build.cuda), []).append(build)
    return found


def _lookup(framework: str, version: Version, cuda: Release, source: str, platform: str) -> Build | None:
    """Return the measured catalog entry of this very build, or else the declared entry of its release series."""
    for build in _catalog_index(framework, Evidence.MEASURED).get((source, platform, cuda), ()):
        if build.version == version:
            return build
    series = [
        build
        for build in _catalog_index(framework, Evidence.DECLARED).get((source, platform, cuda), ())
        if version.release[: len(build.version.release)] == build.version.release
    ]
    return max(series, key=lambda build: len(build.version.release), default=None)


def _infer_code(framework: str, version: Version, cuda: Release, source: str, platform: str) -> GpuCode:
    """Return the GPU code of the nearest known build, without what this build's CUDA cannot compile."""
    known = (*catalog(framework, Evidence.MEASURED), *catalog(framework, Evidence.DECLARED))
    targets = toolkit(cuda).targets

    def distance(build: Build) -> tuple[int, ...]:
        return (
            build.platform != platform,
            abs(build.cuda.major - cuda.major),
            # A CUDA that lacks a generation of cards says nothing about a build that may have it.
            max(toolkit(build.cuda).targets).major != max(targets).major,
            build.is_wheel != (source in WHEEL_SOURCES),
            build.source != source,
            abs((build.version.major - version.major) * 100 + build.version.minor - version.minor),
            abs(build.cuda.minor - cuda.minor),
            abs(build.version.micro - version.micro),
        )

    code = min(known, key=distance).code
    return GpuCode(
        tuple(arch for arch in code.machine if arch.capability in targets),
        tuple(arch for arch in code.ptx if arch.capability in targets),
    )


def describe(framework: str, version: Version, cuda: Release, source: str, platform: str) -> Build:
    """Return a published build, with the best evidence that there is for its GPU code."""
    entry = _lookup(framework, version, cuda, source, platform)
    return Build(
        framework=framework,
        version=version,
        source=source,
        platform=platform,
        cuda=cuda,
        code=entry.code if entry else _infer_code(framework, version, cuda, source, platform),
        evidence=entry.evidence if entry else Evidence.INFERRED,
        cudnn=entry.cudnn if entry else None,
        cudnn_is_floor=entry.cudnn_is_floor if entry else False,
    )
