"""Why a package is in a lock for its own sake, and not only because another one needs it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from gpuenv.graphs import reachable
from gpuenv.lock.graph import Graph, Node
from gpuenv.lock.lock import Lock
from gpuenv.model.names import pypi_name, spec_name
from gpuenv.model.origin import Origin, shown
from gpuenv.model.request import CONDA_PREFIX, name_of
from gpuenv.rules.recipes import recipe_for
from gpuenv.tables import settings
from gpuenv.wording import listing


@dataclass(frozen=True)
class Reason:
    kind: Literal["requested", "added", "unrecorded"]
    text: str
    origin: Origin | None = None
    """The line of the project that asks for it."""


Found = Iterator[tuple[Node, Reason]]


class Reasons:
    def __init__(self, graph: Graph, origins: Mapping[str, Origin]) -> None:
        self._graph, self._lock, self._origins = graph, graph.lock, origins
        self.of: dict[Node, list[Reason]] = defaultdict(list)
        self.starts: list[Node] = []
        """The packages from which all others can be reached, with those of the request first."""
        self._start_at([*self._requested(), *self._added("default", "presumed"), *self._purposes(last_resort=False)])
        self._start_at(self._build_tools())
        # These are there for another package's sake, so a path to them starts at that one where it can.
        for node, reason in self._added("needed", "compiled", "library", "stand-in"):
            self.of[node].append(reason)
            self.starts += [node] * (node in self._unreached())
        unreached = self._unreached()
        self._start_at(pair for pair in self._purposes(last_resort=True) if pair[0] in unreached)
        while unreached := self._unreached():
            needed = {each for node in unreached for each in graph.needs[node]}
            # Where all are needed by one another, any one of them does.
            self._start_at((node, self._unrecorded()) for node in sorted(unreached - needed) or [min(unreached)])

    def _start_at(self, found: Iterable[tuple[Node, Reason]]) -> None:
        for node, reason in found:
            self.of[node].append(reason)
            self.starts += [node] * (node not in self.starts)

    def _unreached(self) -> set[Node]:
        return set(self._graph.nodes) - reachable(self.starts, self._graph.needs.__getitem__)

    def _requested(self) -> Found:
        lock, graph = self._lock, self._graph
        for node, specs in graph.requested.items():
            yield node, self._asked_for(specs)
        if lock.request.python:
            for node in graph.exactly("python", "conda"):
                text = f"requested as Python {lock.request.python}"
                yield node, Reason("requested", text, self._origins.get("python"))
        folders = {**lock.request.folders, **{each.name: each.folder for each in lock.editables}}
        for node in graph.nodes:
            if node.name in folders and node not in graph.packages:
                yield node, Reason("requested", f"installed from the folder {shown(folders[node.name])}")

    def _asked_for(self, specs: list[str]) -> Reason:
        name, brief = _name_in(specs[0]), self._lock.brief
        text = f"requested as {listing([spec.partition(';')[0] for spec in specs])}"
        if not (brief and brief.paths) or name in map(_name_in, brief.given.specs):
            return Reason("requested", text)
        if fix := next((fix for fix in brief.fixes if _name_in(fix.spec) == name), None):
            return Reason("requested", f"{text} by `gpuenv revive`: {fix.reason}", self._origins.get(name))
        origin = self._origins.get(name)
        text += f" in {origin}" if origin else " by the project"
        return Reason("requested", text, origin)

    def _added(self, *kinds: str) -> Found:
        for addition in (each for each in self._lock.additions if each.kind in kinds):
            for node in self._graph.supplying(addition.name):
                if addition.kind == "stand-in":
                    yield node, Reason("added", f"taken by gpuenv {addition.reason}")
                elif addition.kind == "compiled" and node in self._graph.requested:
                    yield node, Reason("added", f"compiled at install: {addition.reason}")
                else:
                    yield node, _by_gpuenv(addition.reason)

    def _purposes(self, *, last_resort: bool) -> Found:
        holds, chosen = _conditions(self._lock), self._lock.platforms[0].chosen
        # A conda package that gpuenv asked the solver for is among the chosen.
        nodes = [node for node in self._graph.nodes if last_resort or node.manager != "conda" or node.name in chosen]
        for purpose in settings("purposes")["purposes"]:
            if purpose.get("last_resort", False) == last_resort and holds & {*purpose.get("when", ["always"])}:
                for node in nodes:
                    if any(fnmatchcase(node.name, pattern) for pattern in purpose.get(node.manager, ())):
                        yield node, _by_gpuenv(purpose["reason"])

    def _build_tools(self) -> Found:
        for source in self._lock.source_builds:
            for tool in recipe_for(source.name).tools:
                for node in self._graph.exactly(spec_name(tool), "conda"):
                    yield node, _by_gpuenv(f"the build of {source.name} needs it")

    def _unrecorded(self) -> Reason:
        """Lock format 1 has no record of what an add-on needs."""
        sources = listing([source.name for source in self._lock.source_builds])
        guess = f", nor what {sources} needs" * bool(sources)
        return Reason("unrecorded", f"the lock does not record what needs it{guess}; solve again to find out")


def limits_on(node: Node, lock: Lock) -> list[str]:
    """Return a phrase for each range, beside its requirements, that a package is held to."""
    name, request = pypi_name(node.name), lock.request
    bounds = (each for each in lock.additions if each.kind == "bound" and each.name == name)
    constraints = (each for each in (*request.constraints, *request.overrides) if name_of(each) == name)
    return [
        *(f"held to {each.requirement} by gpuenv: {each.reason}" for each in bounds),
        *(f"held to {each} by the project" for each in dict.fromkeys(constraints)),
    ]


def _name_in(spec: str) -> str:
    return pypi_name(spec_name(spec.removeprefix(CONDA_PREFIX)))


def _by_gpuenv(reason: str) -> Reason:
    return Reason("added", f"added by gpuenv: {reason}")


def _conditions(lock: Lock) -> set[str]:
    """Return those conditions of data/purposes.toml that hold."""
    frameworks = lock.platforms[0].frameworks
    return {
        "always",
        *["framework"] * bool(frameworks),
        *["sources"] * bool(lock.source_builds),
        *frameworks,
        *(f"{build.framework}-wheel" for build in lock.builds if build.is_wheel),
    }
