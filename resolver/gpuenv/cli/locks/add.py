"""gpuenv add"""

from functools import partial
from typing import Annotated

from typer import Argument, Option

from gpuenv.cli.common.options import Builds, ChangedPrefix, Json, LockFolder, NoGpuCheck, NoInstall, Offline, Verbose
from gpuenv.cli.common.output import line_progress
from gpuenv.errors import Exit
from gpuenv.workspace.finding import nearest_folder


def command(
    specs: Annotated[
        list[str] | None, Argument(metavar="SPEC...", help="pip requirements, 'pytorch=2.1' or 'conda:NAME'.")
    ] = None,
    group: Annotated[
        str | None, Option(metavar="NAME", help="Add them to this dependency group or extra of pyproject.toml.")
    ] = None,
    build: Builds = None,
    no_gpu_check: NoGpuCheck = None,
    folder: LockFolder = None,
    prefix: ChangedPrefix = None,
    no_install: NoInstall = False,
    offline: Offline = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> Exit:
    """Add packages to a lock and its environment, if they run on its machines.

    Everything else stays, unless it is in their way. A pyproject.toml that the lock was made from is edited too.
    """
    from gpuenv.cli.solving.update import report_update
    from gpuenv.workspace.changing import add

    folder = folder or nearest_folder()
    change = partial(
        add,
        specs or (),
        folder,
        group=group,
        build=build or (),
        no_gpu_check=no_gpu_check or (),
        prefix=prefix,
        install=not no_install,
        offline=offline,
        progress=line_progress(verbose),
    )
    return report_update(change, folder, as_json=as_json, verbose=verbose)
