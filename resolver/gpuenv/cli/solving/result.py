"""Writing what `gpuenv solve` found, and saying what that changes."""

from dataclasses import asdict
from pathlib import Path

from gpuenv.cli.common.output import warn
from gpuenv.cli.solving.project_report import print_differences
from gpuenv.cli.solving.summary import print_solution, solution_json
from gpuenv.export.outputs import write_outputs
from gpuenv.lock.difference import differences
from gpuenv.resolve.parts.solution import Solution
from gpuenv.workspace.inputs import Inputs


def write_and_report(
    solution: Solution, inputs: Inputs, folder: Path, *, dry_run: bool, as_json: bool, verbose: bool
) -> dict[str, object]:
    """Write the two files, unless this is a dry run. Print the summary, or return it for `--json`."""
    files = None if dry_run else write_outputs(solution.lock, folder, force=inputs.overwrite)
    changed = differences(inputs.previous, solution.lock) if inputs.previous else None
    if not as_json:
        print_solution(solution, verbose=verbose)
        if changed is not None:
            print_differences(changed, verbose=verbose)
        print(
            f"\nWrote {files[0]} and {files[1]}." if files else "\nThis was a dry run, so nothing was written.",
            flush=True,
        )
    for text in solution.warnings:
        warn(text)
    return (solution_json(solution) if as_json else {}) | {
        "files": files and {"environment": str(files[0]), "lock": str(files[1])},
        "lock_changes": None if changed is None else [asdict(each) for each in changed],
    }
