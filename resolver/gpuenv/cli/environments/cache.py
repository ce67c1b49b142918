"""gpuenv cache"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from gpuenv.cli.common.options import Json
from gpuenv.cli.common.output import print_json, print_table, transient_progress, warn
from gpuenv.errors import Exit, InputError
from gpuenv.wording import amount, with_count_of_rest
from gpuenv.workspace.finding import nearest_prefix

if TYPE_CHECKING:
    from gpuenv.storage.space import CacheInfo, Freed

_FAILURES_SHOWN = 5


def command(
    action: Annotated[Literal["info", "prune", "clean"], Argument(metavar="info|prune|clean")],
    prefixes: Annotated[
        list[Path] | None,
        Option("-p", "--prefix", metavar="PREFIX", help="Also look at this environment of gpuenv's. Repeatable."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would be deleted, and delete nothing.")] = False,
    force: Annotated[bool, Option("--force", help="Also delete the environments whose PREFIX is gone.")] = False,
    as_json: Json = False,
) -> Exit:
    """Show or free the space that the cache and old environments take.

    prune deletes the old environments, and the cached packages that no other environment has. clean also empties the
    cache. Neither harms an environment that is current or in use.
    """
    from dataclasses import asdict

    from gpuenv.install.slots import Slots
    from gpuenv.storage.space import cache_clean, cache_info, cache_prune

    if action == "info" and (dry_run or force):
        raise InputError("--dry-run and --force go with `gpuenv cache prune` or `clean`.")
    named = [*(prefixes or ()), *(prefix for prefix in [nearest_prefix()] if Slots(prefix).folder.is_dir())]
    if action == "info":
        with transient_progress(False) as progress:
            info = cache_info(named, progress=progress)
        print_json(asdict(info)) if as_json else _print_info(info)
        return Exit.YES
    with transient_progress(False) as progress:
        free = cache_prune if action == "prune" else cache_clean
        freed = free(named, dry_run=dry_run, force=force, progress=progress)
    print_json({"dry_run": dry_run, **asdict(freed)}) if as_json else _print_freed(freed, dry_run)
    return Exit.EXTERNAL if freed.failures else Exit.YES


def _print_info(info: CacheInfo) -> None:
    print(f"The cache is {info.path}{'' if info.contents else ', and it is empty'}.\n")
    if info.contents:
        rows = [(part.kind, amount(part.size), amount(part.unshared)) for part in info.contents]
        print_table(("In the cache", "Size", "Not shared"), rows)
        print()
    if info.environments:
        lines = [
            (str(each.prefix), each.state, amount(each.size), amount(each.unshared), each.path.name)
            for each in info.environments
        ]
        print_table(("Environment", "State", "Size", "Not shared", "Folder"), lines)
        print(*(f"{each.kept}\n" for each in info.environments if each.kept), sep="")
    print(f"Together they take {amount(info.size)}, with each shared file counted once.")
    print(f"`gpuenv cache prune` would free {amount(info.prune_frees)}, and `clean` {amount(info.clean_frees)}.")


def _print_freed(freed: Freed, dry_run: bool) -> None:
    deleted = "Would delete" if dry_run else "Deleted"
    for path in freed.environments:
        print(f"{deleted} the old environment {path}")
    if freed.packages:
        print(f"{deleted} {freed.packages} package{'s' * (freed.packages > 1)} from the cache")
    for note in freed.notes:
        print(note)
    for text in with_count_of_rest(freed.failures, _FAILURES_SHOWN):
        warn(text)
    print(f"{'That would free' if dry_run else 'Freed'} {amount(freed.size)}.")
