"""Environment markers on the packages that gpuenv picks itself.

uv weighs a marker once it is given a Python. A framework or an add-on is picked before the Python is, so the Pythons
are first put into groups that agree on those markers, and each group is a request of its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from packaging.requirements import Requirement

from gpuenv.model.machine.tags import marker_environment
from gpuenv.model.release import Release
from gpuenv.model.request import Request, altered, name_of
from gpuenv.project.specs.parsing import is_framework_part, parse_request
from gpuenv.rules.recipes import is_addon
from gpuenv.tables import settings

Pythons = tuple[Release, ...]
_LAST_MINOR = 30


def holds(requirement: Requirement, pythons: Iterable[Release], platform: str) -> bool:
    """Whether the requirement applies on any of the Pythons."""
    marker = requirement.marker
    return not marker or any(marker.evaluate(marker_environment(python, platform)) for python in pythons)


def shapes_the_stack(name: str, request: Request) -> bool:
    """Whether gpuenv acts on a requirement of this name before uv sees it."""
    return (
        is_framework_part(name)
        or is_addon(name)
        or name in (*request.from_source, *settings("torch")["implied_extras"])
    )


@cache
def _pythons_by_preference() -> Pythons:
    """Return the newest Python up to the ceiling, then the older ones, and then those above it."""
    floor, ceiling = (Release.parse(settings("python")[key]).minor for key in ("floor", "ceiling"))
    return tuple(Release(3, minor) for minor in (*range(ceiling, floor - 1, -1), *range(ceiling + 1, _LAST_MINOR)))


def usable_pythons(request: Request) -> Pythons:
    """Return the Pythons that both gpuenv and the request allow, best first. Some have yet to be released."""
    return tuple(filter(request.allows_python, _pythons_by_preference()))


def allowed_pythons(request: Request) -> Pythons:
    """Return the Pythons that markers are held against, best first. There is always one."""
    newest = Release(3, _pythons_by_preference()[0].minor + 1)
    usual, usable = tuple(python for python in _pythons_by_preference() if python <= newest), usable_pythons(request)
    return tuple(python for python in usable if python in usual) or usable[:1] or usual


def python_groups(
    requirements: Iterable[Requirement], request: Request, platform: str, preferred: Release | None = None
) -> list[Pythons]:
    """The request's Pythons, grouped by which of the requirements apply on them, the likeliest group first.

    A group that loses a package is left out: the Python is not chosen so as to escape a requirement.
    """
    conditional = [r for r in requirements if r.marker and shapes_the_stack(name_of(r), request)]
    groups: dict[tuple[Requirement, ...], list[Release]] = {}
    for python in sorted(allowed_pythons(request), key=lambda python: python != preferred):
        groups.setdefault(tuple(r for r in conditional if holds(r, [python], platform)), []).append(python)
    counts = {applying: len(set(map(name_of, applying))) for applying in groups}
    return [tuple(group) for applying, group in groups.items() if counts[applying] == max(counts.values())]


def limited_to(pythons: Sequence[Release], request: Request) -> str | None:
    """The request's Python, narrowed to one of its groups."""
    others = sorted(set(allowed_pythons(request)) - set(pythons))
    if not others:
        return request.python
    low, high = min(pythons), max(pythons)
    if low == high:
        return str(low)
    parts = [f"!={other}.*" for other in others if low < other < high]
    parts += [f">={low}"] * (others[0] < low) + [f"<3.{high.minor + 1}"] * (others[-1] > high)
    return str(request.python_specifier & ",".join(parts))


def decided(request: Request, pythons: Sequence[Release], platform: str) -> Request:
    """The request as it stands on one group of Pythons, with no marker left on what shapes the stack."""
    request = request.without(str(r) for r in request.requirements if not holds(r, pythons, platform))
    requirements, cuda = [], request.cuda
    for requirement in request.requirements:
        if requirement.marker and shapes_the_stack(name_of(requirement), request):
            requirement = altered(requirement, marker=None)
            if is_framework_part(name_of(requirement)):
                read = parse_request([str(requirement)], cuda=cuda, partial=True)
                requirement, cuda = read.requirements[0], read.cuda
        requirements.append(requirement)
    return replace(request, requirements=tuple(dict.fromkeys(requirements)), cuda=cuda)


def cases(request: Request, platform: str, preferred: Release | None = None) -> Iterator[Request]:
    """The requests to try in turn. There is one, unless markers pin the stack differently for different Pythons."""
    for pythons in python_groups(request.requirements, request, platform, preferred):
        yield replace(decided(request, pythons, platform), python=limited_to(pythons, request))


def about_markers(
    asked: Request, case: Request, python: Release, platform: str, others: Iterable[str]
) -> Iterator[str]:
    """Name each package that was asked for only under markers that hold neither here nor on the `others` platforms."""
    applying = case.on(python, platform).names()
    applying += [name for other in others if other != platform for name in asked.on(python, other).names()]
    for name in asked.names():
        if name not in applying:
            markers = " or ".join(str(r.marker) for r in asked.requirements if name_of(r) == name)
            yield f"{name} is asked for only where {markers}, which is not so for Python {python} on {platform}."
