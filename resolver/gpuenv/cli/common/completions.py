"""The values that the shell's Tab key offers. Every command imports this file, so its own imports wait."""

from collections.abc import Callable
from contextlib import suppress

from typer import Context

from gpuenv.errors import GpuenvError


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
    """Offer names from the lock that the command would read, or nothing if there is none to read.

    zsh evaluates what it is offered. That is safe because a lock with any but plain names is not read.
    """
    from gpuenv.lock.file import read_lock
    from gpuenv.lock.graph import Graph
    from gpuenv.workspace.finding import nearest_lock

    with suppress(GpuenvError, OSError):
        lock = read_lock(context.params.get("lock_file") or context.params.get("folder") or nearest_lock())
        graphs = map(Graph, lock.parts)
        return sorted({node.name for each in graphs for node in (each.requested if requested_only else each.nodes)})
    return []
