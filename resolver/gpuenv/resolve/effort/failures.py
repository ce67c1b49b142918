"""When a failure of uv's is sure to recur, so that the question need not be asked.

uv explains a failure with a proof, which names every package that it rests on. What is asked of the other packages
has no bearing on it. A proof holds for one Python only, since it hides the markers that were true there.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from gpuenv.backends.problems import WheelProblem
from gpuenv.backends.uv.families import is_nvidia_without_family, may_have_relatives
from gpuenv.model.build import FRAMEWORKS, PYPI, Build
from gpuenv.model.names import spec_name
from gpuenv.model.outcome import Conflict, Failure
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.packages.torch.companions import is_compiled_dependent
from gpuenv.rules.recipes import is_addon, recipe_for

_MOST_KEPT = 30
"""Only so many of the latest failures are compared with a question, which has to stay far cheaper than asking."""
_WORTH_LEAVING_OUT = 10
"""With fewer packages to leave out, a narrowed question costs about as much as the whole."""


def is_proof(conflict: Conflict) -> bool:
    """Return whether a conflict is uv's own finding that there is no solution."""
    return conflict.failure == Failure.WHEELS and bool(conflict.log)


def _may_be_replaced(name: str) -> bool:
    """Return whether another package may stand in for one. What is asked of that one then matters too."""
    return may_have_relatives(name) and not is_nvidia_without_family(name)


class Failures:
    """The questions that uv has said no to."""

    def __init__(self) -> None:
        self._known: list[tuple[WheelProblem, Conflict]] = []

    def add(self, problem: WheelProblem, conflict: Conflict) -> None:
        if is_proof(conflict) and not any(map(_may_be_replaced, conflict.names)):
            self._known = [(problem, conflict), *self._known[: _MOST_KEPT - 1]]

    def recurring_in(self, problem: WheelProblem) -> Conflict | None:
        """Return an earlier conflict among packages of which a question asks just the same."""
        for failed, conflict in self._known:
            if failed.python == problem.python and _about(conflict.names, failed) == _about(conflict.names, problem):
                return conflict
        return None


def _about(names: Collection[str], problem: WheelProblem) -> WheelProblem:
    """Return what a question says of some packages, without its preferences."""

    def lines(texts: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted({text for text in texts if canonicalize_name(spec_name(text)) in names}))

    return replace(
        problem,
        requirements=lines(problem.requirements),
        constraints=lines(problem.constraints),
        exclusions=lines(problem.exclusions),
        overrides=lines(problem.overrides),
        proven=lines(problem.proven),
        excluded=lines(problem.excluded),
        wheels_only=lines(problem.wheels_only),
        compiled=lines(problem.compiled),
        provided=tuple(each for each in problem.provided if each[0] in names),
        offered=tuple(each for each in problem.offered if each[0] in names),
        preferred=(),
    )


def narrowed(problem: WheelProblem, conflict: Conflict) -> WheelProblem | None:
    """Return a question that passes over all but the packages of a conflict, or None if that saves little.

    uv then fetches next to nothing. If even so there is no solution, the whole question has none.
    """
    named = {canonicalize_name(spec_name(text)) for text in problem.requirements}
    others = (conflict.reached | named) - conflict.names - set(problem.excluded)
    if len(others) < _WORTH_LEAVING_OUT or any(map(_may_be_replaced, conflict.names)):
        return None
    return replace(problem, excluded=tuple(sorted({*problem.excluded, *others})))


@dataclass(frozen=True)
class DeadEnd:
    """A Python on which the requested wheels do not solve, though no build of a framework was fixed."""

    python: Release
    conflict: Conflict
    offered: Sequence[Build] = ()
    """The builds that uv could choose from."""

    def holds_for(self, builds: Sequence[Build], python: Release, request: Request) -> bool:
        """Return whether an attempt would fail too, since it has no other way to get the packages in the conflict."""
        conflict, are_on_pypi = self.conflict, all(build.source == PYPI for build in builds)
        covered = {build.framework for build in builds if build in self.offered}

        def has_another_way(name: str) -> bool:
            if name in FRAMEWORKS:
                return name not in covered
            if is_addon(name):
                return bool(recipe_for(name).source) or not are_on_pypi
            is_of_build = name == "jaxlib" or is_compiled_dependent(name, request)
            return name in request.from_source or request.is_from_git(name) or (is_of_build and not are_on_pypi)

        return python == self.python and is_proof(conflict) and not any(map(has_another_way, conflict.names))


def is_between_builds(conflict: Conflict, request: Request) -> bool:
    """Return whether frameworks clash only over NVIDIA's libraries, of which they need the same on every Python."""
    others = set(request.names()) - set(FRAMEWORKS)
    return (
        conflict.failure == Failure.WHEELS
        and not (conflict.lacks_wheels or conflict.mentioned(others))
        and bool(conflict.dependencies)
        and all(each.user in FRAMEWORKS and is_nvidia_without_family(each.name) for each in conflict.dependencies)
    )
