"""gpuenv verify"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Option

from gpuenv.cli.common.options import CompileOnly, Gpus, Json, Prefix, Verbose
from gpuenv.cli.common.output import print_json, transient_progress
from gpuenv.errors import Exit
from gpuenv.workspace.finding import nearest_prefix

if TYPE_CHECKING:
    from gpuenv.runtime.probe.report import Report


def command(
    prefix: Prefix = None,
    gpus: Gpus = None,
    compile_only: CompileOnly = False,
    timeout: Annotated[int, Option(metavar="SECONDS", min=1, help="The time limit of each check.")] = 600,
    as_json: Json = False,
    verbose: Verbose = False,
) -> Exit:
    """Compile a CUDA extension in an environment, and run it on the GPU."""
    from gpuenv.host.fleet import select_fleet
    from gpuenv.verify.verifier import verify

    fleet = select_fleet(gpus) if gpus else None
    with transient_progress(verbose) as progress:
        report = verify(
            prefix or nearest_prefix(), fleet=fleet, compile_only=compile_only, timeout=timeout, progress=progress
        )
    if as_json:
        print_json(report_json(report))
    else:
        print(report.describe())
    return report.exit_code


def report_json(report: Report) -> dict[str, object]:
    return {"verified": report.verified, "checks": [check._asdict() for check in report.checks]}
