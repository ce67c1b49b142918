"""The nearest requests that do solve."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice, takewhile

from packaging.requirements import Requirement
from packaging.version import Version

from gpuenv.host.fleet import Fleet
from gpuenv.lock.lock import Lock
from gpuenv.model.brief import Brief
from gpuenv.model.build import Build
from gpuenv.model.machine.driver import branches
from gpuenv.model.release import Release
from gpuenv.model.request import CONDA_PREFIX, Request
from gpuenv.model.versions import pin_of, steps_from, versions_named
from gpuenv.packages.registry import BY_NAME
from gpuenv.packages.torch.companions import COMPANIONS, is_compiled_dependent
from gpuenv.project.specs.parsing import is_framework_part, or_torch
from gpuenv.resolve.candidates import Candidates
from gpuenv.resolve.effort.budget import GaveUp
from gpuenv.resolve.notes import nvidia_channel_may_help
from gpuenv.resolve.open_problem import usable_cudas
from gpuenv.resolve.refusals.clash import package_meant, project_of
from gpuenv.resolve.refusals.refusal import Alternative
from gpuenv.resolve.refusals.restating import restated
from gpuenv.resolve.repair.loop import solve_and_repair
from gpuenv.resolve.search import Search
from gpuenv.resolve.solve.nvcc import has_nvcc
from gpuenv.resolve.solve.stack import Solved, version_in
from gpuenv.rules.ranking import suits_gpus
from gpuenv.rules.recipes import recipe_for
from gpuenv.tables import settings
from gpuenv.wording import listing

MOST_OFFERS = 3
_RECENT_GLIBC = Release(2, 39)


def offer(what: str, changed: Request, search: Search, fleet: Fleet | None = None) -> Alternative | None:
    """Return an alternative for a variant of the search's request or fleet, if its very arguments solve."""
    elsewhere = fleet is not None or changed.nvcc != search.request.nvcc
    fleet = fleet or search.context.fleet
    request = search.as_asked(changed)
    if request.no_torch and not (request.specs or request.folders):
        return None
    request = or_torch(request)
    if not (stated := _as_stated(request, search)) or not (
        lock := solve_and_repair(request, search.context.for_fleet(fleet)).lock
    ):
        return None
    if search.context.project:
        # The pins will lead to other builds than those of this lock.
        is_new = elsewhere or stated != replace(search.context.project.brief, relax=True)
        return (
            Alternative(what, (*stated.args(), *fleet.args()), solved=True, for_other_machine=elsewhere)
            if is_new
            else None
        )
    freed = [name for name in request.names() if search.asked.specifier(name) and not request.specifier(name)]
    what = f"{what}: {what_runs(lock, request, freed)}"
    return Alternative(what, (*request.args(), *fleet.args()), solved=True, for_other_machine=elsewhere)


def what_runs(lock: Lock, request: Request, freed: Collection[str] = ()) -> str:
    """Return the main packages of an offer's lock, in words. Those `freed` from a range may have moved far."""
    moved = (package for package in map(lock.find, freed) if package and not is_framework_part(package.name))
    named = (package for package in lock.gpu_packages if package.name in set(request.names()) - set(COMPANIONS))
    shown = dict.fromkeys([*(f"{package.name} {package.version}" for package in moved), *map(str, named)])
    return listing([*list(shown)[:2], *lock.builds]) or f"Python {lock.python}"


def _as_stated(changed: Request, search: Search) -> Request | Brief | None:
    """Return what to put on the command line for a variant of the search's request."""
    project = search.context.project
    return restated(project.brief, search.asked, changed) if project else changed


def untried(what: str, changed: Request | Brief, search: Search, source: str = "another source") -> Alternative:
    """Return an alternative that gpuenv may not solve, since it needs a source that the user has not named."""
    stated = _as_stated(changed, search) if isinstance(changed, Request) else changed
    args = (*(stated or changed).args(), *search.context.fleet.args())
    return Alternative(f"Not tried, as it needs {source}: {what}", args, solved=False)


def alternatives(search: Search, clashing: list[str]) -> list[Alternative]:
    """Return the requests to offer in place of one that is refused. `clashing` are its specs that are at fault."""
    others = nvcc_alternatives(search)
    if not search.builds.runnable and (builds := search.builds.on_torch_index()):
        with_index = replace(search.asked, torch_index=settings("torch")["index"])
        others.insert(0, untried(str(builds[0]), with_index, search))
    solved: dict[tuple[str, ...], Alternative] = {}
    for found in filter(None, _solved(search, clashing)):
        solved.setdefault(found.args, found)
        if len(solved) + sum(not other.solved for other in others) >= MOST_OFFERS:
            break
    if not solved:
        others += filter(None, (_with_newer_glibc(search), _on_torch_index_for_arm(search)))
    return sorted([*solved.values(), *others], key=lambda alternative: not alternative.solved)


