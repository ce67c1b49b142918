"""Solving for machines without a GPU. In place of the Repair stage, what exists only for CUDA is taken out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from packaging.requirements import Requirement

from gpuenv.backends.index.files import on_mirror
from gpuenv.backends.threads import side_by_side
from gpuenv.lock.lock import Lock
from gpuenv.model.addition import Addition
from gpuenv.model.names import pypi_name, spec_name
from gpuenv.model.request import Request, altered, name_of
from gpuenv.resolve.availability import Availability
from gpuenv.resolve.choose.choices import choose_and_solve
from gpuenv.resolve.context import Context
from gpuenv.resolve.locking import make_lock, with_dependents
from gpuenv.resolve.parts.cuda_only import (
    ONLY_FOR_CUDA,
    is_cuda_only_on_conda,
    is_known_as_cuda_only,
    known_names,
    needs,
    replacement,
    why_cuda_only,
)
from gpuenv.resolve.repair.outcome import Outcome
from gpuenv.resolve.search import Search
from gpuenv.resolve.solve.stack import Solved
from gpuenv.rules.declared import conda_variant
from gpuenv.rules.recipes import is_addon, recipe_for

_COMPILED = "gpuenv compiles it only with CUDA"
_NOT_PREBUILT = f"{_COMPILED}, and conda-forge has no CPU build that goes with the rest"


def solve_without_cuda(request: Request, context: Context, first: tuple[Search, Solved] | None = None) -> Outcome:
    """Return a lock with no CUDA library, or the search that found none. `first` is a solution to start from."""
    context = _knowing_beforehand(request, context)
    while True:
        search, solved = first or choose_and_solve(_reduced(request, context), context)
        first = None
        if solved:
            versions = {name: found.version for name, found in solved.wheels.items() if found.entry}
            learnt = _learning(versions, request, context)
        else:
            learnt = _learning_from_failure(search, request, context)
        # What is learnt only grows, so this ends.
        if learnt.repairs == context.repairs:
            break
        context = learnt
    if not solved:
        return Outcome(search)
    lock = make_lock(solved, request, (*search.choice.additions, *_stand_ins(request)), search.context)
    return Outcome(search, solved, _with_what_is_left_out(lock, context))


def _knowing_beforehand(request: Request, context: Context) -> Context:
    """Return the context with what the tables, the request and the lock's first part show, which saves solves."""
    first, repairs = context.previous.other_part, context.repairs
    sources = [*request.from_source, *request.folders, *(each.name for each in (first.source_builds if first else ()))]
    left_out = dict.fromkeys(known_names(), ONLY_FOR_CUDA) | repairs.only_for_cuda
    for name in (*sources, *filter(is_addon, request.names())):
        if not recipe_for(name).conda or name in request.folders:
            left_out.setdefault(name, _COMPILED)
    for name in map(spec_name, request.conda):
        if not replacement(name) and (is_known_as_cuda_only(pypi_name(name)) or is_cuda_only_on_conda(name, context)):
            left_out[name] = ONLY_FOR_CUDA
    left_out = {name: why for name, why in left_out.items() if name not in request.no_gpu_check or why == _COMPILED}
    repairs = replace(repairs, only_for_cuda=left_out)
    if first:
        # Each part has the same frameworks, even where the package that brought one is left out.
        added = [
            each for each in first.additions if each.name in first.platforms[0].frameworks and each.kind != "bound"
        ]
        frameworks = tuple(each for each in added if each.name not in request.names())
        repairs = replace(repairs, frameworks=frameworks, default_torch=False)
    versions = _newest(request.names(), request, context)
    if first:
        # Of the first part's other packages, only those with a sign of the GPU are worth a look so early.
        wheels = first.managed_by("pip")
        versions |= {p.name: p.version for p in wheels if p.gpu or p.name in versions or is_known_as_cuda_only(p.name)}
    return _learning(versions, request, context.with_repairs(repairs))


def _newest(names: Iterable[str], request: Request, context: Context) -> dict[str, str]:
    """Return the newest release that the request allows of each package that is to come from the index."""
    names, index = [name for name in names if not request.url(name)], Availability(request, context)
    context.histories.fetch(names)
    releases = {name: next(index.matching(Requirement(f"{name}{request.specifier(name)}")), None) for name in names}
    return {name: release.version if release else "0" for name, release in releases.items()}


