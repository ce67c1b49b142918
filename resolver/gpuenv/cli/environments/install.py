"""gpuenv install"""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gpuenv.cli.common.options import BuildFrom, Drivers, Gpus, Hosts, Json, Locked, LockFile, Offline, Verbose, Wsl
from gpuenv.cli.common.output import line_progress, print_json
from gpuenv.errors import GpuenvError, InputError
from gpuenv.files import LOCK_NAME
from gpuenv.install.environment import DEFAULT_PREFIX, prefix_flag
from gpuenv.workspace.finding import nearest_lock

if TYPE_CHECKING:
    from gpuenv.install.installer import Installation


def command(
    lock_file: LockFile = None,
    prefix: Annotated[
        Path | None, Option("-p", "--prefix", metavar="PREFIX", help="Default: .gpuenv/env beside the lock.")
    ] = None,
    gpus: Gpus = None,
    drivers: Drivers = None,
    wsl: Wsl = False,
    hosts: Hosts = None,
    build_from: BuildFrom = None,
    builds_only: Annotated[
        bool, Option("--builds-only", help="Add the source builds to a PREFIX that conda or micromamba made.")
    ] = False,
    offline: Offline = False,
    frozen: Annotated[
        bool, Option("--frozen", help="Install the lock as it is, even if the project's files have changed since.")
    ] = False,
    locked: Locked = False,
    force: Annotated[
        bool,
        Option("--force", help="Build afresh, without what was added by hand. Move aside a PREFIX of other origin."),
    ] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Install a lock, if this machine's GPU and driver can run it."""
    from gpuenv.export.outdated import outdated_message, why_outdated
    from gpuenv.host.fleet import fleet_to_check
    from gpuenv.install.installer import install
    from gpuenv.lock.file import lock_path, read_lock

    lock_file = lock_file or nearest_lock()
    if locked and frozen:
        raise InputError("Choose one of --locked and --frozen.")
    if locked:
        from gpuenv.workspace.currency import require_current_file

        require_current_file(lock_path(lock_file))
    lock = read_lock(lock_file)
    if not frozen and (reasons := why_outdated(lock, lock_file)):
        raise GpuenvError(f"{outdated_message(reasons, lock_file)}\nTo install the lock as it is, pass --frozen.")
    fleet = fleet_to_check(gpus or (), drivers, hosts or (), lock.targets, wsl=wsl)
    prefix = prefix or lock_path(lock_file).parent / DEFAULT_PREFIX
    done = install(
        lock,
        prefix,
        fleet=fleet,
        build_from=local_sources(build_from),
        builds_only=builds_only,
        force=force,
        offline=offline,
        progress=line_progress(verbose),
    )
    if as_json:
        print_json({"prefix": str(done.prefix), "reused": done.reused, "notes": done.notes})
    else:
        print_installation(done)
        print(f"Next: gpuenv verify{prefix_flag(prefix)}")


def local_sources(entries: list[str] | None) -> dict[str, Path]:
    from packaging.utils import canonicalize_name

    sources: dict[str, Path] = {}
    for entry in entries or ():
        name, _, path = entry.partition("=")
        if not path or not Path(path).expanduser().exists():
            raise InputError(f"--build-from takes NAME=PATH with an existing folder or archive, not {entry!r}.")
        if sources.setdefault(str(canonicalize_name(name)), Path(path).expanduser()) != Path(path).expanduser():
            raise InputError(f"--build-from names {name} twice.")
    return sources


def print_notes(done: Installation) -> None:
    for note in done.notes:
        print(note, file=sys.stderr)


def print_as_next_step(folder: Path) -> None:
    """Print the command that installs the lock in a folder."""
    lock_file = "" if folder == Path() else f" {shlex.quote(str(folder / LOCK_NAME))}"
    print(f"Next: gpuenv install{lock_file}", flush=True)


def print_installation(done: Installation) -> None:
    print_notes(done)
    print(f"{'Already installed' if done.reused else 'Installed'} in {done.prefix}. Use it with any of:")
    print(f"  gpuenv run{prefix_flag(done.prefix)} -- python")
    print(f"  source {shlex.quote(str(done.prefix / 'activate.sh'))}")
    print(f"  conda activate {shlex.quote(str(done.prefix.absolute()))}")
