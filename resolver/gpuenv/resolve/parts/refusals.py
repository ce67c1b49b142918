"""Why a request has no part for some machines without a GPU, and what would give it one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.markers import Marker

from gpuenv.host.fleet import Fleet
from gpuenv.model.brief import Brief
from gpuenv.model.machine.target import MAC, CpuTarget
from gpuenv.model.request import Request, altered, name_of
from gpuenv.model.versions import steps_from, versions_named
from gpuenv.packages.registry import BY_NAME
from gpuenv.resolve.refusals.clash import find_clash, project_of
from gpuenv.resolve.refusals.reasons import why_none_eligible
from gpuenv.resolve.refusals.refusal import Alternative, Refusal
from gpuenv.resolve.search import Search
from gpuenv.tables import settings
from gpuenv.wording import listing


class PartRefusal(Refusal):
    def __init__(self, reason: str, names: Sequence[str], nearest: str = "") -> None:
        """`names` are the packages at fault. If the first is a framework, `nearest` is its nearest release there."""
        super().__init__(reason)
        self.names, self.nearest = tuple(names), nearest


def refusal_without_gpu(search: Search) -> PartRefusal:
    """Explain a search that has run and found nothing. The search has only a part of the request, so it offers none."""
    others = (Search(search.asked, search.context, name, search.choice) for name in search.request.frameworks()[1:])
    search = next((other for other in others if not other.builds.runnable), search)
    if search.builds.eligible or not search.framework:
        reason, specs = find_clash(search)
        return PartRefusal(reason, list(map(project_of, specs)))
    framework, versions = BY_NAME[search.framework], sorted({build.version for build in search.builds.published})
    steps = steps_from(versions_named(search.request.specifier(framework.name)), versions)
    nearest = str(min(versions, key=steps)) if versions and search.request.specifier(framework.name) else ""
    return PartRefusal(why_none_eligible(search), [framework.name, *framework.companions], nearest)


def with_alternatives(
    refusal: Refusal,
    target: CpuTarget,
    brief: Brief,
    fleet: Fleet,
    solve: Callable[[Brief], object],
) -> Refusal:
    """Return the refusal with its target named. `solve` solves every part."""
    offers = list(refusal.alternatives)
    variants = _variants(refusal, target, brief.given) if isinstance(refusal, PartRefusal) and not brief.paths else ()
    for what, request in variants:
        with suppress(Refusal):
            solve(changed := replace(brief, given=request))
            offers.append(Alternative(what, (*changed.args(), *fleet.args()), solved=True))
            break
    rest = replace(fleet, cpu_targets=tuple(each for each in fleet.cpu_targets if each != target))
    # The parts before this one have been solved, and the rest have not.
    if rest.platforms:
        # A lock or the project's settings may name the target too.
        args = (*brief.args(), *rest.args(), "--drop-target", target.flag[1])
        is_last = target == fleet.cpu_targets[-1]
        what = f"Not for {target}" if is_last else f"Not tried: not for {target}"
        offers.append(Alternative(what, args, solved=is_last, for_other_machine=True))
    if "torch" in refusal.reason and target.platform != MAC and not brief.given.torch_index:
        with_index = replace(brief, given=replace(brief.given, torch_index=settings("torch")["index"]))
        what = "Not tried, as it needs another source: PyTorch's index has a CPU build of every release"
        offers.append(Alternative(what, (*with_index.args(), *fleet.args()), solved=False))
    named = Refusal(f"For {target}: {refusal.reason}", sorted(offers, key=lambda offer: not offer.solved))
    named.account = refusal.account
    return named


def _variants(refusal: PartRefusal, target: CpuTarget, request: Request) -> Iterator[tuple[str, Request]]:
    """Yield the requests to try in place of one that is refused, the nearest first."""
    names = [name for name in refusal.names if name in request.names()]
    unpinned = request.with_specifiers(dict.fromkeys(names, ""))
    if request.source != "auto":
        yield "From the other source", replace(request, source="auto")
    if refusal.nearest:
        yield "The nearest that has a build there", unpinned.with_specifier(refusal.names[0], f"=={refusal.nearest}")
    if unpinned != request:
        yield f"With any version of {listing([name for name in names if request.specifier(name)])}", unpinned
    if request.python:
        yield "With another Python", replace(request, python=None)
    if names and target.platform == MAC:
        linux = Marker('sys_platform == "linux"')
        limited = (
            altered(r, marker=linux) if name_of(r) in names and not r.marker else r for r in request.requirements
        )
        yield f"With {listing(names)} only on Linux", replace(request, requirements=tuple(limited))
