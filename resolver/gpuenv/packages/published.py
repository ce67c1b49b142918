"""What the frameworks have in common in reading their published builds."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from gpuenv.backends.index.files import IndexWheel, linux_wheels
from gpuenv.backends.index.http import Http
from gpuenv.model.build import Build
from gpuenv.model.release import Release
from gpuenv.rules.declared import conda_cuda, conda_cudnn, conda_glibc, conda_python, conda_variant
from gpuenv.rules.inference import describe
from gpuenv.rules.toolkit import toolkits

if TYPE_CHECKING:
    from rattler import RepoDataRecord

    from gpuenv.backends.conda.channels import Channels


def releases(index_url: str, project: str, platform: str, http: Http) -> dict[Version, list[IndexWheel]]:
    found = defaultdict(list)
    for wheel in linux_wheels(index_url, project, http):
        if wheel.platform == platform:
            found[wheel.version].append(wheel)
    return found


def with_cudnn(build: Build, cudnn: str | None) -> Build:
    if not cudnn:
        return build
    return replace(build, cudnn=Version(cudnn.removeprefix(">=")), cudnn_is_floor=cudnn.startswith(">="))


def with_wheels(build: Build, wheels: list[IndexWheel]) -> Build:
    floors = [wheel.glibc for wheel in wheels if wheel.glibc]
    return replace(build, pythons=tuple(sorted({wheel.python for wheel in wheels})), glibc=min(floors, default=None))


def with_later_minors(build: Build) -> list[Build]:
    """A wheel that takes any later CUDA of its major is a candidate once for each, so that the rules choose."""
    later = (known.cuda for known in toolkits() if known.cuda.major == build.cuda.major and known.cuda > build.cuda)
    return [build, *(replace(build, cuda=cuda) for cuda in later)]


def nvidia_requirements(requires: list[str], cuda: Release) -> tuple[list[str], list[str]]:
    """NVIDIA's wheels out of a framework's CUDA extra, and constraints that keep the toolkit's parts in step.

    The extra itself is not asked for, because some name TensorRT packages that are not on PyPI.
    """
    suffix = f"-cu{cuda.major}" if cuda.major < 13 else ""
    wanted = [Requirement(line.partition(";")[0]) for line in requires if re.match(r"nvidia[-_](?!tensorrt)", line)]
    parts = ["cuda-runtime", "cuda-nvcc", "cuda-nvrtc", *(["cuda-crt", "nvvm"] if not suffix else [])]
    return (
        [*dict.fromkeys(map(str, wanted)), f"nvidia-cuda-nvrtc{suffix}"],
        [f"nvidia-{part}{suffix}=={cuda}.*" for part in parts],
    )


def on_channels(framework: str, package: str, channels: Channels, platform: str) -> Iterator[Build]:
    variants: dict[tuple[str, Version, Release], list[RepoDataRecord]] = defaultdict(list)
    for record in channels.records(package, platform):
        if cuda := conda_cuda(str(record.build)):
            try:
                variants[channels.channel_of(record).name, Version(str(record.version)), cuda].append(record)
            except InvalidVersion:
                continue
    for (source, version, cuda), records in variants.items():
        cudnns = filter(None, (conda_cudnn(str(record.build), record.depends) for record in records))
        build = with_cudnn(
            describe(framework, version, cuda, source, platform),
            min(cudnns, key=lambda text: Version(text.removeprefix(">=")), default=None),
        )
        yield replace(
            build,
            variant=conda_variant(str(records[0].build)),
            pythons=tuple(sorted(set(filter(None, (conda_python(record.depends) for record in records))))),
            glibc=min(filter(None, (conda_glibc(record.depends) for record in records)), default=None),
        )