def nvcc_alternatives(search: Search) -> list[Alternative]:
    """Return the ways out for a request that lacks only an nvcc: the machine's own toolkit, and NVIDIA's channel."""
    wanting = [] if search.builds.eligible else _wanting_only_nvcc(search)
    what = "With the CUDA {} toolkit on the machine, as NVIDIA's installer or a cluster's module gives it"
    toolkits = (
        offer(what.format(b.cuda), replace(request, nvcc=b.cuda), search) for b, request in wanting[:MOST_OFFERS]
    )
    found = list(islice(filter(None, toolkits), 1))
    exact = any(recipe.exact_nvcc for recipe in search.builds.addons.recipes)
    if on_channel := next((pair for pair in wanting if nvidia_channel_may_help(*pair, exact=exact)), None):
        build, request = on_channel
        with_channel = replace(search.as_asked(request), channels=(*request.channels, "nvidia"))
        nvcc = build.cuda if nvidia_channel_may_help(build, request) else build.cuda.major
        found.append(untried(f"{build}, with nvcc {nvcc} from NVIDIA's channel", with_channel, search))
    return found


def _wanting_only_nvcc(search: Search) -> list[tuple[Build, Request]]:
    """Return the builds that run and would have the add-ons but for an nvcc, nearest first, each with its request.

    If none of them was asked for, they are of other releases, nearer to the request than any that has its nvcc.
    """

    def wants_nvcc(build: Build, among: Candidates) -> bool:
        return bool((mismatch := among.mismatch(build)) and mismatch.for_want_of_nvcc)

    if search.framework != "torch" or not search.builds.addons.recipes or search.builds.addons.beyond_the_gpu():
        return []
    if requested := [build for build in search.builds.runnable if wants_nvcc(build, search.builds)]:
        return [(build, search.request) for build in requested]
    wider = Candidates(_with_any_version(search), search.context)
    nearer = takewhile(lambda build: build not in wider.eligible, _nearest_first(wider.runnable, search))
    return [(b, wider.request.with_specifier("torch", f"=={b.version}")) for b in nearer if wants_nvcc(b, wider)]


def _solved(search: Search, clashing: list[str]) -> Iterator[Alternative | None]:
    request, context = search.request, search.context
    if meant := {spec: real for spec in clashing if (real := package_meant(spec))}:
        rest, packages = request.without(meant), list(meant.values())
        requirements = (*rest.requirements, *(Requirement(name.lower()) for name in packages))
        yield offer(f"With {listing(packages)}", replace(rest, requirements=requirements), search)
    for what, looser in _one_option_less(request):
        yield offer(what, looser, search)
    for name in sorted(request.frameworks(), key=lambda name: name != search.framework):
        with suppress(GaveUp):
            yield from _nearest_versions(Search(search.asked, context, name, search.choice))
    for spec in clashing:
        name = project_of(spec)
        if not spec.startswith(CONDA_PREFIX) and request.specifier(name):
            yield offer(f"With any version of {name}", request.with_specifier(name, ""), search)
    if not search.fits_the_machines:
        yield with_other_driver(search, context.fleet)
        jit = replace(request, allow_ptx_jit=True)
        if search.framework and jit != request and Search(jit, context, search.framework).fits_the_machines:
            yield offer("Through PTX, which the driver compiles slowly at first use", jit, search)
    if clashing:
        yield offer(f"Without {listing(list(map(project_of, clashing)))}", request.without(clashing), search)


def _one_option_less(request: Request) -> Iterator[tuple[str, Request]]:
    if request.strict_driver:
        yield "With minor-version compatibility", replace(request, strict_driver=False)
    if request.source != "auto":
        yield "From the other source", replace(request, source="auto")
    if request.cuda:
        yield "With another CUDA", replace(request, cuda=None)
    if request.python:
        yield "With another Python", replace(request, python=None)


def _with_any_version(search: Search) -> Request:
    """Return the request with the versions left open of the framework and of the packages that move with it."""
    request, framework = search.request, search.framework
    moving = BY_NAME[framework].companions
    if framework == "torch":
        moving = tuple(
            name for name in request.names() if is_compiled_dependent(name, request) or recipe_for(name).wheels
        )
    return request.with_specifiers(dict.fromkeys((framework, *moving), ""))


