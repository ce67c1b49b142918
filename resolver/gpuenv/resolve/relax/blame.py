"""Why a pin had to move, in a clause."""

from __future__ import annotations

import re

from gpuenv.backends.problems import BuildFailed, Unsatisfiable
from gpuenv.model.build import Build
from gpuenv.packages.registry import BY_NAME
from gpuenv.resolve.solve.stack import Attempt

_NEEDS = re.compile(
    r"([\w.-]+)(?:\[\S*\])?(\S*) depends on ([\w.-]+)(?:\[\S*\])?(?:\{[^}]*\})?([<>=!~][\w<>=!~.,*+]*\w)"
)


def built_for(build: Build) -> str:
    return f"it must be the one built for {build.framework} {build.version}"


def why_moved(name: str, failure: Unsatisfiable, attempt: Attempt) -> str:
    if isinstance(failure, BuildFailed):
        return f"{'it' if failure.name == name else failure.name} has no wheel, and building it fails"
    for build in attempt.builds:
        if name in BY_NAME[build.framework].companions:
            return built_for(build)
    needs = _NEEDS.findall(str(failure))
    for user, versions, needed, wanted in sorted(needs, key=lambda need: need[2] != name):
        if name in (user, needed):
            return f"{user}{versions.replace('==', ' ')} needs {needed}{wanted}"
    if failure.half == "source":
        return str(failure)
    if re.search("no (usable )?wheels|requested Python version", str(failure)):
        return f"it, or a package that it needs, has no wheel for Python {attempt.python}"
    return f"it does not solve with {attempt.builds[0]} on Python {attempt.python}"
