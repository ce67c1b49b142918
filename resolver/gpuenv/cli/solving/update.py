"""What `gpuenv add` and `gpuenv remove` print."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from gpuenv.cli.common.output import print_json, print_rows, warn
from gpuenv.cli.environments import install as install_command
from gpuenv.cli.solving.gpu_packages import gpu_package_rows
from gpuenv.cli.solving.project_report import print_changes, print_differences
from gpuenv.cli.solving.refusal import Extras, show_refusal
from gpuenv.cli.solving.summary import held_back_text, solution_json
from gpuenv.errors import Exit, GpuenvError
from gpuenv.model.origin import shown
from gpuenv.resolve.refusals.refusal import Refusal
from gpuenv.wording import listing
from gpuenv.workspace.changing import Update
from gpuenv.workspace.finding import nearest_folder


def report_update(change: Callable[[], Update], folder: Path, *, as_json: bool, verbose: bool) -> Exit:
    """Make the change, and print what became of it."""
    # A command that is printed need not name the folder that it would find by itself.
    folder = Path() if folder == nearest_folder() else folder
    try:
        update = change()
    except Refusal as refusal:
        show_refusal(refusal, Extras(folder, ["--json"] * as_json, []), as_json)
        print("Nothing was changed.", file=sys.stderr)
        return Exit.NO
    except GpuenvError as error:
        if error.exit_code != Exit.BAD_INPUT:
            error.args = (f"{error}\nNothing was changed.",)
        raise
    if as_json:
        *edited, environment, lock = map(str, update.files)
        files = {"environment": environment, "lock": lock, "pyproject": next(iter(edited), None)}
        prefix = update.installation and str(update.installation.prefix)
        changes = list(map(asdict, update.changes))
        print_json(solution_json(update.solution) | {"files": files, "lock_changes": changes, "prefix": prefix})
    else:
        _print_update(update, folder, verbose=verbose)
    for text in update.warnings:
        warn(text)
    for note in (*update.notes, *(update.installation.notes if update.installation else ())):
        print(note, file=sys.stderr)
    return Exit.YES


def _print_update(update: Update, folder: Path, *, verbose: bool) -> None:
    print_differences(update.changes, verbose=verbose, lead="")
    if rows := _remarks(update):
        print()
        print_rows(rows, "  ")
    if account := update.solution.account:
        print_changes([each for each in account.changes if any(each.name == moved.name for moved in update.changes)])
    print(f"\nWrote {listing(list(map(shown, update.files)))}.")
    if update.installation:
        print(f"{update.installation.prefix} is up to date.", flush=True)
    else:
        install_command.print_as_next_step(folder)


def _remarks(update: Update) -> list[tuple[str, str]]:
    """Return the summary's rows on the packages that have changed: their GPU facts, and what holds them back."""
    solution, changed = update.solution, {each.name for each in update.changes}
    rows = [
        (build.framework, f"{build.version} for CUDA {build.cuda}, from {build.source_name}")
        for build in solution.lock.builds
        if build.framework in changed
    ]
    about = ""
    for label, text in gpu_package_rows(solution):
        if (about := label or about) in changed:
            rows.append((label, text))
    told = {label for label, _ in rows}
    held_back = (each for each in solution.held_back if each.name in changed - told)
    for part in solution.lock.parts:
        left_out = part.platforms[0].left_out
        rows += [("Left out", f"{name} for {part.label}: {left_out[name]}") for name in left_out if name in changed]
    return rows + [("Held back", held_back_text(each)) for each in held_back]