def _nearest_first(builds: list[Build], search: Search) -> list[Build]:
    """Sort builds by how many releases lie between each and what the search asked for."""
    asked = search.request.specifier(search.framework)
    anchors = {build.version for build in search.builds.requested} or versions_named(asked)
    steps = steps_from(anchors, (build.version for build in (*search.builds.published, *builds)))
    return sorted(builds, key=lambda build: (not suits_gpus(build, search.context.targets), steps(build.version)[0]))


def _nearest_versions(search: Search) -> Iterator[Alternative | None]:
    """Yield the nearest release that solves, and for torch also the nearest that has an nvcc."""
    request, context, framework = search.request, search.context, search.framework
    if not any(map(request.specifier, (framework, *BY_NAME[framework].companions))):
        return
    free = _with_any_version(search)

    def nearest(*, need_nvcc: bool) -> tuple[Request, Solved] | None:
        # The user's other choices are kept if they can be.
        any_cuda = replace(free, cuda=None)
        for base in dict.fromkeys((free, any_cuda, replace(any_cuda, python=None, source="auto"))):
            wider = Search(base, context, framework)
            builds = [build for build in wider.builds.eligible if not need_nvcc or has_nvcc(build, context)]
            if solved := wider.run(_nearest_first(builds, search)):
                version = next(build.version for build in solved.builds if build.framework == framework)
                # What was pinned and has moved along is pinned again.
                moved = [
                    name for name in request.names() if pin_of(request.specifier(name)) and not base.specifier(name)
                ]
                pins = {name: f"=={Version(found).public}" for name in moved if (found := version_in(solved, name))}
                return base.with_specifiers(pins | {framework: f"=={version}"}), solved
        return None

    if found := nearest(need_nvcc=False):
        pinned, solved = found
        yield offer("The nearest that runs", pinned, search)
        if framework == "torch" and not solved.has_nvcc and (found := nearest(need_nvcc=True)):
            yield offer("The nearest that can also build extensions", found[0], search)


def with_other_driver(search: Search, fleet: Fleet) -> Alternative | None:
    """Return the request as it stands under the nearest driver branch on which it solves."""
    fleets = _under_other_drivers(search, fleet)
    offers = (offer(f"With driver {each.driver}", search.request, search, each) for each in fleets)
    return next(filter(None, offers), None)


def _under_other_drivers(search: Search, fleet: Fleet) -> Iterator[Fleet]:
    """Yield the fleet under each driver branch on which some build runs, the nearest of the later ones first."""
    if not any(target.driver for target in fleet.targets):
        return
    current = min(target.effective_driver.branch for target in fleet.targets)
    drivers = sorted(branches(), key=lambda branch: (branch.branch < current, abs(branch.branch - current)))
    for other in (replace(fleet, driver=driver) for driver in drivers):
        if Search(search.request, search.context.for_fleet(other), search.framework).fits_the_machines:
            yield other


def _with_newer_glibc(search: Search) -> Alternative | None:
    """Return the request for the glibc that its newest releases need, under another driver if it needs that too.

    Unless `--glibc` says more, gpuenv solves for an old one, and recent wheels often need a later.
    """
    context, fleet = search.context, search.context.fleet
    if fleet.glibc or (search.fits_the_machines and not any(each.lacks_wheels for each in search.conflicts.values())):
        return None
    other = fleet if search.fits_the_machines else next(_under_other_drivers(search, fleet), None)
    lock = other and solve_and_repair(search.asked, context.for_fleet(replace(other, glibc=_RECENT_GLIBC))).lock
    if not (other and lock and (needed := lock.platforms[0].glibc) and needed > context.glibc):
        return None
    what = f"With glibc {needed}" if other == fleet else f"With driver {other.driver} and glibc {needed}"
    return offer(what, search.request, search, replace(other, glibc=needed))


def _on_torch_index_for_arm(search: Search) -> Alternative | None:
    """Return the request with PyTorch's index, for an Arm machine with CUDA 12. PyPI's builds there begin at 13."""
    request, context = search.request, search.context
    is_wanted = search.framework == "torch" and not (search.builds.runnable or request.torch_index)
    is_served = context.platform == "linux-aarch64" and any(cuda.major == 12 for cuda in usable_cudas(context))
    if not (is_wanted and is_served) or request.source == "conda":
        return None
    with_index = replace(search.asked, torch_index=settings("torch")["index"])
    return untried("PyTorch's index has builds for CUDA 12 on Arm", with_index, search)
