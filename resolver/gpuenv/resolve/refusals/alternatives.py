"""The nearest requests that do solve."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, takewhile

from gpuenv.host.fleet import Fleet
from gpuenv.model.build import Build
from gpuenv.model.machine.driver import branches
from gpuenv.model.request import Request
from gpuenv.model.versions import steps_from, versions_named
from gpuenv.packages.registry import BY_NAME
from gpuenv.packages.torch.companions import is_compiled_dependent
from gpuenv.project.specs.parsing import or_torch
from gpuenv.resolve.choose.choices import choose_and_solve
from gpuenv.resolve.notes import nvidia_channel_may_help, on_torch_index
from gpuenv.resolve.refusals.clash import project_of
from gpuenv.resolve.refusals.refusal import Alternative
from gpuenv.resolve.search import Search
from gpuenv.resolve.solve.nvcc import has_nvcc
from gpuenv.resolve.solve.stack import Solved
from gpuenv.rules.ranking import suits_gpus
from gpuenv.rules.recipes import recipe_for
from gpuenv.tables import settings
from gpuenv.wording import listing

MOST = 3


def offer(what: str, changed: Request, search: Search, fleet: Fleet | None = None) -> Alternative | None:
    """Return an alternative for a variant of the search's request or fleet, if its very arguments solve."""
    fleet = fleet or search.context.fleet
    request = search.as_asked(changed)
    if request.no_torch and not (request.specs or request.folders):
        return None
    request = or_torch(request)
    _, solved = choose_and_solve(request, search.context.for_fleet(fleet))
    if solved is None:
        return None
    builds = listing(solved.builds) if solved.builds else f"Python {solved.attempt.python}"
    return Alternative(f"{what}: {builds}", (*request.args(), *fleet.args()), solved=True)


def alternatives(search: Search, clashing: list[str]) -> list[Alternative]:
    suggestions = []
    if not search.builds.runnable and (builds := on_torch_index(search)):
        best = max(builds, key=lambda build: (build.version, build.cuda))
        args = (*replace(search.asked, torch_index=settings("torch")["index"]).args(), *search.context.fleet.args())
        suggestions.append(Alternative(f"Not tried, as it needs another source: {best}", args, solved=False))
    with_nvcc = nvcc_alternatives(search)
    suggestions += [alternative for alternative in with_nvcc if not alternative.solved]
    solved = islice(_distinct(_solved(search, clashing)), MOST - len(suggestions))
    return [*solved, *(alternative for alternative in with_nvcc if alternative.solved), *suggestions]


def nvcc_alternatives(search: Search) -> list[Alternative]:
    """For a request that lacks only an nvcc: the machine's own toolkit, and NVIDIA's channel."""
    wanting = [] if search.builds.eligible else _wanting_only_nvcc(search)
    toolkits = (_with_machine_toolkit(*pair, search) for pair in wanting[:MOST])
    found = list(islice(filter(None, toolkits), 1))
    exact = any(recipe.exact_nvcc for recipe in search.builds.addons.recipes)
    if on_channel := next((pair for pair in wanting if nvidia_channel_may_help(*pair, exact=exact)), None):
        build, request = on_channel
        args = (
            *replace(search.as_asked(request), channels=(*request.channels, "nvidia")).args(),
            *search.context.fleet.args(),
        )
        nvcc = build.cuda if nvidia_channel_may_help(build, request) else build.cuda.major
        what = f"Not tried, as it needs another source: {build}, with nvcc {nvcc} from NVIDIA's channel"
        found.append(Alternative(what, args, solved=False))
    return found


def _wanting_only_nvcc(search: Search) -> list[tuple[Build, Request]]:
    """The builds that run and would have the add-ons but for an nvcc, nearest first, each with its request.

    If none of them was asked for, they are of other releases, nearer to the request than any that has its nvcc.
    """

    def wants_nvcc(build: Build, among: Search) -> bool:
        return bool((mismatch := among.builds.mismatch(build)) and mismatch.for_want_of_nvcc)

    if search.framework != "torch" or not search.builds.addons.recipes or search.builds.addons.beyond_the_gpu():
        return []
    if requested := [build for build in search.builds.runnable if wants_nvcc(build, search)]:
        return [(build, search.request) for build in requested]
    free = _with_any_version(search)
    wider = Search(free, search.context)
    nearer = takewhile(
        lambda build: build not in wider.builds.eligible, _nearest_first(wider.builds.runnable, wider, search)
    )
    return [(b, free.with_specifier("torch", f"=={b.version}")) for b in nearer if wants_nvcc(b, wider)]


