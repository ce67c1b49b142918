"""What uv means when it says that there is no solution."""

import re

from gpuenv.backends.problems import names_in
from gpuenv.model.outcome import Conflict, Dependency, Failure

_DEPENDS = re.compile(
    r"([\w.-]+)(?:\[\S*\])?(\S*) depends on ([\w.-]+)(?:\[\S*\])?(?:\{[^}]*\})?([<>=!~][\w<>=!~.,*+]*\w)"
)
_UNKNOWN = re.compile(r"([\w.-]+) was not found in the package registry")
_NO_RELEASE = re.compile(r"there (?:is|are) no versions? of ([\w.-]*\w)|only ([\w.-]*\w)\S* is available")
_NO_WHEELS = re.compile(r"no (usable )?wheels|requested Python version")


def read_conflict(log: str) -> Conflict:
    return Conflict(
        failure=Failure.WHEELS,
        names=names_in(log),
        dependencies=tuple(Dependency(*found) for found in _DEPENDS.findall(log)),
        unknown=frozenset(_UNKNOWN.findall(log)),
        without_release=frozenset(map("".join, _NO_RELEASE.findall(log))),
        hidden_by_date=names_in("\n".join(line for line in log.splitlines() if "exclude-newer" in line)),
        lacks_wheels=bool(_NO_WHEELS.search(log)),
        log=log,
    )
