"""The best releases of the named packages, over all the Pythons, that go with frameworks which run on the targets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from gpuenv.backends.problems import Unsatisfiable
from gpuenv.model.addition import Addition, needed_by, with_additions
from gpuenv.model.build import Build
from gpuenv.model.machine.target import Target
from gpuenv.model.names import spec_name
from gpuenv.model.outcome import Failure
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.model.versions import pin_of
from gpuenv.packages.registry import implied_frameworks
from gpuenv.resolve.availability import Availability
from gpuenv.resolve.candidates import Candidates
from gpuenv.resolve.choose.questions import Answer, chosen_by_uv, limits_of, question
from gpuenv.resolve.context import Context
from gpuenv.resolve.search import Choice
from gpuenv.rules.recipes import is_addon
from gpuenv.tables import settings

_MOST_INSISTING = 4
_NO_VERSION = Version("0.dev0")


class BestReleases:
    """Asks uv on one Python after another, for as long as the index has something better for the next."""

    def __init__(self, request: Request, targets: Sequence[Target], context: Context) -> None:
        self._asked, self._targets, self._context = request, targets, context
        self._names = chosen_by_uv(request)
        self._unpinned = [name for name in self._names if not pin_of(request.specifier(name))]
        self._wheels = Availability(request, targets, context.histories)
        self._dependents: set[str] = set()
        self._wheels_first = False
        self._is_hopeless = False
        self._keeps_locked = bool(context.previous.builds) and context.previous.upgraded.isdisjoint(self._names)
        """Whether the frameworks may be no newer than an earlier lock's, as only `--upgrade` asks for newer.

        Older ones stay allowed: a package whose recent releases want an older framework has only an ancient one
        that accepts the locked framework.
        """
        self.clash_by_themselves = False
        """Whether the named packages have no solution even without a framework."""
        self.additions = tuple(implied_frameworks(request))
        """The frameworks that are needed and not named. Each answer may show more."""
        self._read_candidates()

    def _read_candidates(self) -> None:
        request = with_additions(self._asked, self.additions)
        self._candidates = {
            name: Candidates(request, self._targets, self._context, name) for name in request.frameworks() or [""]
        }
        self._first = next(iter(self._candidates.values()))
        # Most packages that bring a framework bring torch, and then it saves a question to have offered its builds.
        self._likely = [] if self.has_framework else Candidates(request, self._targets, self._context, "torch").eligible

    @property
    def has_framework(self) -> bool:
        return bool(self._first.framework)

    def find(self, constraints: Sequence[str] = ()) -> Choice | None:
        """Return the best choice, given some constraints. None if there is none, or nothing to decide."""
        answers = self._ask_each_python(constraints) if self._has_something_to_decide() else {}
        self._add_torch_if_meant()
        found = [answer for answer in answers.values() if answer]
        if answers and not (found or constraints or self._context.last_day(self._asked)):
            self.clash_by_themselves = not self.has_framework
        return self._choice(max(found, key=self._rank), answers) if found else None

    def _has_something_to_decide(self) -> bool:
        request, previous = self._asked, self._context.previous
        if not self.has_framework:
            return bool(request.requirements)
        is_pinned = all(pin_of(request.specifier(name)) for name in self._candidates)
        if not self._unpinned or (self._context.project and is_pinned):
            return False
        kept = [previous.versions.get(name) for name in self._unpinned]
        stays = all(v and request.specifier(n).contains(v, True) for n, v in zip(self._unpinned, kept, strict=True))
        return not (
            stays and all(c.eligible and not previous.distance(c.eligible[0]) for c in self._candidates.values())
        )

    def _ask_each_python(self, constraints: Sequence[str]) -> dict[Release, Answer | None]:
        """Return the answer for each Python that was asked. None means that it cannot have what the best has."""
        context, answers = self._context, dict[Release, Answer | None]()
        context.histories.fetch({name: pin_of(self._asked.specifier(name)) for name in self._names})
        published = context.releases("python", self._targets[0].platform)
        best: Answer | None = None
        for python in self._first.pythons():
            if python not in published or not self._can_improve(python, best):
                continue
            answer = self._ask(python, [*constraints, *self._to_match(best, python)])
            if not answer and self._keeps_locked:
                self._keeps_locked = False
                answer = self._ask(python, constraints)
            if answer and (not best or self._rank(answer) > self._rank(best)):
                best = answer = self._insist(answer, constraints)
            answers[python] = answer
            # An earlier lock's Python outranks a newer release, and a project has its own say in which is best.
            if self._is_hopeless or (answer and (context.project or python == context.previous.python)):
                break
        return answers

    def _to_match(self, best: Answer | None, python: Release) -> list[str]:
        """Return what an answer must have to be of interest beside the best. It spares uv a long way back."""
        first = self._order()[:1]
        if not best or first[0] not in self._unpinned or not (version := best.version(first[0])):
            return []
        return [f"{first[0]}{'>' if self._behind(best, python) == first else '>='}{version}"]

    def _insist(self, answer: Answer, constraints: Sequence[str]) -> Answer:
        """Ask for more where uv may have given in: it drops a release that has ruled out several of a framework's."""
        context, settled = self._context, list[str]()
        for _ in range(_MOST_INSISTING):
            behind = (name for name in self._behind(answer, answer.python) if name in self._dependents)
            free = (name for name in behind if name not in context.previous.versions and name not in settled)
            if not (name := next(free, None)) or context.last_day(self._asked, name):
                break
            before = self._order()[: self._order().index(name)]
            floors = [f"{other}>={version}" for other in before if (version := answer.version(other))]
            better = self._ask(answer.python, [*constraints, *floors, f"{name}>{answer.version(name)}"])
            answer, settled = (better, settled) if better else (answer, [*settled, name])
        return answer

    def _ask(self, python: Release, constraints: Sequence[str]) -> Answer | None:
        """Ask until an answer shows no framework, and no need for its wheels, that the question did not allow for."""
        asked = None
        while (allowed := self._allowed(python)) != asked and all(allowed.values()):
            self._context.progress.step(f"Choosing the releases for Python {python}")
            likely = [build for build in self._likely if python in build.pythons]
            offered = {"torch": likely} if likely else allowed
            try:
                answer = Answer(python, self._context.solve_wheels(question(self._first, python, offered, constraints)))
            except Unsatisfiable as failure:
                conflict = failure.conflict
                self._is_hopeless = (
                    bool(conflict.unknown & set(self._names)) or conflict.failure == Failure.SOURCE_BUILD
                )
                return None
            self._learn(answer)
            asked, now = allowed, self._allowed(python)
            if now.keys() <= offered.keys() and all(answer.version(n) in [b.version for b in now[n]] for n in now):
                return answer
        return None

    def _allowed(self, python: Release) -> dict[str, list[Build]]:
        """Return each framework's eligible builds for a Python, best first."""
        allowed = {}
        for name, candidates in self._candidates.items() if self.has_framework else ():
            builds = [build for build in candidates.eligible if python in build.pythons]
            if self._wheels_first and any(build.is_wheel for build in candidates.eligible):
                builds = [build for build in builds if build.is_wheel]
            locked = self._context.previous.version_of(name) if self._keeps_locked else None
            allowed[name] = [build for build in builds if locked and build.version <= locked] or builds
        return allowed

    def _learn(self, answer: Answer) -> None:
        self._dependents |= answer.dependents() & set(self._names)
        compiled = (name for name in self._dependents & answer.wheels.keys() if answer.is_compiled(name))
        self._wheels_first |= not all(map(is_addon, compiled))
        if brought := {name: users for name, users in answer.frameworks().items() if name not in self._candidates}:
            self.additions += tuple(needed_by(users, name, named=self._names) for name, users in brought.items())
            self._read_candidates()
        self._add_torch_if_meant()

    def _add_torch_if_meant(self) -> None:
        """Some flags and packages are of no use without a framework, so beside them torch is not just a default."""
        request = self._asked
        if self.has_framework or request.no_torch:
            return
        flags = {"--cuda": request.cuda, "--nvcc": request.nvcc, "--torch-index": request.torch_index}
        users = [name for name in request.names() if name in settings("torch")["implied_extras"]]
        users += [flag for flag, value in (flags | {"--source": request.source != "auto"}).items() if value]
        if users:
            self.additions += (Addition(Requirement("torch"), f"{users[0]} needs a framework", "presumed"),)
            self._read_candidates()

    def _order(self) -> list[str]:
        """Return the names by rank: what needs a framework, then the rest as named, then the added frameworks."""
        names = [name for name in self._first.request.names() if name in self._unpinned or name in self._candidates]
        return sorted(names, key=lambda name: name not in self._dependents)

    def _merit(self, name: str, version: Version | None) -> Any:
        """Return a value that is greater for a better release. A framework's are ranked as its builds are."""
        if name not in self._candidates:
            return version or _NO_VERSION
        versions = [build.version for build in self._candidates[name].eligible]
        return -[*versions, version].index(version)

    def _rank(self, answer: Answer) -> list[Any]:
        return [self._merit(name, answer.version(name)) for name in self._order()]

    def _can_improve(self, python: Release, best: Answer | None) -> bool:
        """Whether the best that the index has for a Python, if it all went together, would outrank an answer."""
        allowed = self._allowed(python)
        if not all(allowed.values()) or (self._index_has_all and self._wheels.lacking(python)):
            return False
        if not best:
            return True
        if not self._behind(best, python):
            # Whatever kept a framework's release from the best answer does so on this Python too.
            seen = {(b.framework, b.version) for builds in self._allowed(best.python).values() for b in builds}
            if all(
                (b.framework, b.version) in seen or self._is_worse(b, best) for each in allowed.values() for b in each
            ):
                return False
        at_best = [
            self._merit(name, allowed[name][0].version if name in allowed else self._newest(name, python))
            for name in self._order()
        ]
        return at_best > self._rank(best)

    def _is_worse(self, build: Build, answer: Answer) -> bool:
        name = build.framework
        return bool(self._merit(name, build.version) < self._merit(name, answer.version(name)))

    def _behind(self, answer: Answer, python: Release) -> list[str]:
        """Return the packages, by rank, of which the index has a later release for a Python than an answer has."""
        versions = ((name, answer.version(name)) for name in self._order() if name in self._unpinned)
        return [name for name, version in versions if version and (self._newest(name, python) or version) > version]

    def _newest(self, name: str, python: Release) -> Version | None:
        """Return the newest release for a Python that gpuenv's tables allow beside some build."""
        limits = {
            tuple(Requirement(text).specifier for text in limits_of(build, self._first) if spec_name(text) == name)
            for builds in self._allowed(python).values()
            for build in builds
        }
        for release in self._wheels.matching(Requirement(name + str(self._asked.specifier(name)))):
            is_allowed = any(all(release.version in limit for limit in each) for each in limits or [()])
            if is_allowed and self._wheels.fits(release, python):
                return Version(release.version)
        return None

    @property
    def _index_has_all(self) -> bool:
        """Whether PyPI's pages tell of every release. Only uv reads a project's own indexes."""
        return not (self._asked.indexes or self._asked.links)

    def _choice(self, best: Answer, answers: dict[Release, Answer | None]) -> Choice:
        versions = {name: version for name in self._unpinned if (version := best.version(name))}
        # A package that the framework itself needs gets no floor, or an ancient framework would be taken to meet it.
        floors = tuple(pair for pair in versions.items() if pair[0] in self._dependents or not self.has_framework)
        choice = Choice(self.additions, floors, wheels_first=self._wheels_first)
        if self._context.project or self._asked.exclude_newer or not self._index_has_all:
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
            for name, builds in self._allowed(best.python).items()
            if (version := best.version(name)) and version != builds[0].version and not self._keeps_locked
        )
        pythons = tuple(filter(has_the_versions, self._first.pythons()))
        return Choice(self.additions, floors, ceilings, pythons, self._wheels_first)
