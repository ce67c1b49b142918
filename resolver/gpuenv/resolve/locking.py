"""From a solved stack to a Lock."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from gpuenv.backends.archives import published_requirements
from gpuenv.binaries.signs import has_sign
from gpuenv.errors import ExternalError
from gpuenv.graphs import reachable
from gpuenv.lock.lock import OLDEST_GLIBC, Lock
from gpuenv.lock.platform import PlatformLock, with_facts_of
from gpuenv.model.addition import Addition
from gpuenv.model.machine.tags import glibc_floor
from gpuenv.model.machine.target import MAC, without_gpu
from gpuenv.model.names import pypi_name, spec_name
from gpuenv.model.package import Package
from gpuenv.model.release import Release
from gpuenv.model.request import Request, name_of
from gpuenv.model.urls import is_url
from gpuenv.packages.registry import BY_NAME
from gpuenv.resolve.context import Context
from gpuenv.resolve.solve.owners import stand_in_additions
from gpuenv.resolve.solve.stack import Solved, python_packages
from gpuenv.rules.declared import conda_glibc
from gpuenv.rules.libraries import traits_of
from gpuenv.rules.nvidia import library_in_wheel, supplied_sonames


def make_lock(stack: Solved, request: Request, additions: Iterable[Addition], context: Context) -> Lock:
    """Return the lock of a solved stack. `request` is what the user asked for, without the `additions`."""
    conda = {package.name: package for package in stack.conda}
    if unhashed := [package.filename for package in stack.conda if not package.sha256]:
        raise ExternalError(f"The channel gives no SHA-256 for {unhashed[0]}, so it cannot be locked.")
    cuda_from_conda = all(build.cuda_from_conda for build in stack.builds)
    doubles = _libraries_that_conda_has(stack, context) if stack.builds and cuda_from_conda else set()
    doubles |= {*stack.plan.stand_ins, *stack.plan.compiled}
    doubles |= {name for name, found in stack.wheels.items() if found.replaced_by}
    additions = (*additions, *stand_in_additions(stack.wheels))
    if "ninja" in stack.wheels:
        # conda's package and the wheel write the same bin/ninja. The wheel has a Python module as well.
        if any("ninja" in package.dependencies for package in stack.conda):
            doubles.add("ninja")
        else:
            conda.pop("ninja", None)
    names = sorted(set(stack.wheels) - set(python_packages(stack.conda)) - doubles)
    wheels = [context.wheels.package(name, stack.wheels, stack.problem, context.previous.hashes) for name in names]
    no_deps = with_dependents(doubles | _needing_what_pip_would_fetch(stack, context), wheels)
    from_conda = python_packages(list(conda.values()))
    wheels = [
        replace(
            wheel,
            dependencies={name: "*" for name in wheel.dependencies if name in names},
            also_needs=tuple(from_conda[name].name for name in wheel.dependencies if name in from_conda),
        )
        for wheel in wheels
    ]
    named = {*stack.attempt.request.names(), *map(spec_name, request.conda), *stack.plan.conda_only}
    packages = (*(conda[name] for name in sorted(conda)), *wheels)
    packages = packages if context.cpu else context.examiner.with_facts(packages, named)
    builds = [build for build in stack.builds if build.for_gpu]

    def release(*options: str) -> Release | None:
        return next((Release.parse(conda[name].version) for name in options if name in conda), None)

    runtime = release("cudatoolkit", "pytorch-cuda", "cuda-version") if cuda_from_conda else None
    platform = PlatformLock(
        platform=context.platform,
        for_gpu=not context.cpu,
        cuda=runtime or max((build.cuda for build in builds), default=None),
        nvcc=release("cuda-nvcc"),
        machine_nvcc=None if "cuda-nvcc" in conda else stack.plan.machine_nvcc,
        glibc=None if context.platform == MAC else max(filter(None, map(_glibc, packages)), default=OLDEST_GLIBC),
        packages=with_facts_of((replace(build, cudnn=_cudnn(stack, conda)) for build in builds), packages),
        additions=(
            *sorted(additions, key=lambda addition: addition.name),
            *dict.fromkeys((*_bounds(stack, packages), *_repairs(stack, packages, request, context))),
        ),
        unlisted_needs=_unlisted_needs(stack, wheels),
        chosen=tuple(sorted(stack.chosen & set(conda))),
        no_deps=tuple(sorted(no_deps)),
        source_builds=tuple(stack.plan.source_builds),
        download_size=sum(package.size or 0 for package in packages),
        not_judged=tuple(package.name for package in wheels if _may_compile_gpu_code(package) and not context.cpu),
    )
    waived = [package for package in platform.gpu_packages if cpu_will_do(package.name, request)]
    cpu_only = (package.name for package in waived if package.first_obstacle(context.targets, request.policy))
    platform = replace(platform, cpu_will_do=tuple(package.name for package in waived), cpu_only=tuple(cpu_only))
    return Lock(
        request=request,
        targets=context.targets,
        cpu_targets=without_gpu(context.machines),
        channels=tuple(context.channels.urls),
        platforms=(platform,),
    )


def cpu_will_do(name: str, request: Request) -> bool:
    """Return whether a package may stay in a lock where it cannot use the GPU."""
    is_on_command_line = name in request.names() and name not in request.origins
    return name in request.no_gpu_check or (traits_of(name).mostly_cpu and not is_on_command_line)


def _unlisted_needs(stack: Solved, wheels: Sequence[Package]) -> dict[str, tuple[str, ...]]:
    """Return what uv took for the sake of each add-on, and the wheels that it took for each conda package."""
    locked, from_conda = {wheel.name for wheel in wheels}, python_packages(stack.conda)
    edges = {(source.name, name_of(Requirement(text))) for text, source in stack.plan.brought.items()}
    for name, found in stack.wheels.items():
        for user in found.needed_by:
            user = (user in stack.wheels and stack.wheels[user].replaced_by) or user
            if user in stack.plan.compiled:
                edges.add((user, name))
            elif user in from_conda and name in locked:
                edges.add((from_conda[user].name, name))
    return {user: tuple(sorted(name for other, name in edges if other == user)) for user, _ in sorted(edges)}


def _may_compile_gpu_code(package: Package) -> bool:
    """Return whether a package comes as source, and its name or its requirements speak of the GPU."""
    is_source = package.is_git or not package.filename.endswith(".whl")
    return is_source and any(has_sign("name", name) for name in (package.name, *package.dependencies))


def _repairs(stack: Solved, packages: Sequence[Package], request: Request, context: Context) -> Iterator[Addition]:
    """Yield the limits that the Repair stage has put on the packages, and the libraries that only it has brought."""
    earlier = context.previous.limits.get((request, context.fleet.targets), ())
    for package in (package for package in packages if package.manager == "pip"):
        exclusion = context.repairs.exclusions.get(package.name)
        if earlier and package.sha256 in context.previous.hashes:
            yield from (bound for bound in earlier if bound.name == package.name)
        elif exclusion and (reason := exclusion.why_not_after(Version(package.version))):
            yield Addition(Requirement(f"{package.name}{exclusion.allowed}"), reason, "bound")
    supplied = {supplier.addition.name for supplier in stack.plan.suppliers}
    needed = {name for package in packages if package.name not in supplied for name in package.dependencies}
    planned = [spec_name(spec) for spec in (*stack.plan.pip, *stack.plan.conda)]
    for addition in {supplier.addition.name: supplier.addition for supplier in stack.plan.suppliers}.values():
        times_supplied = sum(supplier.addition.name == addition.name for supplier in stack.plan.suppliers)
        if addition.name not in needed and planned.count(addition.name) == times_supplied:
            yield addition


def _bounds(stack: Solved, packages: Iterable[Package]) -> list[Addition]:
    """Return the bounds from gpuenv's tables that limit a package of the lock."""
    names = {pypi_name(package.name) for package in packages}
    bounds = [each for build in stack.builds for each in BY_NAME[build.framework].bounds(build, stack.attempt.request)]
    return [bound for bound in (*bounds, *stack.attempt.bounds) if bound.name in names]


