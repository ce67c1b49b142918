"""Fetching what a later stage is likely to need, while an earlier one is at work.

All of this only fills the cache, so no answer rests on it.
"""

from __future__ import annotations

from contextlib import ExitStack, suppress
from dataclasses import replace
from threading import Lock
from urllib.parse import urlsplit

from gpuenv.backends.problems import Unsatisfiable, WheelProblem
from gpuenv.backends.threads import in_background
from gpuenv.backends.uv.ahead.fetching import fetching
from gpuenv.backends.uv.resolving import Resolved
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.project.specs.markers import usable_pythons
from gpuenv.resolve.candidates import is_requested
from gpuenv.resolve.context import Context
from gpuenv.resolve.open_problem import open_problem
from gpuenv.rules.eligibility import is_eligible

_THIS_MACHINE = ("127.0.0.1", "::1", "localhost")
"""An index that is served from here loads too soon for a head start to be of use."""


def load_channels(request: Request, context: Context) -> None:
    """Bring conda's index up to date if it has expired, while uv fetches what its first question will need."""
    channels = context.channels
    is_slow = channels.will_fetch(context.platform) and urlsplit(channels.index_urls[0]).hostname not in _THIS_MACHINE
    if not is_slow or request.urls() or request.source == "conda" or context.http.freshness.refresh:
        return
    running, turn, is_loading = ExitStack(), Lock(), True

    def start() -> None:
        problem = _likely_problem(request, context)
        with turn:
            if problem and is_loading:
                running.enter_context(fetching(problem, context.http))

    context.wheel_builds(_framework(request), request)
    # Whatever goes wrong there goes wrong again for the real questions, which report it.
    in_background(start)
    try:
        context.releases("cuda-nvcc")
    finally:
        with turn:
            is_loading = False
            running.close()


def _framework(request: Request) -> str:
    return next(iter(request.frameworks()), "torch")


def _likely_problem(request: Request, context: Context) -> WheelProblem | None:
    """Return the request with the newest of the framework's wheels that runs, and the best Python for that."""
    name = _framework(request)
    requested = (build for build in context.wheel_builds(name, request)() if is_requested(build, request))
    running = [build for build in requested if is_eligible(build, context.targets, request.policy)]
    best = max(running, key=lambda build: build.version, default=None)
    pythons = [python for python in usable_pythons(request) if not best or python in best.pythons]
    if not pythons:
        return None
    python = context.previous.python if context.previous.python in pythons else pythons[0]
    problem = open_problem(request, python, context, [name] if best else [])
    framework = [f"{name}<={best.version}"] if best and (request.frameworks() or not request.no_torch) else []
    return replace(
        problem,
        requirements=(*problem.requirements, *framework),
        constraints=(*problem.constraints, *context.repairs.constraints),
    )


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
