"""The values that the shell's Tab key offers. Every command imports this file, so its own imports wait."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress

from typer import Context

from gpuenv.errors import GpuenvError

_PLAIN_WORD = re.compile(r"\w[\w.-]*", re.ASCII)


def one_of(*words: str) -> Callable[[], list[str]]:
    return lambda: list(words)


def gpus(incomplete: str) -> list[str]:
    """Offer the common cards, spelled so that they need no quotes, and their capabilities."""
    from gpuenv.rules.gpus import names_by_capability, short_names

    names = ["auto", "none", *short_names(), *(capability.sm for capability in names_by_capability())]
    return [name.lower() for name in names] if incomplete.islower() else names


def platforms() -> list[str]:
    from gpuenv.model.machine.target import MAC, PLATFORMS

    return [*PLATFORMS, MAC]


def export_formats() -> list[str]:
    from gpuenv.export.exporter import BUNDLE, FORMATS

    return [*FORMATS, BUNDLE]


def locked_packages(context: Context) -> list[str]:
    return _from_lock(context, requested_only=False)


def requested_packages(context: Context) -> list[str]:
    return _from_lock(context, requested_only=True)


def _from_lock(context: Context, *, requested_only: bool) -> list[str]:
    """Offer names from the lock that the command would read, or nothing if there is none to read."""
    from gpuenv.listing.graph import Graph
    from gpuenv.lock.file import read_lock
    from gpuenv.workspace.finding import nearest_lock

    with suppress(GpuenvError, OSError):
        lock = read_lock(context.params.get("lock_file") or context.params.get("folder") or nearest_lock())
        graphs = map(Graph, lock.parts)
        return _plain(node.name for graph in graphs for node in (graph.requested if requested_only else graph.nodes))
    return []


def _plain(names: Iterable[str]) -> list[str]:
    """A lock may be anybody's, and zsh evaluates what it is offered."""
    return sorted(set(filter(_PLAIN_WORD.fullmatch, names)))