def _libraries_that_conda_has(stack: Solved, context: Context) -> set[str]:
    """Return NVIDIA's wheels whose sonames conda supplies too, less those that a GPU package may look for by path."""
    on_conda, cuda = supplied_sonames(stack.conda, None), stack.builds[0].cuda
    users = {package.name for package in context.repairs.expected if package.is_wheel}
    return {
        name
        for name, found in stack.wheels.items()
        if library_in_wheel(name) and name not in stack.header_wheels
        if supplied_sonames([Package(name=name, version=found.version, manager="pip", url="", sha256="")], cuda)
        <= on_conda
        if users.isdisjoint(user for direct in found.needed_by for user in (direct, *stack.wheels[direct].needed_by))
    }


def _needing_what_pip_would_fetch(stack: Solved, context: Context) -> set[str]:
    """Return the wheels that need a source build, or reject conda's torch by its version, such as 2.5.1.post303."""
    built = {source.name for source in stack.plan.source_builds}
    torch = None if all(build.is_wheel for build in stack.builds[:1]) else stack.wheels.get("torch")
    # uv does not say who needs a package that it was told to pass over, but an add-on's users need torch too.
    suspects = stack.wheels["torch"].needed_by if torch or (built and "torch" in stack.wheels) else ()
    found = set()
    for name in suspects:
        url = next(filter(is_url, stack.wheels[name].wheel_locations), None)
        for r in map(Requirement, published_requirements(url, context.http) if url else ()):
            pins_torch = torch and name_of(r) == "torch" and f"{stack.builds[0].version}.post1" not in r.specifier
            if (pins_torch or name_of(r) in built) and "extra" not in str(r.marker):
                found.add(name)
    return found


def with_dependents(names: set[str], wheels: list[Package]) -> set[str]:
    """Return the wheels that are among the names, or need one of them however indirectly."""
    dependents = reachable(names, lambda name: (wheel.name for wheel in wheels if name in wheel.dependencies))
    return dependents & {wheel.name for wheel in wheels}


def _cudnn(stack: Solved, conda: dict[str, Package]) -> Version | None:
    if not stack.builds[0].cuda_from_conda:
        versions = [found.version for name, found in stack.wheels.items() if re.fullmatch(r"nvidia-cudnn-cu\d+", name)]
        versions = versions if len(versions) == 1 else []
    else:
        versions = [conda[name].version for name in ("libcudnn", "cudnn") if name in conda]
    return Version(versions[0]) if versions else stack.builds[0].cudnn


def _glibc(package: Package) -> Release | None:
    if package.filename.endswith(".whl"):
        return glibc_floor(parse_wheel_filename(package.filename)[3])
    return conda_glibc(f"{name} {versions}" for name, versions in package.dependencies.items())
