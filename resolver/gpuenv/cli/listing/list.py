"""gpuenv list"""

from __future__ import annotations

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gpuenv.cli.common import completions
from gpuenv.cli.common.options import Json, Offline
from gpuenv.cli.common.output import print_json, print_table, transient_progress, warn
from gpuenv.cli.listing.parts import LockOption, NoGpu, PartPlatform, chosen_part, part_json
from gpuenv.wording import listing
from gpuenv.workspace.finding import nearest_lock

if TYPE_CHECKING:
    from gpuenv.listing.outdated import Outdated
    from gpuenv.listing.packages import ListedPackage
    from gpuenv.lock.lock import Lock

_ARGUMENTS_IN_A_ROW = 4


def command(
    names: Annotated[
        list[str] | None,
        Argument(metavar="[NAME]...", autocompletion=completions.locked_packages, help="Only these packages."),
    ] = None,
    only_outdated: Annotated[
        bool, Option("--outdated", help="Show the newer releases that run on the targets, and what blocks the newest.")
    ] = False,
    lock_file: LockOption = None,
    gpu: NoGpu = None,
    platform: PartPlatform = None,
    offline: Offline = False,
    as_json: Json = False,
    verbose: Annotated[
        bool, Option("-v", "--verbose", help="With --outdated, also show the dependencies that cannot move.")
    ] = False,
) -> None:
    """List the lock's packages, each with its owner and its GPU facts."""
    from gpuenv.listing.packages import list_packages
    from gpuenv.lock.file import lock_path, read_lock
    from gpuenv.model.codec import to_json

    path = lock_path(lock_file or nearest_lock())
    lock = read_lock(path)
    part = chosen_part(lock, gpu, platform, names or ())
    if only_outdated:
        from gpuenv.export.outdated import outdated_message, why_outdated
        from gpuenv.listing.outdated import outdated

        if reasons := why_outdated(lock, path):
            warn(outdated_message(reasons, path))
        with transient_progress(False) as progress:
            newer = outdated(part, path, names or (), offline=offline, progress=progress)
        if as_json:
            print_json({**part_json(part, lock), "outdated": list(map(to_json, newer))})
        else:
            _print_outdated(newer, part, path, show_all=verbose or bool(names))
        return
    packages = list_packages(part, names or ())
    if as_json:
        print_json({**part_json(part, lock), "packages": list(map(to_json, packages))})
        return
    rows = [(each.name, each.version, each.manager, "yes" * each.requested, _gpu(each, part)) for each in packages]
    print_table(("Package", "Version", "Owner", "Requested", "GPU"), rows)
    for name, reason in () if names else part.platforms[0].left_out.items():
        print(f"Left out: {name}, as {reason}.", file=sys.stderr)
    if part.for_gpu and part.platforms[0].not_judged is None:
        warn("This lock has the GPU facts of its frameworks alone. `gpuenv solve` adds those of the other packages.")


def _gpu(package: ListedPackage, lock: Lock) -> str:
    from gpuenv.rules.verdict import torch_releases

    if not (facts := package.gpu):
        is_known = package.judged or lock.platforms[0].not_judged is None or not lock.for_gpu
        return "" if is_known else "compiled at install"
    built_for = listing(
        [*[f"CUDA {facts.cuda}"] * bool(facts.cuda), *[torch_releases(facts.torch or "")] * bool(facts.torch)]
    )
    parts = ["CPU only here" * facts.cpu_only, built_for, str(facts.code)]
    return f"{', '.join(filter(None, parts)) or 'no GPU code of its own'} ({facts.evidence.value})"


def _print_outdated(packages: Sequence[Outdated], lock: Lock, path: Path, *, show_all: bool) -> None:
    from gpuenv.lock.file import solve_command
    from gpuenv.model.names import pypi_name

    shown = [
        each
        for each in packages
        if show_all or each.available or each.requested or pypi_name(each.name) in lock.names()
    ]
    long = list(dict.fromkeys(each.args for each in shown if len(each.args) > _ARGUMENTS_IN_A_ROW))
    rows = [
        (
            each.name,
            each.version,
            each.available or "-",
            f"({long.index(each.args) + 1})" if each.args in long else shlex.join(each.args),
            each.newest,
            each.blocked_by or "",
        )
        for each in shown
    ]
    if rows:
        print_table(("Package", "Locked", "Available", "With", "Newest", "What blocks the newest"), rows)
        print()
    solve = solve_command(path.parent)
    if any(each.available for each in shown):
        print(f"To get what is available, run `{solve}` with the arguments in its row.")
    else:
        print("No newer release can be had for the lock's targets." if packages else "Everything is up to date.")
    for number, args in enumerate(long, 1):
        print(f"({number}) {shlex.join(args)}")
    if hidden := [each.name for each in packages if each not in shown]:
        print(f"Dependencies that cannot move by themselves: {listing(hidden)} (-v says why).")
