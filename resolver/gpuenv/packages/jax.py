"""JAX. On PyPI its CUDA support is a plugin for each CUDA major; on conda-forge, a build of jaxlib."""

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
    with_later_minors,
    with_wheels,
)
from gpuenv.rules.catalog import catalog
from gpuenv.tables import settings


def _plugins(major: int, platform: str, http: Http) -> dict[Version, list[IndexWheel]]:
    found = pypi_releases(f"jax-cuda{major}-plugin", platform, http)
    supported = SpecifierSet(settings("jax")["plugins"])
    return {version: wheels for version, wheels in found.items() if supported.contains(version, prereleases=False)}


def _jaxlib(jax: Version) -> Version:
    return Version(settings("jax")["jaxlib"].get(str(jax), str(jax)))


def _users(jaxlib: Version) -> list[Version]:
    """Return the releases of jax that go with a jaxlib."""
    return [jaxlib, *(jax for jax in map(Version, settings("jax")["jaxlib"]) if _jaxlib(jax) == jaxlib)]


class Jax(Framework):
    name = "jax"
    conda_package = "jaxlib"
    companions = ("jaxlib",)

    def wheel_builds(self, request: Request, platform: str, http: Http) -> Iterator[Build]:
        known = (b for b in catalog(self.name, Evidence.MEASURED) if (b.source, b.platform) == (PYPI, platform))
        measured = {(build.version, build.cuda.major): build for build in known}
        for major in settings("jax")["cuda_majors"]:
            for version, wheels in _plugins(major, platform, http).items():
                build = measured.get((version, major))
                build = build or as_declared(self.name, wheels[-1], http, default_cuda=Release(major, 0))
                assert build
                for jax in _users(version):
                    yield from with_later_minors(with_wheels(replace(build, version=jax), wheels))

    def cpu_wheel_builds(self, request: Request, platform: str, http: Http) -> Iterator[Build]:
        for build in cpu_wheels(self.name, "jaxlib", platform, http):
            yield from (replace(build, version=jax) for jax in _users(build.version))

    def admits(self, build: Build, request: Request) -> bool:
        return super().admits(build, request) and _jaxlib(build.version) in request.specifier("jaxlib")

    def extend(self, plan: Plan, build: Build, python: Release, request: Request, http: Http) -> None:
        if not build.is_wheel:
            plan.conda_only["jax"] = f"jax =={build.version}"
            plan.conda_only["jaxlib"] = f"jaxlib =={build.version} {build.variant}*"
            return
        jaxlib = _jaxlib(build.version)
        plan.pip.append(f"jax-cuda{build.cuda.major}-plugin==={jaxlib}" if build.for_gpu else "jaxlib")
        plan.pip_constraints += [f"jax==={build.version}", f"jaxlib==={jaxlib}"]
        if build.for_gpu:
            add_nvidia_wheels(plan, _plugins(build.cuda.major, build.platform, http)[jaxlib][-1], build.cuda, http)
        plan.conda_constraints.append("jaxlib <0a0")
