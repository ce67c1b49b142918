"""The source distributions that uv is likely to stop at next. Each stop means starting it over."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from packaging.version import Version

from gpuenv.backends.index.history import Histories, Published
from gpuenv.backends.index.http import Http
from gpuenv.backends.problems import WheelProblem
from gpuenv.backends.uv.families import families
from gpuenv.backends.uv.messages import BuildNeeded
from gpuenv.backends.uv.resolving import Question, asking
from gpuenv.model.machine.tags import marker_environment
from gpuenv.model.request import name_of, read_requirement
from gpuenv.model.versions import pin_of
from gpuenv.rules.recipes import is_addon

_MOST_AHEAD = 32


def pinned_sources(problem: WheelProblem, histories: Histories) -> Iterator[tuple[str, str]]:
    """Return the name and version of each pin that comes only as source, and that is uv's to read."""
    machine = marker_environment(problem.python, problem.platform)
    applying = (r for r in map(read_requirement, problem.requirements) if not r.marker or r.marker.evaluate(machine))
    pins = {name_of(r): pin for r in applying if (pin := pin_of(r.specifier))}
    return sources_among(pins.items(), problem, histories)


def sources_among(
    releases: Iterable[tuple[str, Version | str]], problem: WheelProblem, histories: Histories
) -> Iterator[tuple[str, str]]:
    """Yield the name and version of each of the releases that comes only as source, and that is uv's to read."""
    others = {name for name, *_ in (*problem.provided, *problem.offered)}
    others |= {*problem.excluded, *problem.compiled, *problem.wheels_only, *families()}
    others |= {name_of(read_requirement(text)) for text in problem.overrides}
    releases = [(name, version) for name, version in releases if name not in others]
    histories.fetch(name for name, _ in releases)
    for name, version in releases:
        if (release := histories.of(name).get(version)) and _is_source(release, problem) and not is_addon(name):
            yield name, release.version


def earlier_sources(name: str, seen: Sequence[str], problem: WheelProblem, histories: Histories) -> list[str]:
    """Return the releases that come next for a uv that is going back through a package's sources.

    `seen` has those at which it has stopped so far. Each further stop doubles the number.
    """
    if len(seen) < 2 or (oldest := Version(seen[-1])) > Version(seen[-2]):
        return []
    earlier = [
        release.version
        for version, release in reversed(histories.of(name).releases.items())
        if version < oldest and not (version.is_prerelease or release.yanked) and _is_source(release, problem)
    ]
    return earlier[: min(2 ** len(seen), _MOST_AHEAD)]


def _is_source(release: Published, problem: WheelProblem) -> bool:
    return release.has_source and not release.tags_for(problem.platform)


def need_of(name: str, version: str, problem: WheelProblem, http: Http) -> BuildNeeded | None:
    """Ask uv about one release alone. Return None if it can do without a build, since the metadata is static.

    Raises Unsatisfiable if what the release then needs does not solve.
    """
    alone = WheelProblem((f"{name}=={version}",), problem.python, problem.platform, problem.glibc)
    with asking(Question(alone, ()), http) as (run, _):
        try:
            run([]).output()
        except BuildNeeded as need:
            return need if need.name == name else None
    return None
