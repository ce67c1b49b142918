"""gpuenv export"""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gpuenv.cli.common import completions
from gpuenv.cli.common.options import BuildFrom, Json, LockFile, Verbose
from gpuenv.cli.common.output import line_progress, print_json
from gpuenv.cli.listing.parts import NoGpu, PartPlatform, chosen_part
from gpuenv.errors import InputError
from gpuenv.wording import listing
from gpuenv.workspace.finding import nearest_lock

_FORMATS = "script, bundle, dockerfile, apptainer, explicit, requirements, pylock, pixi or environment."


def command(
    kind: Annotated[str, Argument(metavar="FORMAT", autocompletion=completions.export_formats, help=_FORMATS)],
    lock_file: LockFile = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Write this file. Default: standard output.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Replace a file that gpuenv did not write, or one edited since.")
    ] = False,
    gpu: NoGpu = None,
    platform: PartPlatform = None,
    build_from: BuildFrom = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Turn a lock into a setup script, an offline bundle, a container file or another tool's file."""
    from gpuenv.export.exporter import BUNDLE, NEED_SCRIPT, check_format, render_export, write_export
    from gpuenv.export.text import one_line
    from gpuenv.lock.file import lock_path, read_lock

    check_format(kind)
    if build_from and kind != BUNDLE:
        raise InputError("--build-from is for a bundle, the one export that holds built add-ons.")
    lock_file = lock_file or nearest_lock()
    lock = read_lock(lock_file)
    # setup.sh holds every part for its Linux, and chooses among them on the machine.
    if gpu or platform or kind != "script":
        part = chosen_part(lock, gpu, platform)
        lock = part if gpu or platform else lock
    if output is None or output == Path("-"):
        export = render_export(lock, kind)
        notes = [*export.notes, *["Write setup.sh with: gpuenv export script -o setup.sh"] * (kind in NEED_SCRIPT)]
        paths, text = [], export.text
    elif output.exists() and output.samefile(lock_path(lock_file)):
        raise InputError(f"{output} is the lock itself. Choose another file with -o.")
    else:
        if kind == BUNDLE:
            from gpuenv.bundle.writer import write_bundle
            from gpuenv.cli.environments.install import local_sources

            sources = local_sources(build_from)
            written = write_bundle(lock, output, force=force, build_from=sources, progress=line_progress(verbose))
        else:
            written = write_export(lock, kind, output, force=force)
        paths, text, notes = list(map(str, written.paths)), None, list(written.notes)
    if as_json:
        print_json({"format": kind, "paths": paths, "text": text, "notes": notes})
        return
    print(text or f"Wrote {listing(paths)}.\n", end="", flush=True)
    if kind == BUNDLE:
        print(f"Where it is to go, run: tar -xf {shlex.quote(Path(paths[0]).name)} setup.sh && ./setup.sh", flush=True)
    for note in notes:
        print(f"note: {one_line(note)}", file=sys.stderr)
