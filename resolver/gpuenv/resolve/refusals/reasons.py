"""The one fact that blocks a request."""

from __future__ import annotations

from dataclasses import replace

from gpuenv.model.build import Build
from gpuenv.model.outcome import Conflict, Failure
from gpuenv.model.release import Release
from gpuenv.packages.registry import BY_NAME
from gpuenv.packages.torch.companions import COMPANIONS, paired_release
from gpuenv.resolve.candidates import is_requested
from gpuenv.resolve.notes import NO_COMMON_CUDNN, first_obstacle
from gpuenv.resolve.refusals.placeholders import about_placeholder, where_it_is
from gpuenv.resolve.search import Search
from gpuenv.resolve.solve.addons import Mismatch
from gpuenv.rules.eligibility import Cause, driver_obstacle, obstacles
from gpuenv.rules.recipes import elsewhere
from gpuenv.tables import settings
from gpuenv.wording import listing


def wanted(search: Search) -> str:
    request = search.request
    cuda = f" for CUDA {request.cuda}" if request.cuda else ""
    return f"{search.framework}{request.specifier(search.framework)}{cuda}"


def why_none_eligible(search: Search) -> str:
    for target in search.context.targets:
        if obstacle := driver_obstacle(target):
            return obstacle.text
    if beyond := search.builds.addons.beyond_the_gpu():
        return beyond.text
    if found := mismatches(search):
        build, closest = found[0]
        home = elsewhere(closest.name) if not closest.for_want_of_nvcc else {}
        more = f"\n{home['on_pypi']}. {where_it_is(closest.name, search)}" if "on_pypi" in home else ""
        if len(search.builds.runnable) == 1:
            return f"{build} {closest.text}.{more}"
        names = listing(list(dict.fromkeys(mismatch.name for _, mismatch in found)))
        return (
            f"No {wanted(search)} that runs on the GPU can have {names}.\nThe closest, {build}, {closest.text}.{more}"
        )
    return why_none_runs(search.builds.requested, search) if search.builds.requested else _why_none_requested(search)


def mismatches(search: Search) -> list[tuple[Build, Mismatch]]:
    """Return the runnable builds, each with what it cannot have. Those that lack only an nvcc come first."""
    found = [(build, mismatch) for build in search.builds.runnable if (mismatch := search.builds.mismatch(build))]
    return sorted(found, key=lambda pair: not pair[1].for_want_of_nvcc)


def why_none_runs(builds: list[Build], search: Search) -> str:
    """Say why none of the builds runs on the targets, by the one that comes closest."""
    if search.context.cpu:
        closest = min(builds, key=lambda build: build.glibc or search.context.glibc)
        return f"{closest} needs glibc {closest.glibc} or newer, not {search.context.glibc}."
    depth = {cause: index for index, cause in enumerate(reversed(Cause))}

    def distance(build: Build) -> tuple[int, int, int, int]:
        found = [o.cause for target in search.context.targets for o in obstacles(build, target, search.request.policy)]
        deepest = max(found, key=depth.__getitem__, default=Cause.CUDNN)
        # The newest CUDA comes closest to a card that is too new; the oldest to all else.
        sign = -1 if deepest == Cause.GPU_TOO_NEW else 1
        return depth[deepest], len(found), sign * build.cuda.major, sign * build.cuda.minor

    closest = min(sorted(builds, key=lambda build: build.version, reverse=True), key=distance)
    obstacle = first_obstacle(closest, search)
    fact = obstacle.text if obstacle else NO_COMMON_CUDNN
    if len({build.version for build in builds}) == 1 == len({build.source for build in builds}):
        return f"{closest} {fact}."
    where = listing(search.context.targets, 2)
    return f"No build of {wanted(search)} runs on the {where}.\nThe closest, {closest}, {fact}."


def _why_none_requested(search: Search) -> str:
    request, published = search.request, search.builds.published
    sources = {"auto": "PyPI or conda-forge", "pip": "PyPI", "conda": "conda-forge"}[request.source]
    if request.channels or request.torch_index:
        sources = "the named sources"
    kind = "CPU" if search.context.cpu else "CUDA"
    absent = f"There is no {kind} build of {wanted(search)} for {search.context.platform} on {sources}"
    if fitting := [build for build in published if is_requested(build, request)]:
        floor = Release.parse(settings("python")["floor"])
        pythons = sorted({python for build in fitting for python in build.pythons if python >= floor})
        return f"{absent} with Python {request.python}. It is there for Python {listing(pythons, 10)}."
    of_version = [build for build in published if build.version in request.specifier(search.framework)]
    if not of_version:
        versions = sorted(build.version for build in published)
        return f"{absent}." + (f" Releases there run from {versions[0]} to {versions[-1]}." if versions else "")
    if cudas := {build.cuda for build in of_version if is_requested(build, replace(request, cuda=None))}:
        return f"{absent}. It is there for CUDA {listing(sorted(cudas), 20)}."
    name = next(filter(request.specifier, BY_NAME[search.framework].companions), search.framework)
    newest = max(build.version for build in of_version)
    pairs = f" torch {newest} goes with {name} {paired_release(name, newest)}." if name in COMPANIONS else ""
    return f"{name}{request.specifier(name)} was not released with any {wanted(search)}.{pairs}"


def describe(conflict: Conflict) -> str | None:
    """Return a clause for a conflict that gpuenv found by itself, or None for one that a solver found."""
    match conflict.failure:
        case Failure.BOUND:
            return f"{conflict.dependencies[0]}, not {conflict.version}: {conflict.dependencies[0].reason}"
        case Failure.NO_SOURCE_RELEASE:
            return f"{conflict.package} has no source release for {conflict.build} on Python {conflict.python}"
        case Failure.TORCH_TOO_NEW:
            return f"{conflict.dependencies[0]}: {conflict.dependencies[0].reason}"
        case Failure.PLACEHOLDER:
            return about_placeholder(conflict)
        case Failure.NO_MEMBER:
            return f"{conflict.package} has no build for a CUDA that the GPU and the driver support"
        case Failure.SHARED_FILES:
            return f"{listing(sorted(conflict.names))} write the same files, and neither is known to do for the other"
        case Failure.NO_NVCC:
            return f"the channels have no nvcc that goes with {conflict.build}"
        case Failure.NO_SHARED_CUDA:
            return f"the other frameworks that go with {conflict.build} share no CUDA and Python with each other"
    return None
