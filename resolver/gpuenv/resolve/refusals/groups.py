"""When no one lock suits a fleet: the fewest groups of machines that each have one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations

from gpuenv.host.fleet import Fleet, Member
from gpuenv.model.build import Build
from gpuenv.model.machine.target import Target
from gpuenv.model.request import Request
from gpuenv.resolve.refusals.alternatives import offer, with_other_driver
from gpuenv.resolve.refusals.reasons import why_none_eligible
from gpuenv.resolve.refusals.refusal import Refusal
from gpuenv.resolve.search import Search
from gpuenv.rules.eligibility import obstacles
from gpuenv.wording import listing

Kind = tuple[Target, ...]
"""Machines that are alike in all that matters are solved for once."""


def kinds_of(fleet: Fleet) -> dict[Kind, list[Member]]:
    kinds = defaultdict(list)
    for member in fleet.members:
        kinds[fleet.targets_of(member)].append(member)
    return kinds


def _label(members: list[Member]) -> str:
    return listing(members, 3)


def _part(fleet: Fleet, members: list[Member]) -> Fleet:
    return replace(fleet, members=tuple(members))


def fewest_groups(reach: dict[Build, frozenset[Kind]]) -> list[tuple[Build, frozenset[Kind]]]:
    """Return the fewest builds that serve all the kinds of machine in `reach`, each with the kinds that it serves.

    The search is exact. Builds differ in few ways, so few sets are left once subsets are dropped.
    """
    best_for = {kinds: build for build, kinds in reversed(reach.items()) if kinds}
    widest = [kinds for kinds in best_for if not any(kinds < other for other in best_for)]
    everything = frozenset().union(*widest)
    covers = (cover for size in range(len(widest) + 1) for cover in combinations(widest, size))
    cover = next(cover for cover in covers if frozenset().union(*cover) == everything)
    return [(best_for[kinds], kinds) for kinds in cover]


def split_fleet(search: Search) -> Refusal | None:
    """Return a refusal that splits the fleet into groups, or None if no machine could be served alone either."""
    request, fleet = search.request, search.context.fleet
    kinds = kinds_of(fleet)

    def search_for(group: Iterable[Kind]) -> Search:
        return Search(request, search.context.for_fleet(_part(fleet, [kinds[kind][0] for kind in group])))

    searches = {kind: search_for([kind]) for kind in kinds}
    builds = dict.fromkeys(build for each in searches.values() for build in each.builds.eligible)
    eligible = {kind: set(each.builds.eligible) for kind, each in searches.items()}
    reach = {build: frozenset(kind for kind in kinds if build in eligible[kind]) for build in builds}
    while True:
        cover = fewest_groups(reach)
        # Being eligible is not enough: a build that does not solve cannot serve a group.
        unsolved = [build for build, group in cover if not search_for(group).run([build])]
        if not unsolved:
            break
        for build in unsolved:
            del reach[build]
    if not cover:
        return None

    placed: set[Kind] = set()
    groups = []
    cover.sort(key=lambda entry: min(target.capability for kind in entry[1] for target in kind))
    for _, group in cover:
        groups.append([member for kind in kinds if kind in group - placed for member in kinds[kind]])
        placed |= group
    lines = []
    if len(groups) > 1:
        parts = listing([f"one for {_label(group)}" for group in groups])
        lines.append(f"No one build runs on all of these machines. They need {len(groups)} locks: {parts}.")
        lines += _conflict(cover, request)
    offers = [offer(f"For {_label(group)}", request, search, _part(fleet, group)) for group in groups]
    solved = list(filter(None, offers))
    unserved = [kind for kind in kinds if kind not in placed]
    for kind in unserved[:1]:
        others = f" (nor on {len(unserved) - 1} other kinds of machine)" if len(unserved) > 1 else ""
        cause = "" if searches[kind].builds.eligible else why_none_eligible(searches[kind]).splitlines()[-1]
        lines.append(
            f"Nothing that was asked for can be installed to run on {_label(kinds[kind])}{others}. {cause}".strip()
        )
        if found := with_other_driver(search, _part(fleet, kinds[kind])):
            solved.append(replace(found, description=f"For {_label(kinds[kind])}, w{found.description[1:]}"))
    return Refusal("\n".join(lines), solved, groups=solved)


def _conflict(cover: list[tuple[Build, frozenset[Kind]]], request: Request) -> list[str]:
    """Say why the first group's build does not serve the next."""
    build, targets = cover[0][0], sorted({target for kind in cover[1][1] for target in kind}, key=repr)
    found = [obstacle for target in targets for obstacle in obstacles(build, target, request.policy)]
    return [f"The newest for the first, {build}, {obstacle.text}." for obstacle in found[:1]]
