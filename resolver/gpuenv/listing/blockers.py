"""The newest release of a package, and what keeps a solve from it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version
from rattler import MatchSpec, VersionSpec
from rattler import Version as CondaVersion

from gpuenv.backends.archives import published_requirements
from gpuenv.backends.index.files import on_mirror
from gpuenv.errors import ExternalError
from gpuenv.lock.graph import Graph, Node
from gpuenv.lock.lock import Lock
from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.machine.tags import marker_environment
from gpuenv.model.names import pypi_name, spec_name
from gpuenv.model.request import CONDA_PREFIX, name_of
from gpuenv.model.versions import as_version
from gpuenv.packages.registry import BY_NAME
from gpuenv.resolve.availability import Availability
from gpuenv.resolve.context import Context
from gpuenv.resolve.held_back import why_not_installable
from gpuenv.resolve.parts.solution import Solution
from gpuenv.rules.recipes import recipe_for


def is_later(version: str, than: str) -> bool:
    """Compare two versions as pip does, or as conda does if pip cannot read them. A local label does not count."""
    first, second = as_version(version), as_version(than)
    if first and second:
        return Version(first.public) > Version(second.public)
    return CondaVersion(version) > CondaVersion(than)


def newest_release(node: Node, lock: Lock, context: Context) -> str | None:
    """Return the newest final release on a package's source, or None if no index tells."""
    name = pypi_name(node.name)
    if lock.request.url(name) or name in lock.request.folders or node.manager == "editable":
        return None
    try:
        # A framework may move from conda to PyPI, unless the request keeps it there.
        if node.manager == "conda" and (name not in FRAMEWORKS or lock.request.source == "conda"):
            versions: list[Any] = [record.version for record in context.channels.records(node.name, lock.platform)]
            final = [each for each in versions if not ((parsed := as_version(str(each))) and parsed.is_prerelease)]
            return str(max(final)) if final else None
        history, locked = context.histories.of(name), as_version(node.version)
    except ExternalError:
        if context.offline:
            return None
        raise
    # What PyPI has under the name of a package from elsewhere may be another project.
    is_the_same = name in FRAMEWORKS or (locked and history.get(locked.public) and not recipe_for(name).revisions)
    final = [version for version, release in history.releases.items() if not (version.is_prerelease or release.yanked)]
    return str(max(final)) if is_the_same and final else None


def pins_against(node: Node, version: str, lock: Lock) -> list[str]:
    """Return the specs of the request that rule out a version of a package."""
    name, request = pypi_name(node.name), lock.request.on(lock.python, lock.platform)
    if node.name == "python" and version not in request.python_specifier:
        return [f"Python {request.python}"]
    ranges = (*request.requirements, *request.constraints, *request.overrides) if as_version(version) else ()
    pins = [f"{name}{r.specifier}" for r in ranges if name_of(r) == name and not r.specifier.contains(version, True)]
    for spec in request.conda if node.manager == "conda" else ():
        if spec_name(spec) == node.name and not _conda_admits(f"{MatchSpec(spec).version or '*'}", version):
            pins.append(CONDA_PREFIX + spec)
    return list(dict.fromkeys(pins))


def blocker(node: Node, newest: str, solution: Solution, graph: Graph, context: Context) -> str:
    """Return a clause on why a solve that was free to upgrade a package has left it below its newest release."""
    clause = next(_blockers(node, newest, solution, graph, context), "it does not solve with the other packages")
    return clause.replace("(-v shows", "(`gpuenv solve --upgrade -v` shows")


def _blockers(node: Node, newest: str, solution: Solution, graph: Graph, context: Context) -> Iterator[str]:
    lock, name = graph.lock, pypi_name(node.name)
    yield from (f"the request has {pin}" for pin in pins_against(node, newest, lock))
    # What a solution says of held-back packages is about its first part.
    first = solution.lock.parts[0]
    is_first = first.label == lock.label
    if not is_first and (leading := first.platforms[0].versions.get(name)) and not is_later(leading, node.version):
        yield f"it keeps to the version of the part for {first.label}"
    if is_first and solution.why_not_newer and [name] == [build.framework for build in lock.builds[:1]]:
        yield solution.why_not_newer
    for bound in (each for each in lock.additions if each.kind in ("bound", "library") and each.name == name):
        if as_version(newest) and not bound.requirement.specifier.contains(newest, True):
            yield bound.reason
    for build in lock.builds:
        if name in BY_NAME[build.framework].companions:
            yield f"it goes with {build.framework}, which stays at {build.version}"
    for user in graph.users[node]:
        if versions := _range_against(user, node, newest, graph, context):
            yield f"{user.name} {user.version} needs {versions}"
    release = context.histories.of(name).get(newest) if node.manager != "conda" else None
    if (day := lock.request.exclude_newer) and release and (release.date or day) > day:
        yield f"it came after {day} (see --exclude-newer)"
    if release and not Availability(lock.request, context).fits(release, lock.python):
        yield why_not_installable(release, lock.python, lock.platform, context.glibc)
    if is_first:
        yield from (held.reason for held in solution.held_back if held.name == name)
    if node.manager == "conda" and lock.for_gpu and lock.build_of(name):
        yield f"the channels have no CUDA build of {newest}"
    if node.manager == "conda" and node.name in lock.platforms[0].chosen:
        yield "gpuenv matches it to the framework, the targets and the other packages"


def _range_against(user: Node, node: Node, version: str, graph: Graph, context: Context) -> str | None:
    """Return what one package requires of another, if that rules out a version."""
    package = graph.packages.get(user)
    if package and user.manager == "conda" and node.manager == "conda":
        versions = package.dependencies.get(node.name, "*").split()[0]
        return None if _conda_admits(versions, version) else f"{node.name} {versions}"
    if not (package and package.filename.endswith(".whl") and as_version(version)):
        return None
    listed = []
    with suppress(InvalidRequirement, *[ExternalError] * context.offline):
        url = on_mirror(package.url, package.name, context.http)
        listed = list(map(Requirement, published_requirements(url, context.http)))
    machine = marker_environment(graph.lock.python, graph.lock.platform) | {"extra": ""}
    listed = [r for r in listed if name_of(r) == pypi_name(node.name)]
    # The lock does not say which extras were taken, so theirs count only where all of them rule the version out.
    always = [r for r in listed if not r.marker or r.marker.evaluate(machine)]
    candidates = always or [r for r in listed if r.specifier.contains(node.version, True)]
    against = [r for r in candidates if not r.specifier.contains(version, True)]
    return f"{name_of(against[0])}{against[0].specifier}" if against and (always or against == candidates) else None


def _conda_admits(versions: str, version: str) -> bool:
    return VersionSpec(versions).matches(CondaVersion(version))
