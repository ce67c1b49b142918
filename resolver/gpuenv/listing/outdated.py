"""Which packages have newer releases that run on the targets. Each version that is offered comes from a solve."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpuenv.backends.threads import side_by_side
from gpuenv.errors import GpuenvError, InputError
from gpuenv.files import LOCK_NAME
from gpuenv.listing.blockers import blocker, is_later, newest_release, pins_against
from gpuenv.lock.file import lock_path
from gpuenv.lock.graph import Graph, Node, Owner
from gpuenv.lock.lock import Lock
from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.names import EVERYTHING, pypi_name, spec_name
from gpuenv.model.request import CONDA_PREFIX
from gpuenv.progress import SILENT, Progress
from gpuenv.project.specs.parsing import parse_request
from gpuenv.resolve.context import Context
from gpuenv.resolve.parts.solution import Solution
from gpuenv.resolve.previous import PreviousLock
from gpuenv.resolve.refusals.refusal import Refusal
from gpuenv.rules.recipes import recipe_for
from gpuenv.wording import listing
from gpuenv.workspace.inputs import CommandLine, Inputs, gather

MOST_SOLVES = 8
"""So many packages get a solve of their own. Four more are shared: everything, dependencies, pins and GPU packages."""


@dataclass(frozen=True)
class Outdated:
    name: str
    version: str
    manager: Owner
    requested: bool
    available: str | None
    """The newer version that `gpuenv solve` gives with `args`, or None if it gives none."""
    args: tuple[str, ...]
    newest: str
    blocked_by: str | None
    """What keeps the newest release out, unless that is the one available."""


@dataclass(frozen=True)
class _Upgrade:
    """One `gpuenv solve --upgrade`. Without names it upgrades everything."""

    names: tuple[str, ...] = ()
    specs: tuple[str, ...] = ()
    """Each takes the place of the pin on one of the names."""

    @property
    def args(self) -> tuple[str, ...]:
        lifted = {pypi_name(spec_name(spec.removeprefix(CONDA_PREFIX))) for spec in self.specs}
        return ("--upgrade", *self.specs, *(name for name in self.names if name not in lifted))


def outdated(
    lock: Lock,
    path: Path | str = LOCK_NAME,
    names: Iterable[str] = (),
    *,
    offline: bool = False,
    progress: Progress = SILENT,
) -> list[Outdated]:
    """Return the packages of the lock at `path`, or the named ones, that have newer releases. Nothing is written.

    Of the conda packages that nobody named, only those count that an upgrade would move.
    """
    path = lock_path(Path(path))
    if path.name != LOCK_NAME:
        raise InputError(f"Only a lock that is called {LOCK_NAME} can be solved again, and this one is {path.name}.")
    graph = Graph(lock)
    named = list(dict.fromkeys(node for name in names for node in graph.meant_by(name)))
    return _Survey(graph, path.parent, offline, progress).run(named)


class _Survey:
    def __init__(self, graph: Graph, folder: Path, offline: bool, progress: Progress) -> None:
        self._graph, self._lock, self._folder = graph, graph.lock, folder
        self._offline, self._progress, self._asked = offline, progress, {"python", *graph.lock.names()}
        # This comes before any source is asked, because it refuses those that the user has not allowed.
        inputs = self._inputs(_Upgrade())
        fleet, self._first_part = inputs.fleet, (inputs.previous or self._lock).parts[0]
        afresh, cpu = PreviousLock.of(None, [EVERYTHING]), None if self._lock.for_gpu else self._lock.cpu_targets[0]
        self._context = Context(self._lock.request, fleet, "rattler", offline, progress, afresh, cpu)
        self._solutions: dict[_Upgrade, Solution | None] = {}
        self._solved: dict[_Upgrade, tuple[Solution, Graph] | None] = {}
        self._newest: dict[Node, str] = {}

    def run(self, named: Sequence[Node]) -> list[Outdated]:
        self._progress.step("Reading the package indexes")
        nodes = named or self._by_importance()
        self._find_newest(nodes, is_named=bool(named))
        nodes = [node for node in nodes if is_later(self._newest[node], node.version)]
        upgrades = self._upgrades(nodes, is_named=bool(named))
        return [self._row(node, self._furthest(node, upgrades, is_named=bool(named))) for node in sorted(nodes)]

    def _furthest(self, node: Node, upgrades: dict[Node, _Upgrade], *, is_named: bool) -> _Upgrade:
        """Return the first of ever wider upgrades that takes a package furthest. A dependency has only its own."""
        best = upgrades[node] if self._solve(upgrades[node]) else _Upgrade()
        if not (is_named or self._is_asked(node)):
            return best
        of_others = sorted(dict.fromkeys(each for each in upgrades.values() if each.names), key=lambda u: len(u.names))
        of_stack = [self._of_gpu_packages] if pypi_name(node.name) in self._gpu_names else []
        for upgrade in (*of_others, *of_stack, _Upgrade()):
            reached = self._gives(best, node) or node.version
            if not is_later(self._newest[node], reached):
                break
            if (version := self._gives(upgrade, node)) and is_later(version, reached):
                best = upgrade
        return best

    @cached_property
    def _gpu_names(self) -> list[str]:
        """The frameworks, and the packages whose binaries tie them to a framework or a CUDA."""
        part = self._first_part.platforms[0]
        built = {each.name for each in self._first_part.gpu_packages} | {each.name for each in part.source_builds}
        return sorted({*built, *part.frameworks})

    @cached_property
    def _of_gpu_packages(self) -> _Upgrade:
        """The upgrade of them all, since each may hold the others back. The other parts follow the first."""
        if self._first_part.label != self._lock.label:
            first = _Survey(Graph(self._first_part), self._folder, self._offline, self._progress)
            first._solutions = self._solutions
            return first._of_gpu_packages
        nodes = (node for name in self._gpu_names for node in self._graph.supplying(name))
        lifting = self._lifting(pinned for node in nodes for pinned in self._pinned_along_with(node))
        return _Upgrade(tuple(dict.fromkeys([*lifting.names, *self._gpu_names])), lifting.specs)

    def _upgrades(self, nodes: Sequence[Node], *, is_named: bool) -> dict[Node, _Upgrade]:
        """Return the upgrade to judge each package by. The first of them that can move get one of their own."""
        # Most dependencies move only along with what needs them, and one solve shows which can do so without it.
        moved = [node for node in nodes if not (is_named or self._is_asked(node)) and self._gives(_Upgrade(), node)]
        dependencies = _Upgrade(tuple(sorted({pypi_name(node.name) for node in moved})))
        shared = {node: dependencies if node in moved else _Upgrade() for node in nodes}
        own, beyond = dict[Node, _Upgrade](), dict[Node, list[Node]]()
        for node in nodes:
            moves = self._gives(shared[node], node)
            pinned = [] if moves else self._pinned_along_with(node)
            upgrade = self._lifting(pinned) if pinned else _Upgrade((pypi_name(node.name),))
            if is_named or ((moves or pinned) and len({*own.values(), upgrade}) <= MOST_SOLVES):
                own[node] = upgrade
            elif pinned:
                beyond[node] = pinned
        all_pins = self._lifting(node for pinned in beyond.values() for node in pinned)
        return shared | own | dict.fromkeys(beyond, all_pins)

    def _is_asked(self, node: Node) -> bool:
        """Return whether a package is Python, or is there for its own sake and not only as a dependency."""
        return node in self._graph.requested or pypi_name(node.name) in self._asked

    def _by_importance(self) -> list[Node]:
        def rank(node: Node) -> tuple[bool, bool, bool]:
            has_facts = node in self._graph.packages and bool(self._graph.packages[node].gpu)
            return pypi_name(node.name) not in FRAMEWORKS, not self._is_asked(node), not has_facts

        return sorted(self._graph.nodes, key=rank)

    def _find_newest(self, nodes: Sequence[Node], *, is_named: bool) -> None:
        def newest(node: Node) -> str | None:
            return newest_release(node, self._lock, self._context)

        of_pip = [node for node in nodes if node.manager != "conda"]
        found = dict(zip(of_pip, side_by_side(newest, of_pip), strict=True))
        for node in nodes:
            moved = self._gives(_Upgrade(), node)
            is_asked = is_named or node in self._graph.requested or pypi_name(node.name) in FRAMEWORKS
            if node.manager == "conda" and (moved or is_asked):
                found[node] = newest(node)
            listed, solved = found.get(node), moved or node.version
            self._newest[node] = listed if listed and is_later(listed, solved) else solved

    def _pinned_along_with(self, node: Node) -> list[Node]:
        """Return those that the request holds back, of a package and the ones that move with it as torchvision does."""
        freed = PreviousLock.of(self._lock, [node.name]).upgraded
        along = [other for other in self._graph.requested if pypi_name(other.name) in freed]
        self._find_newest([other for other in along if other not in self._newest], is_named=True)
        return [other for other in along if pins_against(other, self._newest[other], self._lock)]

    def _lifting(self, nodes: Iterable[Node]) -> _Upgrade:
        """Return the upgrade in which the locked versions are floors, in place of the pins."""
        specs = {}
        for node in nodes:
            is_conda = self._graph.requested[node][0].startswith(CONDA_PREFIX)
            name = CONDA_PREFIX + node.name if is_conda else pypi_name(node.name)
            specs[pypi_name(node.name)] = f"{name}>={node.version.partition('+')[0]}"
        return _Upgrade(tuple(specs), tuple(specs.values()))

    def _inputs(self, upgrade: _Upgrade) -> Inputs:
        return gather(CommandLine.beside_lock(self._folder, parse_request(upgrade.specs, partial=True)))

    def _solution(self, upgrade: _Upgrade) -> Solution | None:
        """Return what `gpuenv solve` would give, or None if it would refuse."""
        if upgrade not in self._solutions:
            self._progress.step(f"Trying an upgrade of {listing(upgrade.names) or 'everything'}")
            names = upgrade.names or (EVERYTHING,)
            try:
                self._solutions[upgrade] = self._inputs(upgrade).solve(offline=self._offline, upgrade=names)
            except Refusal as refusal:
                if not upgrade.names:
                    raise GpuenvError(f"`gpuenv solve --upgrade` would refuse:\n{refusal.reason}") from refusal
                self._solutions[upgrade] = None
        return self._solutions[upgrade]

    def _solve(self, upgrade: _Upgrade) -> tuple[Solution, Graph] | None:
        """Return an upgrade's solution with the graph of this part in it, or None if there is none."""
        if upgrade not in self._solved:
            solution = self._solution(upgrade)
            part = solution and solution.lock.part_for(self._lock.platform, for_gpu=self._lock.for_gpu)
            if solution and not part:
                raise InputError(f"The project's settings no longer name {self._lock.label}. Run `gpuenv solve`.")
            self._solved[upgrade] = (solution, Graph(part)) if solution and part else None
        return self._solved[upgrade]

    def _after(self, upgrade: _Upgrade, node: Node) -> Node | None:
        """Return what a package becomes by an upgrade. A Python package may get another owner and name."""
        if not (solved := self._solve(upgrade)):
            return None
        is_python = self._graph.supplying(pypi_name(node.name)) == [node]
        found = solved[1].exactly(node.name, node.manager) or solved[1].supplying(pypi_name(node.name)) * is_python
        return next(iter(found), None)

    def _gives(self, upgrade: _Upgrade, node: Node) -> str | None:
        """Return the version that an upgrade gives a package, if it is a newer one."""
        after = self._after(upgrade, node)
        if after and "source" in (node.manager, after.manager) and recipe_for(pypi_name(node.name)).revisions:
            # A commit is neither older nor newer than a release.
            return None
        return after.version if after and is_later(after.version, node.version) else None

    def _row(self, node: Node, upgrade: _Upgrade) -> Outdated:
        available, newest = self._gives(upgrade, node), self._newest[node]
        causes = [f"the request has {pin}" for pin in pins_against(node, newest, self._lock)]
        if is_later(newest, available or node.version):
            solved, after = self._solve(upgrade), self._after(upgrade, node)
            assert solved
            causes.append(blocker(after, newest, *solved, self._context) if after else "an upgrade would drop it")
            if (by_all := self._gives(_Upgrade(), node)) and is_later(by_all, available or node.version):
                causes.append(f"upgrading everything gives {by_all}")
        return Outdated(
            *node,
            requested=node in self._graph.requested,
            available=available,
            args=upgrade.args if available else (),
            newest=newest,
            blocked_by="; ".join(dict.fromkeys(causes)) or None,
        )
