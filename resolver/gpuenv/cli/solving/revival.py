"""What `gpuenv revive` prints once it has solved."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from gpuenv.cli.common.output import print_rows
from gpuenv.cli.environments.install import print_notes
from gpuenv.cli.environments.verify import report_json
from gpuenv.cli.solving.summary import solution_json
from gpuenv.files import ENVIRONMENT_NAME, LOCK_NAME
from gpuenv.install.environment import prefix_flag
from gpuenv.model.origin import shown
from gpuenv.project.code.modules import why_not_installed
from gpuenv.revive.proof import ImportResult
from gpuenv.revive.reviver import Revival
from gpuenv.wording import listing, shortened

_FAILURES_SHOWN = 10
_ERROR_LENGTH = 200


def written_files(folder: Path) -> str:
    return f"{folder / ENVIRONMENT_NAME} and {folder / LOCK_NAME}"


def revival_json(revival: Revival) -> dict[str, object]:
    result = solution_json(revival.solution)
    result["files"] = {"environment": str(revival.folder / ENVIRONMENT_NAME), "lock": str(revival.folder / LOCK_NAME)}
    if revival.installation and revival.report:
        print_notes(revival.installation)
        result |= report_json(revival.report) | {
            "prefix": str(revival.installation.prefix),
            "imports": list(map(_import_json, revival.imports)),
            "steps": list(map(asdict, revival.steps)),
            "unbuilt": revival.unbuilt,
        }
    return result


def _import_json(result: ImportResult) -> dict[str, object]:
    return {
        "module": result.module.module,
        "status": "failed" if result.has_failed else "skipped" if result.error else "passed",
        "error": result.error or None,
        "file": shown(result.module.origin.path),
        "line": result.module.origin.line,
    }


def print_revival(revival: Revival, *, verbose: bool) -> None:
    """Print what was verified, and how the imports went."""
    if not (revival.installation and revival.report):
        return
    print_notes(revival.installation)
    print(f"\n{revival.report.describe('gpuenv verify' + prefix_flag(revival.installation.prefix))}\n")
    working = [result.module.module for result in revival.imports if not result.error]
    tops = list(dict.fromkeys(module.partition(".")[0] for module in working))
    fixes = brief.fixes if (brief := revival.solution.lock.brief) else ()
    sections = {
        "Imported": [listing(working, len(working)) if verbose else listing(tops, 30)] * bool(working),
        "Fixed with": [f"{fix.spec}, as {fix.reason}" for fix in fixes if not fix.leaves_out],
        "Not built": [f"{name}: {' '.join(fault.split())}" for name, fault in revival.unbuilt.items()],
        "Unchecked": _by_error([result for result in revival.imports if result.machine_lacks], verbose),
        "FAILED": _by_error([result for result in revival.imports if result.has_failed], verbose),
    }
    rows = [(label * (number == 0), line) for label, lines in sections.items() for number, line in enumerate(lines)]
    if rows:
        print_rows(rows)
    for traceback in dict.fromkeys(result.traceback for result in revival.imports if result.has_failed and verbose):
        print(f"\n{traceback}".rstrip())


def _by_error(results: Sequence[ImportResult], verbose: bool) -> list[str]:
    """Return a line for each error, with the modules that have it and the place of the first."""
    groups: dict[str, list[ImportResult]] = {}
    for result in results:
        groups.setdefault(_cause(result), []).append(result)
    lines = [
        f"{listing([result.module.module for result in group], 2)} ({group[0].module.origin}): {cause}"
        for cause, group in groups.items()
    ]
    return shortened(lines, _FAILURES_SHOWN, verbose=verbose)


def _cause(result: ImportResult) -> str:
    if result.machine_lacks:
        return f"it needs {result.machine_lacks}, which this machine lacks"
    if result.is_absent:
        top = result.module.module.partition(".")[0]
        return f"no package in the lock has {top}" + (f"; {why}" if (why := why_not_installed(top)) else "")
    return result.error[:_ERROR_LENGTH]


def print_verdict(revival: Revival, repository: Path, program: Sequence[str], status: int | None) -> None:
    assert revival.installation
    print(f"\n{_about_imports(revival.imports)}")
    if status is not None:
        print(f"The command {f'failed with status {status}' if status else 'succeeded'}.")
    prefix = Path(os.path.relpath(revival.installation.prefix, repository))
    prefix = revival.installation.prefix.absolute() if prefix.parts[0] == ".." else prefix
    go_there = f"cd {shlex.quote(str(repository))} && " * (repository.resolve() != Path().resolve())
    print(f"Next: {go_there}gpuenv run{prefix_flag(prefix)} -- {shlex.join(program or ['python'])}")


def _about_imports(results: Sequence[ImportResult]) -> str:
    needed = [result for result in results if not result.is_done_without]
    if failed := [result for result in needed if result.has_failed]:
        advice = " If you know the package of a missing one, pass --with SPEC." * any(each.is_absent for each in failed)
        return f"Not revived: {len(failed)} of {len(needed)} third-party imports failed.{advice}"
    unchecked = sum(bool(result.machine_lacks) for result in needed)
    text = f"Revived: {len(needed) - unchecked} of {len(needed)} third-party imports work"
    text += ", and this machine cannot check the rest." if unchecked else "."
    absent = list(dict.fromkeys(each.module.module.partition(".")[0] for each in results if each.is_done_without))
    return text + f" Not installed, and imported only in functions or branches: {listing(absent, 8)}." * bool(absent)
