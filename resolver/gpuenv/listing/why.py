"""The paths from a request to one package."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gpuenv.listing.origins import project_origins
from gpuenv.listing.reasons import Reason, Reasons, limits_on
from gpuenv.lock.graph import Graph, Node, Owner
from gpuenv.lock.lock import Lock


@dataclass(frozen=True)
class Route:
    names: tuple[str, ...]
    """Each needs the next, and the last is the package that was asked about."""
    reason: Reason
    """Why the first is there."""


@dataclass(frozen=True)
class Why:
    name: str
    version: str
    manager: Owner
    reasons: tuple[Reason, ...]
    """Why it would be there even if no package listed it."""
    limits: tuple[str, ...]
    needed_by: tuple[str, ...]
    paths: tuple[Route, ...]
    """The shortest from each package of the request or of gpuenv's, and the shortest through each of `needed_by`."""


def why(lock: Lock, name: str) -> list[Why]:
    """Explain each package that goes by a name. Most names have one, but conda and pip may each have a `tzdata`."""
    graph = Graph(lock)
    nodes = graph.meant_by(name)
    reasons = Reasons(graph, project_origins(lock))
    return [_explain(node, graph, reasons) for node in nodes]


def _explain(target: Node, graph: Graph, reasons: Reasons) -> Why:
    users = graph.users
    starts = [node for node in reasons.starts if node != target]
    upwards = _shortest_paths([target], users.__getitem__)
    paths = [upwards[start][::-1] for start in starts if start in upwards]

    def needs_but_the_target(node: Node) -> list[Node]:
        return [needed for needed in graph.needs[node] if needed != target]

    requested = [node for node in starts if reasons.of[node][0].kind == "requested"]
    downwards = _shortest_paths(starts, needs_but_the_target) | _shortest_paths(requested, needs_but_the_target)
    paths += [(*downwards[user], target) for user in users[target] if user in downwards]
    # What gpuenv adds is of interest only where it comes last, as python does in pip -> python -> openssl.
    paths = [path for path in paths if path[0] in requested or set(starts).isdisjoint(path[1:])]
    paths = sorted(set(paths), key=lambda path: (path[0] not in requested, len(path), starts.index(path[0]), path))
    return Why(
        *target,
        reasons=tuple(reasons.of[target]),
        limits=tuple(limits_on(target, graph.lock)),
        needed_by=tuple(user.name for user in users[target]),
        paths=tuple(Route(tuple(node.name for node in path), reasons.of[path[0]][0]) for path in paths),
    )


def _shortest_paths(starts: list[Node], neighbours: Callable[[Node], Iterable[Node]]) -> dict[Node, tuple[Node, ...]]:
    """Return a shortest path from any of the starts to each package that can be reached."""
    paths: dict[Node, tuple[Node, ...]] = {start: (start,) for start in starts}
    waiting = deque(starts)
    while waiting:
        node = waiting.popleft()
        for following in neighbours(node):
            if following not in paths:
                paths[following] = (*paths[node], following)
                waiting.append(following)
    return paths
