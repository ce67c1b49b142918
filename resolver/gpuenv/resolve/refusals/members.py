"""The same request with the members of its families that are for another CUDA."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpuenv.backends.uv.families import has_other_members, members_for, plain_name
from gpuenv.model.request import altered, name_of
from gpuenv.resolve.open_problem import usable_cudas
from gpuenv.resolve.refusals.alternatives import offer
from gpuenv.resolve.refusals.refusal import Alternative
from gpuenv.resolve.search import Search
from gpuenv.tables import settings
from gpuenv.wording import listing


def with_other_members(search: Search) -> Alternative | None:
    """Return the first request that solves with other members in place of those that are named, if any are."""
    request = search.request
    named = [name for name in search.asked.names() if has_other_members(name) and name != plain_name(name)]
    for others in _replacements([name for name in named if not request.url(name)], search):
        requirements = (altered(r, name=others.get(name_of(r), r.name)) for r in request.requirements)
        changed = replace(request, requirements=tuple(requirements))
        for each in dict.fromkeys((changed, changed.with_specifiers(dict.fromkeys(others.values(), "")))):
            if found := offer(
                f"With {listing(list(others.values()))} in place of {listing(list(others))}", each, search
            ):
                return found
    return None


def _replacements(names: list[str], search: Search) -> Iterator[dict[str, str]]:
    """Yield what could replace some members: a plain name that is a GPU build, or the members for one CUDA."""
    real = {name: plain_name(name) for name in names if plain_name(name) in settings("families")["real"]}
    by_cuda = (
        {name: member for name in names for member in members_for(plain_name(name), [cuda])[:1] if member != name}
        for cuda in usable_cudas(search.context)
    )
    yield from filter(None, (real, *by_cuda))
