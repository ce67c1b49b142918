"""torch, as the solver sees it."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from gpuenv.backends.index.http import Http
from gpuenv.model.build import Build
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.packages.framework import Framework
from gpuenv.packages.plan import Plan
from gpuenv.packages.torch import builds
from gpuenv.packages.torch.companions import COMPANIONS, expected_release, pairing
from gpuenv.packages.torch.plan import from_conda, from_wheels
from gpuenv.tables import settings


class Torch(Framework):
    name = "torch"
    conda_package = "pytorch"
    companions = COMPANIONS

    def wheel_builds(self, request: Request, platform: str, http: Http) -> Iterator[Build]:
        yield from builds.on_pypi(platform, http)
        if request.torch_index:
            yield from builds.on_torch_index(request.torch_index, platform, http)

    def admits(self, build: Build, request: Request) -> bool:
        """The versions of a companion stand for those of the torch that they were compiled for."""
        limited = filter(request.specifier, COMPANIONS)
        ranges = (request.specifier(name) & pairing(name, build.version, request) for name in limited)
        return super().admits(build, request) and not any(versions.is_unsatisfiable() for versions in ranges)

    def version_of(self, name: str, build: Build, request: Request) -> Version | None:
        return build.version if name == "torch" else expected_release(name, build.version, request)

    def extend(self, plan: Plan, build: Build, python: Release, request: Request, http: Http) -> None:
        limits = [
            rule["newest"]
            for rule in settings("torch")["gcc"]
            if self.applies(rule["when"], build, request)
            and rule.get("cuda", build.cuda.major) == build.cuda.major
            and rule.get("wheels", build.is_wheel) == build.is_wheel
        ]
        plan.gcc_limit = min(limits, default=None)
        # Beside another framework, these may be meant for that one.
        if request.frameworks() == ["torch"]:
            plan.implied = {name: f"{name}[{extra}]" for name, extra in settings("torch")["implied_extras"].items()}
        if build.is_wheel:
            from_wheels(plan, build, python, request, http)
        else:
            from_conda(plan, build, request)
