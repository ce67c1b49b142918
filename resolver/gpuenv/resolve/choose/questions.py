"""Asking uv for the newest releases of the named packages, with the frameworks left open."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from gpuenv.backends.problems import Dates, WheelProblem
from gpuenv.backends.uv.resolving import Resolved
from gpuenv.graphs import reachable
from gpuenv.model.build import FRAMEWORKS, Build
from gpuenv.model.names import pypi_name, spec_name
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.model.versions import pin_of
from gpuenv.packages.registry import BY_NAME
from gpuenv.resolve.candidates import Candidates
from gpuenv.resolve.context import Context
from gpuenv.resolve.open_problem import implied_extras, open_problem
from gpuenv.resolve.solve.cutoff import cutoff
from gpuenv.rules.recipes import is_addon, recipe_for
from gpuenv.tables import settings


def chosen_by_uv(request: Request) -> list[str]:
    """Return the named packages whose releases come from the index, in the user's order.

    A framework and its companions are left out, as they follow from a build, and so is all that gpuenv compiles.
    """
    of_builds = {name for framework in BY_NAME.values() for name in (framework.name, *framework.companions)}

    def has_wheels(name: str) -> bool:
        if is_addon(name) or name in settings("torch")["compiled_dependents"]:
            return request.source != "conda" and bool(recipe_for(name).wheels or not is_addon(name))
        return True

    return [
        name
        for name in request.names()
        if name not in of_builds and name not in request.from_source and not request.url(name) and has_wheels(name)
    ]


@dataclass(frozen=True)
class Answer:
    python: Release
    wheels: dict[str, Resolved]

    def version(self, name: str) -> Version | None:
        """Return a package's version without a local part such as `+cu121`, which no bound may have."""
        return Version(Version(self.wheels[name].version).public) if name in self.wheels else None

    def frameworks(self) -> dict[str, tuple[str, ...]]:
        """Return each framework that is among the packages, with those that need it."""
        present = {pypi_name(name): each.needed_by for name, each in self.wheels.items() if not each.replaced_by}
        return {name: users for name, users in present.items() if name in FRAMEWORKS}

    def dependents(self) -> set[str]:
        """Return the packages that need a framework, however indirectly."""
        direct = (user for users in self.frameworks().values() for user in users)
        return reachable(direct, lambda name: self.wheels[name].needed_by if name in self.wheels else ())

    def is_compiled(self, name: str) -> bool:
        return self.wheels[name].has_compiled_wheel


def limits_of(build: Build, candidates: Candidates) -> dict[str, str]:
    """Return what gpuenv's tables require of the named packages beside a build, each with a clause on why."""
    if build not in candidates.limits:
        candidates.limits[build] = _read_limits(build, candidates)
    return candidates.limits[build]


def _read_limits(build: Build, candidates: Candidates) -> dict[str, str]:
    request, addons = candidates.request, candidates.addons
    limits = {
        str(bound.requirement): f"{build.framework} {build.version} needs {bound.requirement}: {bound.reason}"
        for bound in BY_NAME[build.framework].bounds(build, request)
    }
    # A named source that will turn out to be an add-on has its limits for the cards already.
    sources = (recipe_for(name) for name in request.names() if name in settings("builds"))
    early = [replace(recipe, limits=[each for each in recipe.limits if not each.cuda]) for recipe in sources]
    for recipe in (*addons.recipes, *early) if build.framework == "torch" else ():
        limits |= {
            recipe.name + each.require: f"a later release {each.reason}" for each in addons.limits(recipe, build)
        }
    return {limit: reason for limit, reason in limits.items() if spec_name(limit) in request.names()}


def question(
    candidates: Candidates, python: Release, allowed: Mapping[str, Sequence[Build]], constraints: Sequence[str]
) -> WheelProblem:
    """Return the question for one Python. `allowed` has each framework's builds, best first.

    A framework that the request lacks is left open: should a package need it, any release will do, the best first.

    uv decides on packages in the order in which they are given, so the frameworks come last. It sees each of their
    releases as an empty wheel, because what a framework needs itself depends on the source of its build.
    """
    context = candidates.context
    request, previous = candidates.request.on(python, context.platform), context.previous
    problem = open_problem(request, python, context, [*FRAMEWORKS, "jaxlib"])
    # What is upgraded may move the rest. What is new to a lock has to suit what the lock has.
    requirements = sorted(
        (*problem.requirements, *implied_extras(candidates.request)),
        key=lambda text: ((name := pypi_name(spec_name(text))) not in previous.upgraded, name not in previous.versions),
    )
    offered: dict[tuple[str, Version], tuple[str, ...]] = {}
    ranges = [_range_of(name, allowed[name], context) for name in candidates.request.frameworks()]
    for name, builds in allowed.items():
        offered |= {(name, build.version): tuple(limits_of(build, candidates)) for build in reversed(builds)}
    preferred = previous.versions | {name: f"{builds[0].version}+stub" for name, builds in allowed.items() if builds}
    return replace(
        problem,
        requirements=(*requirements, *ranges),
        constraints=(*problem.constraints, *constraints),
        offered=tuple((name, str(version), limits) for (name, version), limits in sorted(offered.items())),
        preferred=tuple(sorted(preferred.items())),
        dates=_dates(candidates),
    )


def _range_of(framework: str, builds: Sequence[Build], context: Context) -> str:
    """Return a requirement that admits the releases of these builds, and no other on the index."""
    versions = {build.version for build in builds}
    others = sorted(set(context.histories.of(framework).releases) - versions)
    gaps = "".join(f",!={version}" for version in others if min(versions) < version < max(versions))
    return f"{framework}>={min(versions)},<={max(versions)}{gaps}"


def _dates(candidates: Candidates) -> Dates | None:
    """Return the limit on dates, if there is one. Like the Solve stage's, it spares what is pinned or upgraded."""
    request, context = candidates.request, candidates.context
    if not (day := cutoff(request, context)):
        return None
    spared = [
        name for name in request.names() if pin_of(request.specifier(name)) or not context.last_day(request, name)
    ]
    return Dates(day, tuple((name, None) for name in sorted({*spared, *FRAMEWORKS})))
