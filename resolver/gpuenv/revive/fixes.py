"""What to add or bound so that a failed import works. No name is guessed: each is from a table or from the lock."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from datetime import date, timedelta

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuenv.backends.index.history import Histories
from gpuenv.backends.index.http import Http
from gpuenv.diagnose.log.signatures import LogMatches, signatures
from gpuenv.graphs import reachable
from gpuenv.lock.lock import Lock
from gpuenv.model.brief import Fix
from gpuenv.model.names import pypi_name
from gpuenv.model.request import CONDA_PREFIX
from gpuenv.project.code.modules import confirmed_package_of, packages_with
from gpuenv.project.specs.parsing import is_framework_part
from gpuenv.resolve.parts.solution import Solution
from gpuenv.revive.proof import ImportResult
from gpuenv.rules.recipes import is_addon
from gpuenv.tables import settings

_NO_MODULE = re.compile(r"No module named '([\w.]+)'")
_LACKS_A_NAME = re.compile(r"(?:cannot import name .+? from|module(?=.* has no attribute)|No module named) '(\w+)")
_YEARS_BACK = (1, 2, 4)
_REASON_LENGTH = 160


def _versions_in(lock: Lock) -> dict[str, str]:
    return {pypi_name(package.name): package.version for package in lock.packages}


def holds_in(lock: Lock, spec: str) -> bool:
    """Return whether a lock has a fix's package, within its bound."""
    wanted = Requirement(spec.removeprefix(CONDA_PREFIX))
    version = _versions_in(lock).get(wanted.name)
    return version is not None and (not wanted.specifier or wanted.specifier.contains(version, prereleases=True))


def leaving_out(package: str, solution: Solution) -> tuple[Fix, ...]:
    """Return the fixes that take a package out of a lock. There are none if the project itself asks for it."""
    wheels, code = solution.lock.managed_by("pip"), solution.account and solution.account.code
    users = reachable({package}, lambda name: (wheel.name for wheel in wheels if name in wheel.dependencies))
    asked = users.intersection(solution.lock.request.names())
    if not code or not asked <= {each.spec for each in code.added}:
        return ()
    return tuple(Fix(name, f"{package} does not build", leaves_out=True) for name in sorted(asked))


class Fixes:
    """The fixes that are worth a try with one lock."""

    def __init__(self, solution: Solution, http: Http) -> None:
        self._lock, self._projects_day = solution.lock, solution.cutoff
        self._http, self._histories, self._versions = http, Histories(http), _versions_in(solution.lock)

    def of(self, failure: ImportResult) -> list[Fix]:
        """Return the fixes for a failure, the likeliest first."""
        specs = (
            *self._missing_package(failure),
            *_known(failure),
            *self._from_one_time(failure),
            *self._own_dependencies(failure),
        )
        reason = f"import {failure.module.module} raised {failure.error}"[:_REASON_LENGTH]
        return [Fix(spec, reason) for spec in dict.fromkeys(specs) if self._can_help(spec)]

    def _can_help(self, spec: str) -> bool:
        """Return whether a spec would change the lock, and leaves the project's own word on the package standing."""
        wanted = Requirement(spec.removeprefix(CONDA_PREFIX))
        is_allowed = not (self._lock.request.specifier(wanted.name) & wanted.specifier).is_unsatisfiable()
        return is_allowed and not holds_in(self._lock, spec)

    def _missing_package(self, failure: ImportResult) -> Iterator[str]:
        """Yield the package of a module that another package imports without requiring it."""
        missing = _NO_MODULE.search(failure.error)
        # The solve has already had its say on what the repository itself imports.
        if missing and failure.through and not self._package_with(missing[1]):
            name = confirmed_package_of(missing[1], self._http)
            yield from [name] if name and not is_addon(name) else ()

    def _package_with(self, module: str) -> str | None:
        """Return the locked package that has a module."""
        names = (*packages_with(module), canonicalize_name(module.partition(".")[0]))
        return next((name for name in names if name in self._versions), None)

    def _from_one_time(self, failure: ImportResult) -> Iterator[str]:
        """Yield bounds that bring to the same time the package at which an import failed and the one that uses it."""
        lacking = [found[1]] if (found := _LACKS_A_NAME.search(failure.error)) else []
        if _NO_MODULE.search(failure.error) and not any(map(self._package_with, lacking)):
            return
        chain = dict.fromkeys(filter(None, map(self._package_with, (*failure.through, *lacking))))
        dated = [(day, name) for name in chain if (day := self._day_of(name))]
        if dated[1:]:
            (early, older), (late, newer) = sorted(dated[-2:])
            moves = [(newer, "<=", early), (older, ">=", late)]
            # The one that is further from the project's own time is the likelier to be at fault.
            for move in sorted(moves, key=lambda move: abs(move[2] - (self._projects_day or early))):
                yield from self._bound(*move)
        elif dated and lacking:
            # The repository takes the name, and its code is often older than its last commit.
            day, name = dated[0]
            for years in _YEARS_BACK:
                yield from self._bound(name, "<=", day - timedelta(days=365 * years))
            yield from self._bound(name, ">=", day + timedelta(days=365))

    def _own_dependencies(self, failure: ImportResult) -> Iterator[str]:
        """Yield bounds that take back to a failing package's time what it alone needs, as numba does llvmlite."""
        wheels = {wheel.name: wheel for wheel in self._lock.managed_by("pip")}
        failing = next(filter(None, map(self._package_with, reversed(failure.through))), None)
        if failing in wheels and not _NO_MODULE.search(failure.error) and (day := self._day_of(failing)):
            shared = {name for wheel in wheels.values() if wheel.name != failing for name in wheel.dependencies}
            for name in sorted(wheels[failing].dependencies.keys() - shared - set(self._lock.request.names())):
                yield from self._bound(name, "<=", day)

    def _day_of(self, name: str) -> date | None:
        release = self._histories.of(name).get(self._versions[name].partition("+")[0])
        return release.date if release else None

    def _bound(self, name: str, operator: str, day: date) -> Iterator[str]:
        """Yield a bound at the release that was the newest on a day. A framework stays where the GPU has put it."""
        releases = {} if is_framework_part(name) else self._histories.of(name).releases
        out: list[Version] = [
            version
            for version, release in releases.items()
            if release.date and release.date <= day and not (version.is_prerelease or release.yanked)
        ]
        yield from (f"{name}{operator}{version.public}" for version in out[-1:])


def _known(failure: ImportResult) -> Iterator[str]:
    """Yield the specs that the tables give for the error, or for a cause that `gpuenv explain` sees in it."""
    table = settings("import-fixes")
    for pattern, specs in table["messages"].items():
        yield from specs if re.search(pattern, failure.error) else ()
    for soname, package in table["libraries"].items():
        yield from [CONDA_PREFIX + package] if soname in failure.error else ()
    matches = LogMatches(io.BytesIO(failure.traceback.encode(errors="replace")))
    for signature in signatures():
        yield from table["causes"].get(signature.cause, ()) if matches.of_signature(signature) else ()
