"""The best releases of the named packages, over all the Pythons, that go with frameworks which run on the targets."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from gpuenv.model.names import spec_name
from gpuenv.model.outcome import Conflict
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.model.versions import pin_of
from gpuenv.resolve.availability import Availability
from gpuenv.resolve.choose.frameworks import OpenFrameworks
from gpuenv.resolve.choose.questions import Answer, chosen_by_uv, limits_of
from gpuenv.resolve.context import Context
from gpuenv.resolve.effort.head_start import read_outlines_ahead
from gpuenv.resolve.search import Choice

_MOST_INSISTING = 4
"""How often uv is asked for a later release than it has given, on one Python."""
_NO_VERSION = Version("0.dev0")


class BestReleases:
    """Asks uv on one Python after another, for as long as the index has something better for the next."""

    def __init__(self, request: Request, context: Context) -> None:
        self._request, self._context = request, context
        self._names = chosen_by_uv(request)
        self._unpinned = [name for name in self._names if not pin_of(request.specifier(name))]
        self._wheels = Availability(request, context)
        self.frameworks = OpenFrameworks(request, context)
        self.clash_by_themselves = False
        """Whether the named packages have no solution even without a framework."""

    def find(self, constraints: Sequence[str]) -> Choice | None:
        """Return the best choice, given some constraints. None if there is none, or nothing to decide."""
        answers = self._ask_each_python(constraints) if self._has_something_to_decide() else {}
        self.frameworks.presume_torch()
        if found := [answer for answer in answers.values() if answer]:
            best = max(found, key=self._rank)
            read_outlines_ahead(best.wheels, best.python, self._context)
            return self._choice(best, answers)
        is_limited = constraints or self.frameworks.candidates or self._context.last_day(self._request)
        self.clash_by_themselves = bool(answers) and not is_limited
        return None

    def _has_something_to_decide(self) -> bool:
        request, previous, frameworks = self._request, self._context.previous, self.frameworks.candidates
        if not frameworks:
            return bool(request.requirements)
        if all(pin_of(request.specifier(name)) for name in frameworks) and (
            self._context.project or not self._unpinned
        ):
            return False
        locked = previous.versions
        builds_stay = all(each.eligible and not previous.distance(each.eligible[0]) for each in frameworks.values())
        return not all(builds_stay and n in locked and locked[n] in request.specifier(n) for n in self._names)

    def _ask_each_python(self, constraints: Sequence[str]) -> dict[Release, Answer | None]:
        """Return the answer for each Python that was asked. None means that it has nothing to match the best."""
        context, frameworks = self._context, self.frameworks
        context.histories.fetch(self._names)
        pythons = frameworks.likeliest.pythons()
        best = self._without_going_far_back(filter(context.has_python, pythons)) if not constraints else None
        answers: dict[Release, Answer | None] = {best.python: best} if best else {}
        for python in filter(context.has_python, pythons):
            if python in answers or not self._can_improve(python, best):
                continue
            outcome = frameworks.ask(python, [*constraints, *self._to_match(best, python)])
            if not isinstance(outcome, Answer) and frameworks.no_newer_than_locked:
                frameworks.no_newer_than_locked = False
                outcome = frameworks.ask(python, constraints)
            answer = outcome if isinstance(outcome, Answer) else None
            if answer and (not best or self._rank(answer) > self._rank(best)):
                best = answer = self._insist(answer, constraints)
            answers[python] = answer
            # An earlier lock's Python outranks a newer release, and a project has its own say in which is best.
            if answer and (context.project or python == context.previous.python):
                break
            # On no other Python would the index have the package, or its build find torch.
            if isinstance(outcome, Conflict) and (
                outcome.unknown & set(self._names) or outcome.imports_torch or outcome.placeholder
            ):
                break
        return answers

    def _without_going_far_back(self, pythons: Iterable[Release]) -> Answer | None:
        """Look for a Python with the first package's newest release, or failing that, with wheels of all the named.

        On a Python that is too new for them, uv would go back through their old releases. That is slow, and runs the
        build code of each source. Once there is an answer, the other Pythons are asked only for what would match it.
        """
        context = self._context
        if not self._unpinned or context.project or context.previous.python or self._request.exclude_newer:
            return None
        name = self._unpinned[0]
        newest = {python: self._newest(name, python) for python in pythons if self._can_improve(python, None)}
        version = max(filter(None, newest.values()), default=None)
        tries = [(python, [f"{name}>={version}"]) for python in newest if version and newest[python] == version]
        if above_sources := list(filter(None, map(self._wheels.bound_above_sources, self._unpinned))):
            tries += [(python, []) for python in newest]
        for python, floor in tries:
            if self._wheels.would_mislead_uv(self._allowed(name, python), python):
                context.wheels.avoid_sources(name)
            outcome = self.frameworks.ask(python, [*floor, *above_sources])
            # The bounds only serve to find the Python, and may have held a package back.
            if above_sources and isinstance(outcome, Answer) and self._behind(outcome, python):
                outcome = self.frameworks.ask(python, floor)
            if isinstance(outcome, Answer):
                return self._insist(outcome, ())
        return None

    def _to_match(self, best: Answer | None, python: Release) -> list[str]:
        """Return a bound on the package that counts most, below which an answer is of no interest beside the best."""
        if not best or (name := self._order()[0]) not in self._unpinned or not best.version(name):
            return []
        return [f"{name}{'>' if self._behind(best, python) == [name] else '>='}{best.version(name)}"]

    def _insist(self, answer: Answer, constraints: Sequence[str]) -> Answer:
        """Ask for more where uv may have given in: it drops a release that has ruled out several of a framework's."""
        context, order = self._context, self._order()
        names = [name for name in order if name in self.frameworks.dependents and name not in context.previous.versions]
        for _ in range(_MOST_INSISTING):
            name = next((name for name in self._behind(answer, answer.python) if name in names), None)
            if not name or context.last_day(self._request, name):
                break
            floors = [f"{other}>={answer.version(other) or 0}" for other in order[: order.index(name)]]
            better = self.frameworks.ask(answer.python, [*constraints, *floors, f"{name}>{answer.version(name)}"])
            if isinstance(better, Answer):
                answer = better
            else:
                names.remove(name)
        return answer

    def _order(self) -> list[str]:
        """Return the names by rank: what needs a framework, then the rest as named, then the added frameworks."""
        frameworks = self.frameworks
        names = (n for n in frameworks.likeliest.request.names() if n in self._unpinned or n in frameworks.candidates)
        return sorted(names, key=lambda name: name not in frameworks.dependents)

    def _merit(self, name: str, version: Version | None) -> Any:
        """Return a value that is greater for a better release. A framework's releases are ranked as its builds are."""
        if candidates := self.frameworks.candidates.get(name):
            return -[*(build.version for build in candidates.eligible), version].index(version)
        return version or _NO_VERSION

    def _rank(self, answer: Answer) -> list[Any]:
        return [self._merit(name, answer.version(name)) for name in self._order()]

    def _rank_at_best(self, python: Release) -> list[Any]:
        """Return the rank of the best that the index has for a Python, should it all go together."""
        allowed = self.frameworks.allowed(python)
        return [
            self._merit(name, allowed[name][0].version if allowed.get(name) else self._newest(name, python))
            for name in self._order()
        ]

    def _can_improve(self, python: Release, best: Answer | None) -> bool:
        if not all(self.frameworks.allowed(python).values()) or self._wheels.lacking(python):
            return False
        if not best:
            return True
        # With no later package to gain, whatever kept a framework's release from the best answer would do so again.
        to_beat = self._rank(best) if self._behind(best, python) else self._rank_at_best(best.python)
        return self._rank_at_best(python) > to_beat

    def _behind(self, answer: Answer, python: Release) -> list[str]:
        """Return the packages, by rank, of which the index has a later release for a Python than an answer has."""
        versions = ((name, answer.version(name)) for name in self._order() if name in self._unpinned)
        return [name for name, version in versions if version and (self._newest(name, python) or version) > version]

    def _newest(self, name: str, python: Release) -> Version | None:
        """Return the newest release that is allowed, and that can be installed on a Python."""
        releases = self._wheels.installable(self._allowed(name, python), python)
        return next((Version(release.version) for release in releases), None)

    def _allowed(self, name: str, python: Release) -> Requirement:
        """Return what is asked of a package, within the limits that gpuenv's tables set beside every build."""
        builds = (build for builds in self.frameworks.allowed(python).values() for build in builds)
        limits = [set(limits_of(build, self.frameworks.likeliest)) for build in builds] or [set()]
        ranges = [text.removeprefix(name) for text in set.intersection(*limits) if spec_name(text) == name]
        ranges.append(str(self._request.specifier(name) & self._context.repairs.allowed(name)))
        return Requirement(name + ",".join(filter(None, ranges)))

    def _choice(self, best: Answer, answers: dict[Release, Answer | None]) -> Choice:
        request, frameworks = self._request, self.frameworks
        versions = {name: version for name in self._unpinned if (version := best.version(name))}
        # A package that the framework itself needs gets no floor, or an ancient framework would be taken to meet it.
        floors = [pair for pair in versions.items() if pair[0] in frameworks.dependents or not frameworks.candidates]
        choice = Choice(frameworks.additions, tuple(floors), wheels_first=frameworks.wheels_first)
        if self._context.project or request.exclude_newer:
            # These releases are of an earlier day, and later ones may be needed to suit the GPU.
            return choice

        def has_the_versions(python: Release) -> bool:
            if python in answers:
                other = answers[python]
                return bool(other and all(other.version(name) == version for name, version in versions.items()))
            releases = (self._context.histories.of(name).get(version) for name, version in versions.items())
            return all(release and self._wheels.fits(release, python) for release in releases)

        # uv leaves a framework's preferred release only for the newest that the named packages accept.
        ceilings = tuple(
            (name, version)
            for name, builds in frameworks.allowed(best.python).items()
            if (version := best.version(name)) and version != builds[0].version and not frameworks.no_newer_than_locked
        )
        return replace(
            choice, ceilings=ceilings, pythons=tuple(filter(has_the_versions, frameworks.likeliest.pythons()))
        )
