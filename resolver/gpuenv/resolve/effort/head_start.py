"""Fetching what a later stage is likely to need, while an earlier one is at work.

All of this only fills the cache, so no answer rests on it.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from gpuenv.backends.problems import Unsatisfiable, WheelProblem
from gpuenv.backends.threads import in_background, side_by_side
from gpuenv.backends.uv.ahead.fetching import fetching
from gpuenv.backends.uv.resolving import Resolved
from gpuenv.model.build import Build
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.packages.plan import Plan
from gpuenv.packages.registry import BY_NAME
from gpuenv.resolve.candidates import is_requested, pythons_in_order
from gpuenv.resolve.context import Context
from gpuenv.resolve.open_problem import implied_extras, open_problem
from gpuenv.resolve.solve.cutoff import days_late
from gpuenv.rules.eligibility import is_eligible

_THIS_MACHINE = ("127.0.0.1", "::1", "localhost")
"""An index that is served from here loads too soon for a head start to be of use."""
_MOST_BUILDS = 4
"""For so many builds of a framework, the requirements are read ahead."""


def load_channels(request: Request, context: Context) -> None:
    """Bring conda's index up to date if it has expired, and meanwhile start to fetch what the wheels will need."""
    channels = context.channels
    is_slow = channels.will_fetch(context.platform) and urlsplit(channels.index_urls[0]).hostname not in _THIS_MACHINE
    if not is_slow or request.urls() or request.source == "conda" or context.http.freshness.refresh:
        return
    listings = [context.wheel_builds(name, request) for name in request.frameworks() or ["torch"]]
    # Whatever goes wrong on these threads goes wrong again for the real questions, which report it.
    in_background(lambda: _start_uv(request, _likeliest(listings[0](), request, context), context))
    for listing in listings:
        in_background(partial(_read_requirements, listing, request, context))
    context.releases("cuda-nvcc")


def _likeliest(builds: list[Build], request: Request, context: Context) -> list[Build]:
    """Return a build of each release that is requested and runs, the newest first, but those of a later day last."""
    requested = (build for build in builds if is_requested(build, request))
    running = {build.version: build for build in requested if is_eligible(build, context.targets, request.policy)}
    newest_first = (running[version] for version in sorted(running, reverse=True))
    return sorted(newest_first, key=lambda build: days_late(build, request, context))


def _start_uv(request: Request, builds: list[Build], context: Context) -> None:
    """Have uv work on the request with the first of the builds, and the best Python for that, until the solve ends.

    The Choose stage leaves out what a framework needs, and what is later than a project's day. This run has both
    ready for the Solve stage.
    """
    best = next(iter(builds), None)
    pythons = (python for python in pythons_in_order(request, context) if not best or python in best.pythons)
    if not (python := next(pythons, None)):
        return
    problem = open_problem(request, python, context, [best.framework] if best else [])
    framework = [f"{best.framework}<={best.version}"] if best and (request.frameworks() or not request.no_torch) else []
    problem = replace(
        problem,
        requirements=(*problem.requirements, *framework, *implied_extras(request)),
        constraints=(*problem.constraints, *context.repairs.constraints),
    )
    context.head_start.enter(fetching(problem, context.http))


def _read_requirements(listing: Callable[[], list[Build]], request: Request, context: Context) -> None:
    """Make a plan for each of a framework's likeliest builds. For some, that has to read a wheel's requirements."""

    def plan(build: Build) -> None:
        BY_NAME[build.framework].add_to(Plan(), build, build.pythons[-1], request, context.http)

    side_by_side(plan, _likeliest(listing(), request, context)[:_MOST_BUILDS])


def read_outlines_ahead(wheels: dict[str, Resolved], python: Release, context: Context) -> None:
    """Start to look into the compiled wheels of an answer, as the Repair stage will if they end up in the lock."""
    # A project's releases move again when its date is applied.
    if context.cpu or context.offline or context.project:
        return
    machine = WheelProblem((), python, context.platform, context.glibc)
    compiled = [name for name, found in wheels.items() if found.has_compiled_wheel and not found.replaced_by]
    # Without its hash on the index, a wheel would have to be downloaded just to be named.
    hashed = [name for name in compiled if "sha256" in wheels[name].entry.get("wheels", [{}])[0].get("hashes", ())]
    with suppress(Unsatisfiable):
        context.examiner.read_ahead([context.wheels.package(name, wheels, machine, ()) for name in hashed])
