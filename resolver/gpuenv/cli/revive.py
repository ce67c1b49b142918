"""gpuenv revive"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from gpuenv.cli.common.options import (
    Drivers,
    Glibc,
    Gpus,
    Hosts,
    Json,
    Platform,
    ProjectSources,
    Verbose,
    Wsl,
)
from gpuenv.cli.common.output import print_json, transient_progress, warn
from gpuenv.errors import Exit


def command(
    context: Context,
    words: Annotated[list[str] | None, Argument(metavar="[DIR] [-- COMMAND...]", help="Default: this folder.")] = None,
    gpus: Gpus = None,
    drivers: Drivers = None,
    wsl: Wsl = False,
    hosts: Hosts = None,
    platform: Platform = None,
    glibc: Glibc = None,
    folder: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="Where to write the files. Default: the repository.")
    ] = None,
    no_install: Annotated[bool, Option("--no-install", help="Stop at the lock, and so run none of its code.")] = False,
    project_sources: ProjectSources = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> Exit:
    """Read a repository, solve and install what it needs, and show that its imports work."""
    from gpuenv.cli.solving import summary
    from gpuenv.cli.solving.refusal import Extras, show_refusal
    from gpuenv.export.outputs import write_outputs
    from gpuenv.host.fleet import select_fleet
    from gpuenv.model.brief import Brief
    from gpuenv.resolve.project import solve_project
    from gpuenv.resolve.refusals.refusal import Refusal
    from gpuenv.revive.folders import check_repository, output_folder

    repository = Path(words[0] if words else ".")
    check_repository(repository)
    folder = folder or output_folder(repository)
    fleet = select_fleet(gpus or (), driver=drivers, hosts=hosts or (), platform=platform, glibc=glibc, wsl=wsl)
    brief = Brief(paths=(repository,), relax=True, revive=True, project_sources=project_sources)
    try:
        with transient_progress(verbose) as progress:
            solution = solve_project(brief, fleet, progress=progress)
    except Refusal as refusal:
        show_refusal(refusal, Extras(folder, [], []), as_json)
        return Exit.NO
    write_outputs(solution.lock, folder)
    if as_json:
        print_json(summary.solution_json(solution))
    else:
        summary.print_solution(solution, verbose=verbose)
    for text in solution.warnings:
        warn(text)
    return Exit.YES
