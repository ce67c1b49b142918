"""gpuenv revive"""

from __future__ import annotations

import shlex
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from gpuenv.cli.common.options import (
    BuildFrom,
    Builds,
    CompileOnly,
    Drivers,
    ForwardCompat,
    Glibc,
    Gpus,
    Groups,
    Hosts,
    Json,
    NoGpuCheck,
    Nvcc,
    Offline,
    Platform,
    ProjectSources,
    Python,
    Verbose,
    Wsl,
)
from gpuenv.cli.common.output import line_progress, print_json, warn
from gpuenv.cli.environments.install import local_sources
from gpuenv.errors import Exit, InputError

if TYPE_CHECKING:
    from gpuenv.resolve.parts.solution import Solution


def command(
    context: Context,
    words: Annotated[
        list[str] | None,
        Argument(metavar="[DIR] [-- COMMAND...]", help="The repository (default: this folder), and what to run in it."),
    ] = None,
    gpus: Gpus = None,
    drivers: Drivers = None,
    wsl: Wsl = False,
    hosts: Hosts = None,
    platform: Platform = None,
    glibc: Glibc = None,
    nvcc: Nvcc = None,
    folder: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="Where to write the files. Default: the repository.")
    ] = None,
    specs: Annotated[
        list[str] | None, Option("--with", metavar="SPEC", help="Add a package, or overrule its pin. Repeatable.")
    ] = None,
    groups: Groups = None,
    python: Python = None,
    project_sources: ProjectSources = False,
    build: Builds = None,
    build_from: BuildFrom = None,
    no_gpu_check: NoGpuCheck = None,
    forward_compat: ForwardCompat = False,
    no_install: Annotated[
        bool, Option("--no-install", help="Stop at the lock, and so build none of the repository's code.")
    ] = False,
    compile_only: CompileOnly = False,
    offline: Offline = False,
    force: Annotated[bool, Option("--force", help="Replace a lock or an environment.yml that was edited.")] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> Exit:
    """Make an environment for a cloned repository, and show that its imports work."""
    from gpuenv.cli.solving import revival as report
    from gpuenv.cli.solving.refusal import Extras, show_refusal
    from gpuenv.cli.solving.summary import print_solution
    from gpuenv.model.brief import Brief
    from gpuenv.project.specs.parsing import parse_request
    from gpuenv.project.specs.settings import MachineFlags
    from gpuenv.resolve.refusals.refusal import Refusal
    from gpuenv.revive.folders import check_repository, output_folder
    from gpuenv.revive.reviver import revive
    from gpuenv.workspace.inputs import CommandLine, gather

    repository, program = _split(words or [], context.meta["words"])
    if no_install and (program or compile_only or build_from):
        what = "a command" if program else "--compile-only" if compile_only else "--build-from"
        raise InputError(f"{what.capitalize()} needs an environment, so it does not go with --no-install.")
    check_repository(repository)
    folder, sources = folder or output_folder(repository), local_sources(build_from)
    given = parse_request(
        specs or (),
        build=[*(build or ()), *sources],
        python=python,
        nvcc=nvcc,
        no_gpu_check=no_gpu_check or (),
        forward_compat=forward_compat,
        groups=groups or (),
        partial=True,
    )
    inputs = gather(
        CommandLine(
            brief=Brief(paths=(repository,), given=given, relax=True, project_sources=project_sources, revive=True),
            new_request=True,
            machines=MachineFlags(
                gpus=gpus or (),
                drivers=drivers or (),
                hosts=hosts or (),
                platforms=platform or (),
                glibc=glibc,
                wsl=wsl,
            ),
            folder=folder,
            force=force,
            words=context.meta["words"],
        )
    )
    for text in inputs.notes:
        warn(text)

    def show(solution: Solution) -> None:
        if not as_json:
            print_solution(solution, verbose=verbose)
            print(f"\nWrote {report.written_files(folder)}.", flush=True)
        for text in solution.warnings:
            warn(text)

    try:
        revival = revive(
            repository,
            inputs.fleet,
            folder=folder,
            given=inputs.brief.given,
            project_sources=project_sources,
            previous=inputs.previous,
            install=not no_install,
            compile_only=compile_only,
            build_from=sources,
            offline=offline,
            force=inputs.overwrite,
            progress=line_progress(verbose),
            on_solved=show,
        )
    except Refusal as refusal:
        show_refusal(refusal, Extras(folder, ["--offline"] * offline + ["--json"] * as_json, []), as_json)
        return Exit.NO
    if not as_json:
        report.print_revival(revival, verbose=verbose)
    status = None
    if program and revival.installation:
        status = _run(program, revival.installation.prefix, repository, as_json)
    if as_json:
        print_json(report.revival_json(revival) | {"command_status": status})
    elif no_install:
        print(f"Next: gpuenv revive {shlex.join(word for word in context.meta['words'] if word != '--no-install')}")
    else:
        report.print_verdict(revival, repository, program, status)
    return Exit.NO if status else revival.exit_code


def _split(words: Sequence[str], typed: Sequence[str]) -> tuple[Path, list[str]]:
    """Return the repository and the command. The parser gives them as one list, without the `--` between them."""
    program = list(typed[typed.index("--") + 1 :]) if "--" in typed else []
    folders = words[: len(words) - len(program)]
    if len(folders) > 1:
        raise InputError(
            f"gpuenv revive takes one folder. A command goes after two dashes: -- {shlex.join(folders[1:])}"
        )
    return Path(*folders), program


def _run(program: Sequence[str], prefix: Path, repository: Path, as_json: bool) -> int:
    """Run the user's command in the repository, and return its exit status."""
    from gpuenv.install.environment import Environment
    from gpuenv.install.programs import find_program

    environment = Environment.at(prefix)
    variables = environment.variables() | {"PWD": str(repository.resolve())}
    print(f"\nRunning {shlex.join(program)}", file=sys.stderr if as_json else sys.stdout, flush=True)
    arguments = [find_program(program[0], environment, variables), *program[1:]]
    # Ctrl-C reaches the command too, which may need time to save its work.
    handler = signal.signal(signal.SIGINT, lambda number, frame: None)
    try:
        return subprocess.run(arguments, cwd=repository, env=variables, stdout=2 if as_json else None).returncode
    except OSError as error:
        raise InputError(f"Cannot run {program[0]} in {repository}: {error.strerror}.") from error
    finally:
        signal.signal(signal.SIGINT, handler)
