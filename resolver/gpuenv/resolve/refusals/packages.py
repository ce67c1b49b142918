"""When a GPU package cannot run: why, and the nearest requests in which it can or need not."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from gpuenv.backends.uv.families import plain_name
from gpuenv.binaries.signs import has_sign
from gpuenv.host.fleet import Member
from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.machine.driver import Driver
from gpuenv.model.machine.target import Target
from gpuenv.packages.torch.companions import COMPANIONS
from gpuenv.resolve.refusals.alternatives import MOST_OFFERS, offer
from gpuenv.resolve.refusals.clash import project_of
from gpuenv.resolve.refusals.explaining import within_budget
from gpuenv.resolve.refusals.members import with_other_members
from gpuenv.resolve.refusals.refusal import Alternative, Refusal
from gpuenv.resolve.repair.outcome import Unfit
from gpuenv.resolve.search import Search
from gpuenv.rules.eligibility import Cause, driver_obstacle
from gpuenv.rules.libraries import traits_of
from gpuenv.wording import listing

_OF_THE_STACK = (Cause.OTHER_TORCH, Cause.OTHER_CUDA, Cause.SECOND_CUDA)


def refusal_for_package(unfit: Unfit, search: Search) -> Refusal:
    def explain() -> Refusal:
        offers = {found.args: found for found in islice(filter(None, _offers(unfit, search)), MOST_OFFERS)}
        return Refusal(why_unfit(unfit, search), list(offers.values()))

    return within_budget(explain, search)


def why_unfit(unfit: Unfit, search: Search) -> str:
    package, request = unfit.package, search.asked
    is_named = package.name in map(project_of, request.specs)
    subject = str(package) if is_named or not unfit.users else f"{package}, which {listing(unfit.users, 2)} needs,"
    fact, wanted = f"{subject} {unfit.obstacle.text}.", request.specifier(package.name)
    if unfit.out_of_rounds:
        return f"{fact}\ngpuenv gave up before it found releases that all go together, though there may be some."
    if unfit.others:
        is_pinned = wanted and search.context.repairs.exclusions[package.name].leaves_none_of(wanted)
        return fact if is_pinned else f"{fact}\nThe other packages accept none of its releases that would do."
    if unfit.unread:
        return (
            f"{fact}\nNor will any other release that was examined. gpuenv gave up before reading {unfit.unread} more."
        )
    has_others = package.name in search.context.repairs.exclusions
    return f"{fact}\nNo other release of it will do either." if has_others else fact


def _offers(unfit: Unfit, search: Search) -> Iterator[Alternative | None]:
    request, name, cause = search.request, unfit.package.name, unfit.obstacle.cause
    at_fault = [spec for spec in request.specs if project_of(spec) in (name, plain_name(name), *unfit.users)]
    yield with_other_members(search)
    pinned = [project_of(spec) for spec in at_fault if request.specifier(project_of(spec))]
    if unfit.others or unfit.out_of_rounds:
        for each in pinned:
            yield offer(f"With any version of {each}", request.with_specifier(each, ""), search)
        if request.python:
            yield offer("With another Python", replace(request, python=None), search)
    if cause in _OF_THE_STACK and (limited := [each for each in request.frameworks() if request.specifier(each)]):
        freed = request.with_specifiers(dict.fromkeys((*limited, *COMPANIONS), ""))
        yield offer(f"With any version of {listing(limited)}", replace(freed, cuda=None), search)
    fleet = search.context.fleet

    def targets_of(member: Member) -> tuple[Target, ...]:
        return search.context.for_fleet(replace(fleet, members=(member,))).targets

    served = [m for m in fleet.members if not unfit.package.first_obstacle(targets_of(m), request.policy)]
    if served and len(served) < len(fleet.members):
        yield offer(f"For {listing(served, 3)} alone", request, search, replace(fleet, members=tuple(served)))
    if request.strict_driver:
        yield offer("With minor-version compatibility", replace(request, strict_driver=False), search)
    if cause == Cause.DRIVER_TOO_OLD:
        yield _with_newer_driver(unfit, search)
    # Whoever names a package that is only for the GPU has no use for it on the CPU.
    is_only_for_gpu = not unfit.users and (unfit.package.needs_torch or has_sign("name", name))
    is_only_for_gpu |= unfit.package.evidence == Evidence.DECLARED
    what = f"With {name} on the CPU only" if traits_of(name).mostly_cpu else f"If {name} need not use the GPU"
    if cause not in _OF_THE_STACK and (traits_of(name).mostly_cpu or not is_only_for_gpu):
        yield offer(what, replace(request, no_gpu_check=(*request.no_gpu_check, name)), search)
    if at_fault:
        yield offer(f"Without {listing(list(map(project_of, at_fault)))}", request.without(at_fault), search)


def _with_newer_driver(unfit: Unfit, search: Search) -> Alternative | None:
    """Return the request under the first driver branch on which the package runs, if the cards have that branch."""
    fleet, policy = search.context.fleet, search.request.policy
    floors = filter(None, (unfit.package.lowest_driver(target, policy) for target in fleet.targets))
    newer = replace(fleet, driver=Driver(str(max(floors).branch)))
    if any(map(driver_obstacle, newer.targets)):
        return None
    return offer(f"With driver {newer.driver}", search.request, search, newer)
