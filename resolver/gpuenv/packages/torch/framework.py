"""torch, as the solver sees it: from a chosen build to specs and constraints."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from gpuenv.backends.index.files import tagged_wheels
from gpuenv.backends.index.http import Http
from gpuenv.model.build import TORCH_INDEX, Build
from gpuenv.model.machine.tags import tag_ranks
from gpuenv.model.names import conda_name, conda_versions
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.packages.framework import Framework
from gpuenv.packages.plan import Plan
from gpuenv.packages.torch import builds
from gpuenv.packages.torch.companions import (
    COMPANIONS,
    expected_release,
    is_compiled_dependent,
    paired_release,
    pairing,
)
from gpuenv.tables import settings


class Torch(Framework):
    name = "torch"
    conda_package = "pytorch"
    companions = COMPANIONS

    def wheel_builds(self, request: Request, platform: str, http: Http) -> Iterator[Build]:
        yield from builds.on_pypi(platform, http)
        if request.torch_index:
            yield from builds.on_torch_index(request.torch_index, platform, http)

    def cpu_wheel_builds(self, request: Request, platform: str, http: Http) -> Iterator[Build]:
        return builds.without_cuda(request.torch_index, platform, http)

    def admits(self, build: Build, request: Request) -> bool:
        """Also hold the build against the companions' versions, which stand for the torch that they are built for."""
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
            _from_wheels(plan, build, python, request, http)
        else:
            _from_conda(plan, build, request)


def _from_wheels(plan: Plan, build: Build, python: Release, request: Request, http: Http) -> None:
    # Without NumPy, importing torch warns.
    plan.pip.append("numpy")
    plan.conda_constraints += ["pytorch <0a0", "libtorch <0a0"]
    if build.source == TORCH_INDEX:
        plan.pip_constraints += [_on_index(name, build, python, request, http) for name in ("torch", *COMPANIONS)]
    else:
        plan.pip_constraints.append(f"torch==={build.version}")
        plan.pip_constraints += [f"{name}{pairing(name, build.version, request)}" for name in COMPANIONS]


def _on_index(name: str, build: Build, python: Release, request: Request, http: Http) -> str:
    """Return a constraint to the one wheel on PyTorch's index, which is not searched for anything else.

    PyPI's companions are built for one CUDA, and refuse a torch of another.
    """
    assert request.torch_index
    if name != "torch" and not is_compiled_dependent(name, request):
        return name
    wanted = request.specifier(name) & (
        f"=={build.version}" if name == "torch" else pairing(name, build.version, request)
    )
    # Which glibc a wheel needs is judged later, so any will do here.
    usable = tag_ranks(python, build.platform, Release(2, 99))
    wheels = [
        wheel
        for wheel in tagged_wheels(request.torch_index, name, http)
        if builds.is_for(build, wheel.version, wheel.url)
        and not wheel.tags.isdisjoint(usable)
        and wanted.contains(wheel.version, prereleases=True)
    ]
    if not wheels:
        return f"{name}==0+cu{build.cuda.tag}"
    paired = str(build.version if name == "torch" else paired_release(name, build.version))
    best = max(wheels, key=lambda wheel: (wheel.version.public == paired, wheel.version))
    # Without the hash, uv would download the whole wheel to work it out.
    return f"{name} @ {http.with_login(best.url)}" + (f"#sha256={best.sha256}" if best.sha256 else "")


def _from_conda(plan: Plan, build: Build, request: Request) -> None:
    # conda-forge writes cuda118 at the start of a build string, the pytorch channel cuda11.8 in the middle.
    forge = "." not in build.variant
    variant = f"{build.variant}*" if forge else f"*{build.variant}*"
    plan.conda.append("numpy")
    plan.conda_only["torch"] = f"pytorch =={build.version} {variant}"
    plan.conda_constraints.append(f"libtorch =={build.version} {variant}" if forge else "libtorch <0a0")
    for name in settings("torch")["compiled_dependents"]:
        if is_compiled_dependent(name, request):
            versions = request.specifier(name)
            if name in COMPANIONS and not forge:
                versions &= pairing(name, build.version, request)
            glob = "*cuda*" if forge else f"*cu{build.cuda.tag}*"
            glob = glob if build.for_gpu else "*cpu*"
            plan.conda_only[name] = f"{conda_name(name)} {conda_versions(versions)} {glob}"
