"""TensorFlow. Its wheels open their CUDA libraries at run time, and before 2.14 do not say which."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.backends.index.files import IndexWheel
from gpuenv.backends.index.http import Http
from gpuenv.model.build import PYPI, Build
from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.packages.framework import Framework
from gpuenv.packages.plan import Plan
from gpuenv.packages.published import (
    add_nvidia_wheels,
    as_declared,
    cpu_wheels,
    pypi_releases,
    with_cudnn,
    with_later_minors,
    with_wheels,
)
from gpuenv.rules.catalog import catalog
from gpuenv.tables import settings


def _within(key: str, version: Version) -> bool:
    return SpecifierSet(settings("tensorflow")[key]).contains(version, prereleases=True)


def _project_of(version: Version) -> str:
    return "tensorflow-gpu" if _within("separate_gpu_project", version) else "tensorflow"


def _cpu_project_of(version: Version, platform: str) -> str:
    """Return the project of the wheel without CUDA. That is `tensorflow` itself wherever it has none."""
    return "tensorflow-cpu" if platform == "linux-64" and _project_of(version) == "tensorflow" else "tensorflow"


class TensorFlow(Framework):
    name = "tensorflow"
    conda_package = "tensorflow-base"

    def wheel_builds(self, request: Request, platform: str, http: Http) -> Iterator[Build]:
        # Its wheels for Arm are CPU builds, though they have the CUDA extra.
        for project in ("tensorflow", "tensorflow-gpu") if platform == "linux-64" else ():
            for version, wheels in pypi_releases(project, platform, http).items():
                if _project_of(version) != project or version.is_prerelease or not _within("supported", version):
                    continue
                if build := self._describe(version, wheels, http):
                    takes_later_cuda = build.cudnn_is_floor and not build.conda_libraries
                    yield from with_later_minors(build) if takes_later_cuda else [build]

    def cpu_wheel_builds(self, request: Request, platform: str, http: Http) -> Iterator[Build]:
        for project in ("tensorflow", "tensorflow-cpu"):
            for build in cpu_wheels(self.name, project, platform, http):
                if _cpu_project_of(build.version, platform) == project and _within("supported", build.version):
                    yield build

    def _describe(self, version: Version, wheels: list[IndexWheel], http: Http) -> Build | None:
        known = [b for b in catalog(self.name, Evidence.MEASURED) if b.source == PYPI]
        series = [b for b in known if b.version.release[:2] == version.release[:2]]
        build = min(series, key=lambda b: (b.version != version, abs(b.version.micro - version.micro)), default=None)
        if build and build.version != version:
            build = replace(build, version=version, evidence=Evidence.INFERRED)
        if not (build := build or as_declared(self.name, wheels[-1], http)):
            return None
        if _within("libraries_from_conda", version):
            floor = settings("tensorflow")["cudnn"][str(build.cuda)]
            build = replace(with_cudnn(build, f">={floor}"), conda_libraries=True)
        return with_wheels(build, wheels)

    def extend(self, plan: Plan, build: Build, python: Release, request: Request, http: Http) -> None:
        if not build.is_wheel:
            plan.conda_only["tensorflow"] = f"tensorflow =={build.version} {build.variant}*"
            plan.conda_constraints.append(f"tensorflow-base =={build.version} {build.variant}*")
            plan.stand_ins["tensorflow-gpu"] = str(build.version)
            return
        project = _project_of(build.version) if build.for_gpu else _cpu_project_of(build.version, build.platform)
        plan.pip.append(f"{project}==={build.version}")
        plan.conda_constraints.append("tensorflow-base <0a0")
        # These projects write the same files, and a dependent may ask for any of them.
        plan.stand_ins |= {other: str(build.version) for other in ("tensorflow", "tensorflow-gpu") if other != project}
        if build.conda_libraries:
            assert build.cudnn
            plan.conda.append(f"cudnn >={build.cudnn},<{build.cudnn.major + 1}")
            # CUDA 11.1 changed the soname of cuSOLVER.
            plan.exact_cuda |= build.cuda == (11, 0)
            if build.cuda.major == 11:
                # XLA's ptxas, which cudatoolkit lacks.
                plan.pip.append("nvidia-cuda-nvcc-cu11")
        elif build.for_gpu:
            add_nvidia_wheels(plan, pypi_releases(project, build.platform, http)[build.version][-1], build.cuda, http)
