"""gpuenv doctor"""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from gpuenv.cli.common.findings import finding_json, print_findings
from gpuenv.cli.common.options import Drivers, Gpus, Hosts, Json, Wsl
from gpuenv.cli.common.output import print_json, print_rows, transient_progress
from gpuenv.errors import Exit, InputError
from gpuenv.workspace.finding import nearest_prefix

_PREFIX_HELP = "A conda environment, a venv or an interpreter. Default: .gpuenv/env, or else the python on PATH."


def command(
    prefix: Annotated[Path | None, Option("-p", "--prefix", metavar="PREFIX", help=_PREFIX_HELP)] = None,
    gpus: Gpus = None,
    drivers: Drivers = None,
    wsl: Wsl = False,
    hosts: Hosts = None,
    lock: Annotated[Path | None, Option("--lock", metavar="LOCK", help="The lock that it should match.")] = None,
    for_build: Annotated[
        bool, Option("--for-build", help="Count what would stop the build of a CUDA extension as a fault.")
    ] = False,
    timeout: Annotated[int, Option(metavar="SECONDS", min=1, help="The time limit of each import.")] = 120,
    offline: Annotated[bool, Option("--offline", help="Use no network: give the way out without solving it.")] = False,
    markdown: Annotated[
        bool, Option("--markdown", help="Print a report for a bug tracker, with home paths and credentials masked.")
    ] = False,
    as_json: Json = False,
) -> Exit:
    """Find what is wrong with an environment, and say how to fix it. Changes nothing."""
    from gpuenv.diagnose.environment.doctor import doctor

    if markdown and as_json:
        raise InputError("Choose one of --markdown and --json.")
    if prefix is None and os.path.lexists(nearest := nearest_prefix()):
        prefix = nearest
    with transient_progress(verbose=False) as progress:
        diagnosis = doctor(
            prefix,
            gpus=gpus or (),
            driver=drivers,
            wsl=wsl,
            hosts=hosts or (),
            lock=lock,
            for_build=for_build,
            timeout=timeout,
            offline=offline,
            progress=progress,
        )
    way = diagnosis.way_out
    if as_json:
        findings = list(map(finding_json, diagnosis.findings))
        way_out = way and {"command": way.command, "solved": way.solved, **asdict(way)}
        print_json({"findings": findings, "seen": dict(diagnosis.seen), "notes": diagnosis.notes, "way_out": way_out})
    elif markdown:
        from gpuenv.cli.common.bug_report import as_markdown, code_block

        print(as_markdown(diagnosis), *(["### Way out", code_block(way.lines())] if way else []), sep="\n\n")
    else:
        print_rows(diagnosis.seen)
        print()
        print_findings(diagnosis.findings)
        print("".join(f"Note: {note}\n\n" for note in diagnosis.notes) + diagnosis.verdict)
        if way:
            print("\nWay out: " + "\n".join(way.lines()))
    return diagnosis.exit_code
