"""The choices for a request, from the best to the most modest, and the first of them that solves."""

from __future__ import annotations

from dataclasses import replace

from packaging.requirements import Requirement

from gpuenv.model.addition import Addition
from gpuenv.model.request import Request
from gpuenv.resolve.choose.releases import BestReleases
from gpuenv.resolve.context import Context
from gpuenv.resolve.search import Choice, Search
from gpuenv.resolve.solve.stack import Solved

DEFAULT_TORCH = Addition(Requirement("torch"), "no framework is named", "default")
_ROUNDS = 3
"""How often a floor that does not solve is lowered by one release, before all floors are given up."""


def choose_and_solve(request: Request, context: Context) -> tuple[Search, Solved | None]:
    """Return the search that solved with its result, or else the most modest search, which a refusal explains."""
    releases, excluded = BestReleases(request, context), list[str]()
    dead_ends = releases.frameworks.dead_ends

    def solve(choice: Choice) -> tuple[Search, Solved | None]:
        """torch is added by default only where it takes nothing from the packages that were named."""
        is_unwanted = request.no_torch or not context.repairs.default_torch
        if not (releases.frameworks.candidates or is_unwanted or releases.clash_by_themselves):
            search = Search(request, context, choice=replace(choice, additions=(DEFAULT_TORCH,)), dead_ends=dead_ends)
            if (solved := search.run()) or DEFAULT_TORCH not in search.choice.additions:
                return search, solved
        search = Search(request, context, choice=choice, dead_ends=dead_ends)
        return search, search.run()

    while len(excluded) < _ROUNDS and (choice := releases.find(excluded)):
        search, solved = solve(choice)
        if solved:
            return search, solved
        blamed = [pair for pair in choice.floors if any(c.mentioned(pair[:1]) for c in search.conflicts.values())]
        if not blamed:
            break
        excluded.append("{}<{}".format(*blamed[-1]))
    return solve(Choice(releases.frameworks.additions))
