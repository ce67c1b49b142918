"""What the Repair stage ends with: a lock, or the package that stands in the way of one."""

from __future__ import annotations

from dataclasses import dataclass

from gpuenv.graphs import reachable
from gpuenv.lock.lock import Lock
from gpuenv.model.names import pypi_name, spec_name
from gpuenv.resolve.effort.budget import GaveUp
from gpuenv.resolve.search import Search
from gpuenv.resolve.solve.stack import Solved
from gpuenv.rules.eligibility import Obstacle
from gpuenv.rules.verdict import GpuPackage


@dataclass(frozen=True)
class Unfit:
    """A package that stands in the way of a lock."""

    package: GpuPackage
    obstacle: Obstacle
    users: tuple[str, ...] = ()
    """The named packages that need it."""
    others: int = 0
    """How many of its other releases will do. The rest of the request accepts none of them."""
    unread: int = 0
    """How many of its releases were given up on without being examined."""
    out_of_rounds: bool = False


@dataclass(frozen=True)
class Outcome:
    search: Search
    """The last search. Its context has all that was learnt."""
    solved: Solved | None = None
    lock: Lock | None = None
    """These two are there if the request has a lock in which every package runs."""
    unfit: Unfit | None = None
    """It is there if the request has no lock for the sake of a GPU package."""
    gave_up: GaveUp | None = None
    """It is there if the search ran out of attempts."""


def users_of(package: GpuPackage, lock: Lock) -> tuple[str, ...]:
    """Return the named packages that need a package, however indirectly."""

    def direct(name: str) -> list[str]:
        return [pypi_name(each.name) for each in lock.packages if name in map(pypi_name, each.dependencies)]

    users = reachable(direct(package.name), direct)
    return tuple(
        name for name in (*lock.request.names(), *map(spec_name, lock.request.conda)) if pypi_name(name) in users
    )
