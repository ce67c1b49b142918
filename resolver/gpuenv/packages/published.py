"""What the frameworks have in common in reading their published builds."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.version import Version

from gpuenv.backends.archives import published_requirements
from gpuenv.backends.index.files import IndexWheel, cpython_wheels
from gpuenv.backends.index.http import Http
from gpuenv.model.build import PYPI, Build
from gpuenv.model.release import Release
from gpuenv.packages.plan import Plan
from gpuenv.rules.declared import wheel_cuda, wheel_cudnn
from gpuenv.rules.inference import describe
from gpuenv.rules.toolkit import toolkits


def pypi_releases(project: str, platform: str, http: Http) -> dict[Version, list[IndexWheel]]:
    """Return a project's wheels for a platform, by version."""
    found = defaultdict(list)
    for wheel in cpython_wheels(http.config.index_url, project, http):
        if wheel.platform == platform:
            found[wheel.version].append(wheel)
    return found


def cpu_wheels(framework: str, project: str, platform: str, http: Http) -> Iterator[Build]:
    """Yield a build without CUDA for each of a project's releases on PyPI."""
    for version, wheels in pypi_releases(project, platform, http).items():
        if not version.local:
            yield with_wheels(Build.for_cpu(framework, version, PYPI, platform), wheels)


def as_declared(framework: str, wheel: IndexWheel, http: Http, default_cuda: Release | None = None) -> Build | None:
    """Return the build that a wheel on PyPI is, going by the NVIDIA libraries that it requires. None if it has none."""
    requires = published_requirements(wheel.url, http)
    cuda = wheel_cuda(requires) or default_cuda
    return cuda and with_cudnn(describe(framework, wheel.version, cuda, PYPI, wheel.platform), wheel_cudnn(requires))


def with_cudnn(build: Build, cudnn: str | None) -> Build:
    """Return the build with a cuDNN such as `9.1` or `>=8.2`, if one is given."""
    if not cudnn:
        return build
    return replace(build, cudnn=Version(cudnn.removeprefix(">=")), cudnn_is_floor=cudnn.startswith(">="))


def with_wheels(build: Build, wheels: list[IndexWheel]) -> Build:
    """Return the build with the Pythons and the glibc of its wheels."""
    floors = [wheel.glibc for wheel in wheels if wheel.glibc]
    return replace(build, pythons=tuple(sorted({wheel.python for wheel in wheels})), glibc=min(floors, default=None))


def with_later_minors(build: Build) -> list[Build]:
    """Return the build once for its own CUDA and once for each later one of that major, so that the rules choose."""
    later = (known.cuda for known in toolkits() if known.cuda.major == build.cuda.major and known.cuda > build.cuda)
    return [build, *(replace(build, cuda=cuda) for cuda in later)]


def add_nvidia_wheels(plan: Plan, wheel: IndexWheel, cuda: Release, http: Http) -> None:
    """Add NVIDIA's wheels out of a framework's CUDA extra, and constraints that keep the toolkit's parts in step.

    The extra itself is not asked for, because some name TensorRT packages that are not on PyPI.
    """
    suffix, requires = f"-cu{cuda.major}" if cuda.major < 13 else "", published_requirements(wheel.url, http)
    wanted = [Requirement(line.partition(";")[0]) for line in requires if re.match(r"nvidia[-_](?!tensorrt)", line)]
    parts = ["cuda-runtime", "cuda-nvcc", "cuda-nvrtc", *(["cuda-crt", "nvvm"] if not suffix else [])]
    plan.pip += [*dict.fromkeys(map(str, wanted)), f"nvidia-cuda-nvrtc{suffix}"]
    plan.pip_constraints += [f"nvidia-{part}{suffix}=={cuda}.*" for part in parts]
