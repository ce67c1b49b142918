"""gpuenv check"""

from dataclasses import replace
from typing import Annotated

from typer import Option

from gpuenv.cli.common.options import Drivers, Gpus, Hosts, Json, LockFile, Wsl
from gpuenv.cli.common.output import print_json, print_rows
from gpuenv.errors import Exit
from gpuenv.workspace.finding import nearest_lock


def command(
    lock_file: LockFile = None,
    gpus: Gpus = None,
    drivers: Drivers = None,
    wsl: Wsl = False,
    hosts: Hosts = None,
    platform: Annotated[str | None, Option(metavar="osx-arm64", help="Also check that it serves a Mac.")] = None,
    as_json: Json = False,
) -> Exit:
    """Say whether a lock runs on a machine, and whether it is up to date. Offline."""
    from gpuenv.export.outdated import outdated_message, with_environment_changes
    from gpuenv.lock.file import read_lock
    from gpuenv.model.codec import to_json
    from gpuenv.runtime.probe.report import LABELS
    from gpuenv.verify.check import check

    lock_file = lock_file or nearest_lock()
    lock = read_lock(lock_file)
    result = check(lock, gpus or (), driver=drivers, hosts=hosts or (), wsl=wsl, platform=platform)
    result = replace(result, stale=with_environment_changes(result.stale, lock, lock_file))
    if as_json:
        verdicts = [
            {"host": v.host, "status": v.status, "reason": v.reason, "targets": list(map(to_json, v.targets))}
            for v in result.hosts
        ]
        nvcc = result.nvcc and {"status": result.nvcc.status, "reason": result.nvcc.reason}
        print_json({"ok": result.exit_code == Exit.YES, "hosts": verdicts, "stale": result.stale, "nvcc": nvcc})
        return result.exit_code
    judged = [*result.hosts, *filter(None, [result.nvcc])]
    rows = [(f"{LABELS[verdict.status]}  {verdict.host}", verdict.reason) for verdict in judged]
    if result.stale:
        rows.append(("FAILED   project", outdated_message(result.stale, lock_file)))
    elif result.stale is not None:
        rows.append(("passed   project", "The lock is up to date with the project's files."))
    elif lock.brief and lock.brief.digests:
        rows.append(("skipped  project", "The project's files are not here to compare."))
    print_rows(rows)
    return result.exit_code
