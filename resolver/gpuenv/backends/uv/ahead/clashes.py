"""All the clashes between a question's pins.

For the survey, each pin gets a twin that needs nothing, to which uv can turn in place of failing. It then goes through
all the pins, and its log says what each needs. That only picks the suspects: uv itself confirms and words each clash.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import takewhile
from pathlib import Path

from packaging.specifiers import SpecifierSet

from gpuenv.backends.index.http import Http
from gpuenv.backends.problems import Unsatisfiable
from gpuenv.backends.sdist_metadata import ReleaseMetadata
from gpuenv.backends.threads import side_by_side
from gpuenv.backends.uv.messages import BuildNeeded, dependencies_in, ranges_in
from gpuenv.backends.uv.resolving import Question, asking, compile_wheels
from gpuenv.backends.uv.stubs import stub_filename
from gpuenv.model.outcome import Conflict
from gpuenv.model.request import name_of, read_requirement
from gpuenv.model.versions import as_version, pin_of

Needs = Mapping[str, list[tuple[str, str]]]
"""For each pin, in the order in which uv takes them, the names and ranges of the packages that it needs."""


def clashes_in(question: Question, movable: Collection[str], http: Http) -> list[Conflict]:
    """Return the conflicts that uv would give in turn, if the pins that each one names were freed before the next.

    The list ends before the first that is anything else than one movable pin's ruling out another.
    """
    problem = question.problem
    limits = defaultdict[str, SpecifierSet](SpecifierSet)
    for requirement in map(read_requirement, (*problem.requirements, *problem.constraints, *problem.exclusions)):
        limits[name_of(requirement)] &= requirement.specifier
    lines = [(name_of(read_requirement(text)), text) for text in problem.requirements]
    pins = {name: pin for name, _ in lines if (pin := pin_of(limits[name]))}
    if not pins:
        return []
    needs = question.remembered("needs of the pins", partial(_survey, question, pins, http), http)

    @cache
    def confirmed(names: tuple[str, ...]) -> Conflict | None:
        few = tuple(text for name, text in lines if name in names)
        try:
            compile_wheels(replace(question, problem=replace(problem, requirements=few, preferred=())), http)
        except Unsatisfiable as failure:
            is_pair = len(failure.conflict.mentioned(names)) == len(failure.conflict.mentioned(movable)) == 2
            return failure.conflict if is_pair else None
        except BuildNeeded:
            pass
        return None

    suspects = _suspects(needs, {name: pins[name] for name in pins if name in movable}, limits, confirmed)
    return list(filter(None, takewhile(bool, side_by_side(confirmed, suspects))))


def _survey(question: Question, pins: Mapping[str, str], http: Http) -> Needs:
    """Return what the pins need, as far as uv gets. The last is made to rule out itself, so that uv stops there."""
    *others, last = pins
    versions = {name: as_version(pins[name]) for name in others}
    # A twin's version is above the real one. With its metadata given, uv never opens its file.
    twins = [ReleaseMetadata(name, f"{v}+stub", [], "", []) for name, v in versions.items() if v and not v.local]
    with_twins = Question(
        replace(question.problem, lowest=tuple(pins)),
        [ReleaseMetadata(last, pins[last], [f"{last}!={pins[last]}"], "", []), *twins, *question.metadata],
        [each for each in question.sources if each.name != last],
    )
    with asking(with_twins, http) as (run, write):
        page = write("twins.html", (f'<a href="{stub_filename(twin.name, twin.version)}"></a>' for twin in twins))
        log = run([f"--find-links={Path(page).as_uri()}"]).log
    needs = defaultdict[str, list[tuple[str, str]]](list)
    for user, name, versions_needed in dependencies_in(log):
        if user in pins and name != user:
            needs[user] += [(name, versions_needed)] * (versions_needed != "*")
    return needs


def _suspects(
    needs: Needs,
    pins: dict[str, str],
    limits: dict[str, SpecifierSet],
    confirmed: Callable[[tuple[str, ...]], Conflict | None],
) -> Iterator[tuple[str, ...]]:
    """Yield each pin that rules out others, with those others. `pins` and `limits` change as the pins are freed."""
    freed = set[str]()
    for user in (user for user in needs if user not in freed):
        ranges = [(name, ranges_in(text)) for name, text in needs[user]]
        ruled_out = {
            name for name, allowed in ranges if name in pins and not any(r.contains(pins[name], True) for r in allowed)
        }
        if user not in pins and ruled_out:
            return
        for name, allowed in (pair for pair in ranges if pair[0] not in ruled_out):
            fitting = [limits[name] & each for each in allowed if not (limits[name] & each).is_unsatisfiable()]
            if not fitting:
                return
            if len(fitting) == 1 and not ruled_out and name not in pins:
                limits[name] = fitting[0]
        if ruled_out:
            yield (names := (user, *sorted(ruled_out)))
            # Of several, only uv can tell which one it names.
            conflict = confirmed(names) if len(ruled_out) > 1 else None
            if len(pair := conflict.mentioned(names) if conflict else names) != 2:
                return
            for name in pair:
                freed.add(name)
                del pins[name]
                limits[name] = _asked_of(name, needs, until=user, freed=freed)


def _asked_of(name: str, needs: Needs, *, until: str, freed: Collection[str]) -> SpecifierSet:
    """Return what the pins that come before one, and are not freed, ask of a package."""
    earlier = (user for user in takewhile(until.__ne__, needs) if user not in freed)
    ranges = (ranges_in(text) for user in earlier for needed, text in needs[user] if needed == name)
    return SpecifierSet(",".join(str(allowed[0]) for allowed in ranges if len(allowed) == 1))
