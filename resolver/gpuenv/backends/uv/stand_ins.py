"""Letting one package stand in for another: a family's member for its plain name, and one of two that share files.

uv sees the replaced package as empty wheels, one for each release of the stand-in, each of which requires that
release. So whatever is asked of the replaced package's version holds for the stand-in.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from packaging.version import Version

from gpuenv.backends.index.history import Histories
from gpuenv.backends.problems import Unsatisfiable, WheelProblem
from gpuenv.backends.uv.families import (
    cuda_major,
    families,
    is_nvidia_without_family,
    may_have_relatives,
    members_for,
    stands_in,
)
from gpuenv.backends.uv.resolving import Resolved
from gpuenv.model.names import spec_name
from gpuenv.model.outcome import Conflict, Failure
from gpuenv.model.request import altered, name_of, read_requirement
from gpuenv.tables import settings

Answer = dict[str, Resolved]


class PlainName(Exception):
    """uv has come to the plain name of a family, for which no member has been chosen."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


class StandIns:
    def __init__(self, solve: Callable[[WheelProblem], Answer], histories: Histories) -> None:
        """`solve` answers a problem as it stands, and calls `stop_at_plain_names` with the names that it comes to."""
        self._solve, self._histories = solve, histories
        self._learnt: dict[str, str] = {}
        """The stand-ins that earlier answers have needed."""

    def answer(self, problem: WheelProblem) -> Answer:
        """Solve, and start from a named package's standing in for one that is not. That saves a second question."""
        named = {name_of(read_requirement(text)) for text in problem.requirements}
        known = {name: other for name, other in self._learnt.items() if other in named and name not in named}
        return self.solve(problem, known | dict(problem.stand_ins))

    def stop_at_plain_names(self, names: Collection[str], problem: WheelProblem) -> None:
        """Raise PlainName if one of the names is a family's, unless the problem says where that is to come from."""
        settled = {name for name, *_ in (*problem.provided, *problem.offered)} | {*problem.compiled, *problem.excluded}
        settled |= {
            name_of(requirement) for requirement in map(read_requirement, problem.requirements) if requirement.url
        }
        for name in sorted(families().keys() & set(names) - settled):
            if not (name in problem.as_published and any(r.tags for r in self._histories.of(name).releases.values())):
                raise PlainName(name)

    def solve(self, problem: WheelProblem, links: Mapping[str, str] | None = None) -> Answer:
        """Return an answer in which each package that another stands in for is marked. `links` has those so far."""
        links, named = dict(links or {}), [name_of(read_requirement(text)) for text in problem.requirements]
        linked = self._linked(problem, links)
        try:
            self.stop_at_plain_names(named, linked)
            answer = self._solve(linked)
        except PlainName as plain:
            return self._with_a_member(plain.name, named, problem, links)
        # An empty tensorflow is conda's or tensorflow-gpu, but in a part without CUDA it may be tensorflow-cpu itself.
        supplied = ["tensorflow"] * bool(problem.cudas or "tensorflow-cpu" not in named)
        present = [name for name in answer if name not in links and (answer[name].entry or name in supplied)]
        for name, other in _replacements(present, named, problem).items():
            differ = Version(answer[name].version) != Version(answer[other].version)
            if differ and not is_nvidia_without_family(name) and self._histories.of(other).get(answer[other].version):
                self._learnt[name] = other
                try:
                    return self.solve(problem, links | {name: other})
                except Unsatisfiable:
                    # A list from `pip freeze` often pins both, to different releases.
                    if name not in named:
                        raise
            answer = answer | {name: replace(answer[name], replaced_by=other)}
        return answer | {name: replace(answer[name], replaced_by=links[name]) for name in links if name in answer}

    def _with_a_member(self, plain: str, named: list[str], problem: WheelProblem, links: dict[str, str]) -> Answer:
        """Solve with the member that is named, or else with the first that suits the CUDA and solves."""
        itself = [plain] * (plain in settings("families")["real"])
        members = [name for name in named if name in families()[plain].values()]
        conflicts = []
        for member in filter(self._histories.of, members or [*itself, *members_for(plain, problem.cudas)]):
            # The members of further families are for the same CUDA.
            cudas = sorted(problem.cudas, key=lambda cuda: cuda.major != cuda_major(member))
            try:
                if member == plain:
                    return self.solve(replace(problem, as_published=(*problem.as_published, plain)), links)
                return self.solve(replace(problem, cudas=tuple(cudas)), links | {plain: member})
            except Unsatisfiable as failure:
                conflicts.append(failure.conflict)
                if failure.conflict.failure != Failure.WHEELS or not failure.conflict.mentioned([plain, member]):
                    break
        first = conflicts[0] if conflicts else Conflict(failure=Failure.NO_MEMBER, package=plain)
        raise Unsatisfiable(replace(first, names=first.names | {plain}))

    def _linked(self, problem: WheelProblem, links: Mapping[str, str]) -> WheelProblem:
        """Return the problem in which each replaced package is empty wheels that require its stand-in."""
        for name, other in links.items():
            versions = {version for version in self._histories.of(other).releases if not version.local}
            lacking = sorted(set(self._histories.of(name).releases) - versions)
            asked = [r for r in map(read_requirement, problem.requirements) if name_of(r) == name and r.extras]
            kept = dict(problem.preferred).get(other)
            problem = replace(
                problem,
                requirements=(*problem.requirements, *(str(altered(r, name=other)) for r in asked)),
                offered=(*problem.offered, *((name, str(v), (f"{other}=={v}",)) for v in sorted(versions))),
                constraints=(*problem.constraints, *(f"{name}!={version}" for version in lacking)),
                exclusions=tuple(text for text in problem.exclusions if spec_name(text) != name),
                preferred=(
                    *(pair for pair in problem.preferred if pair[0] != name),
                    *([(name, f"{Version(kept).public}+stub")] if kept else []),
                ),
                dates=problem.dates and replace(problem.dates, later=(*problem.dates.later, (name, None))),
            )
        return problem


def _replacements(present: Collection[str], named: Collection[str], problem: WheelProblem) -> dict[str, str]:
    """Return the stand-in of each package that has one.

    Where either would do for the other, the one for the best CUDA stays, or else the one that is named.
    """
    present = list(filter(may_have_relatives, present))
    majors = [cuda.major for cuda in problem.cudas]

    def rank(name: str) -> tuple[int, int, bool, str]:
        major = cuda_major(name)
        lacks = sum(stands_in(other, name) and not stands_in(name, other) for other in present)
        return lacks, majors.index(major) if major in majors else len(majors), name not in named, name

    kept, found = list[str](), {}
    for name in sorted(present, key=rank):
        if other := next((other for other in kept if stands_in(other, name)), None):
            found[name] = other
        else:
            kept.append(name)
    return found
