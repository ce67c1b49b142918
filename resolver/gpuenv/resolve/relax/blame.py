"""Why a pin had to move, in a clause."""

from __future__ import annotations

from gpuenv.model.build import Build
from gpuenv.model.outcome import Conflict, Failure
from gpuenv.packages.registry import BY_NAME
from gpuenv.resolve.refusals.reasons import describe
from gpuenv.resolve.solve.stack import Attempt


def built_for(build: Build) -> str:
    return f"it must be the one built for {build.framework} {build.version}"


def why_moved(name: str, conflict: Conflict, attempt: Attempt) -> str:
    if conflict.failure == Failure.SOURCE_BUILD:
        return f"{'it' if conflict.package == name else conflict.package} has no wheel, and building it fails"
    for build in attempt.builds:
        if name in BY_NAME[build.framework].companions:
            return built_for(build)
    for dependency in sorted(conflict.dependencies, key=lambda dependency: dependency.name != name):
        if name in (dependency.user, dependency.name):
            return str(dependency)
    if conflict.lacks_wheels:
        return f"it, or a package that it needs, has no wheel for Python {attempt.python}"
    beside = f" with {attempt.builds[0]}" if attempt.builds else ""
    return describe(conflict) or f"it does not solve{beside} on Python {attempt.python}"
