"""gpuenv export"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gpuenv.cli.common.options import LockFile
from gpuenv.errors import InputError
from gpuenv.workspace.finding import nearest_lock

_FORMATS = "script, dockerfile, apptainer, explicit, requirements, pylock, pixi or environment."


def command(
    kind: Annotated[str, Argument(metavar="FORMAT", help=_FORMATS)],
    lock_file: LockFile = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Write this file. Default: standard output.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Replace a file that gpuenv did not write, or one edited since.")
    ] = False,
) -> None:
    """Turn a lock into a setup script, a container file or another tool's file."""
    from gpuenv.export.exporter import NEED_SCRIPT, check_format, render_export, write_export
    from gpuenv.export.text import one_line
    from gpuenv.lock.file import lock_path, read_lock

    check_format(kind)
    lock_file = lock_file or nearest_lock()
    lock = read_lock(lock_file)
    if output is None or output == Path("-"):
        export = render_export(lock, kind)
        print(export.text, end="")
        notes = [*export.notes, *["Write setup.sh with: gpuenv export script -o setup.sh"] * (kind in NEED_SCRIPT)]
    elif output.exists() and output.samefile(lock_path(lock_file)):
        raise InputError(f"{output} is the lock itself. Choose another file with -o.")
    else:
        written = write_export(lock, kind, output, force=force)
        print(f"Wrote {' and '.join(map(str, written.paths))}.", flush=True)
        notes = list(written.notes)
    for note in notes:
        print(f"note: {one_line(note)}", file=sys.stderr)