def _with_machine_toolkit(build: Build, request: Request, search: Search) -> Alternative | None:
    what = f"With the CUDA {build.cuda} toolkit on the machine, as NVIDIA's installer or a cluster's module gives it"
    found = offer(what, replace(request, nvcc=build.cuda), search)
    return found and replace(found, for_other_machine=True)


def _distinct(found: Iterator[Alternative | None]) -> Iterator[Alternative]:
    seen = set()
    for alternative in found:
        if alternative and alternative.args not in seen:
            seen.add(alternative.args)
            yield alternative


def _solved(search: Search, clashing: list[str]) -> Iterator[Alternative | None]:
    request, context = search.request, search.context
    for what, looser in _one_option_less(request):
        yield offer(what, looser, search)
    for name in sorted(request.frameworks(), key=lambda name: name != search.framework):
        yield from _nearest_versions(Search(search.asked, context, name, search.choice))
    for spec in clashing:
        name = project_of(spec)
        if not spec.startswith("conda:") and request.specifier(name):
            yield offer(f"With any version of {name}", request.with_specifier(name, ""), search)
    if not search.fits_the_machines:
        yield with_other_driver(search, context.fleet)
        if search.framework and not request.allow_ptx_jit:
            jit = replace(request, allow_ptx_jit=True)
            yield offer("Through PTX, which the driver compiles slowly at first use", jit, search)
    if clashing:
        yield offer(f"Without {listing(list(map(project_of, clashing)))}", request.without(clashing), search)


def _one_option_less(request: Request) -> Iterator[tuple[str, Request]]:
    if request.strict_driver:
        yield ("With minor-version compatibility", replace(request, strict_driver=False))
    if request.source != "auto":
        yield "From the other source", replace(request, source="auto")
    if request.cuda:
        yield "With another CUDA", replace(request, cuda=None)
    if request.python:
        yield "With another Python", replace(request, python=None)


def _with_any_version(search: Search) -> Request:
    """The request with the framework's version left open, and those of the packages that move with it."""
    request, framework = search.request, search.framework
    free = request.with_specifier(framework, "")
    for name in request.names():
        of_torch = is_compiled_dependent(name, request) or recipe_for(name).wheels
        if of_torch if framework == "torch" else name in BY_NAME[framework].companions:
            free = free.with_specifier(name, "")
    return free


def _nearest_first(builds: list[Build], wider: Search, search: Search) -> list[Build]:
    """Sort the builds of a wider search by how many releases lie between each and what `search` asked for."""
    asked = search.request.specifier(search.framework)
    anchors = {build.version for build in search.builds.requested} or versions_named(asked)
    steps = steps_from(anchors, (build.version for build in wider.builds.published))
    return sorted(builds, key=lambda build: (not suits_gpus(build, search.context.targets), steps(build.version)[0]))


def _nearest_versions(search: Search) -> Iterator[Alternative | None]:
    """The nearest release that solves, and for torch the nearest that also has an nvcc. Its companions move with it."""
    request, context, framework = search.request, search.context, search.framework
    if not any(map(request.specifier, (framework, *BY_NAME[framework].companions))):
        return
    free = _with_any_version(search)

    def nearest(base: Request, need_nvcc: bool) -> Solved | None:
        wider = Search(base, context, framework)
        builds = [build for build in wider.builds.eligible if not need_nvcc or has_nvcc(build, context)]
        return wider.run(_nearest_first(builds, wider, search))

    for what, need_nvcc in (
        ("The nearest that runs", False),
        ("The nearest that can also build extensions", True),
    ):
        # The user's other choices are kept if they can be.
        for base in dict.fromkeys((free, replace(free, python=None, cuda=None, source="auto"))):
            if solved := nearest(base, need_nvcc):
                pinned = base.with_specifier(
                    framework, f"=={next(b.version for b in solved.builds if b.framework == framework)}"
                )
                yield offer(what, pinned, search)
                if solved.has_nvcc or framework != "torch":
                    return
                break
        else:
            return


def with_other_driver(search: Search, fleet: Fleet) -> Alternative | None:
    """The nearest driver branch on which the request solves as it stands."""
    current = min(target.effective_driver.branch for target in fleet.targets)
    if not any(target.driver for target in fleet.targets):
        return None
    for driver in sorted(branches(), key=lambda branch: (branch.branch < current, abs(branch.branch - current))):
        if found := offer(f"With driver {driver}", search.request, search, replace(fleet, driver=driver)):
            return replace(found, for_other_machine=True)
    return None