def _learning(versions: Mapping[str, str], request: Request, context: Context) -> Context:
    """Return the context with those of some releases that are only for CUDA, or give way to another package."""
    repairs = context.repairs
    for_cpu = {name: other for name in versions if (other := replacement(name))}
    unknown = [name for name in versions if name not in (*for_cpu, *repairs.only_for_cuda, *request.no_gpu_check)]
    unknown = [name for name in unknown if is_known_as_cuda_only(name) or not is_addon(name)]
    reasons = side_by_side(lambda name: why_cuda_only(name, versions[name], context), unknown)
    found = {name: reason for name, reason in zip(unknown, reasons, strict=True) if reason}
    return context.with_repairs(
        replace(repairs, only_for_cuda=repairs.only_for_cuda | found, for_cpu=repairs.for_cpu | for_cpu)
    )


def _learning_from_failure(search: Search, request: Request, context: Context) -> Context:
    """Look for what is only for CUDA among the packages in conflict. Failing that, give up one of the add-ons."""
    needed = {dependency.name for conflict in search.conflicts.values() for dependency in conflict.dependencies}
    learnt = _learning(_newest(sorted(needed), request, context), request, context)
    addons = [recipe for recipe in search.builds.addons.recipes if recipe.name not in context.repairs.only_for_cuda]
    if learnt.repairs != context.repairs or not addons:
        return learnt
    lacking = {mismatch.name for build in search.builds.runnable[:1] if (mismatch := search.builds.mismatch(build))}
    addon = min(addons, key=lambda recipe: (bool(recipe.conda), recipe.name not in lacking))
    left_out = context.repairs.only_for_cuda | {addon.name: _NOT_PREBUILT if addon.conda else _COMPILED}
    return context.with_repairs(replace(context.repairs, only_for_cuda=left_out))


def _reduced(request: Request, context: Context) -> Request:
    """Return the request without all in it that is about CUDA."""
    left_out = context.repairs.only_for_cuda

    def renamed(requirement: Requirement) -> Requirement:
        other = replacement(name_of(requirement))
        return altered(requirement, name=other, extras=set(), url=None) if other else requirement

    def for_cpu(spec: str) -> str:
        name, words = spec_name(spec), spec.split()
        spec = " ".join(words[:2]) if words[2:] and ("cuda" in words[2] or conda_variant(words[2])) else spec
        return (replacement(name) or name) + spec.removeprefix(name)

    kept = request.without_names(left_out)
    return replace(
        kept,
        requirements=tuple(dict.fromkeys(map(renamed, kept.requirements))),
        conda=tuple(for_cpu(spec) for spec in kept.conda if spec_name(spec) not in left_out),
        folders={},
        cuda=None,
        nvcc=None,
    )


def _stand_ins(request: Request) -> list[Addition]:
    return [
        Addition(Requirement(other), f"in place of {name}: it is the build without CUDA", "stand-in")
        for name in (*request.names(), *map(spec_name, request.conda))
        if (other := replacement(name))
    ]


def _with_what_is_left_out(lock: Lock, context: Context) -> Lock:
    """Return the lock with the names that were passed over, as far as the request or one of its wheels wants them."""
    request, reasons = lock.request.on(lock.python, lock.platform), context.repairs.only_for_cuda
    named = [*request.names(), *map(spec_name, request.conda), *request.folders]
    left_out = {name: reasons[name] for name in named if name in reasons}
    wheels = [package for package in lock.managed_by("pip") if package.filename.endswith(".whl")]
    urls = {package.name: on_mirror(package.url, package.name, context.http) for package in wheels}
    needed = side_by_side(lambda n: needs(urls[n], lock.python, lock.platform, context, request.extras(n)), urls)
    users = set()
    for user, names in zip(urls, needed, strict=True):
        for name in (name for name in names if name in reasons):
            left_out.setdefault(name, f"{user} asks for it, and {reasons[name]}")
            users.add(user)
    no_deps = {*lock.platforms[0].no_deps, *with_dependents(users, lock.managed_by("pip"))}
    return lock.with_changes(left_out=left_out, no_deps=tuple(sorted(no_deps)))
