"""gpuenv remove"""

from functools import partial
from typing import Annotated

from typer import Argument, Option

from gpuenv.cli.common import completions
from gpuenv.cli.common.options import ChangedPrefix, Json, LockFolder, NoInstall, Offline, Verbose
from gpuenv.cli.common.output import line_progress
from gpuenv.errors import Exit
from gpuenv.workspace.finding import nearest_folder


def command(
    names: Annotated[
        list[str],
        Argument(
            metavar="NAME...", autocompletion=completions.requested_packages, help="Packages that the request names."
        ),
    ],
    group: Annotated[
        str | None, Option(metavar="NAME", help="Take them only out of this dependency group or extra.")
    ] = None,
    folder: LockFolder = None,
    prefix: ChangedPrefix = None,
    no_install: NoInstall = False,
    offline: Offline = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> Exit:
    """Remove packages from a lock and its environment, with all that only they needed.

    A pyproject.toml that the lock was made from is edited too.
    """
    from gpuenv.cli.solving.update import report_update
    from gpuenv.workspace.changing import remove

    folder = folder or nearest_folder()
    change = partial(
        remove,
        names,
        folder,
        group=group,
        prefix=prefix,
        install=not no_install,
        offline=offline,
        progress=line_progress(verbose),
    )
    return report_update(change, folder, as_json=as_json, verbose=verbose)
