"""Programs that gpuenv itself needs, installed from conda-forge into its cache."""

from collections.abc import Sequence
from pathlib import Path

from gpuenv.backends.cache import not_cached
from gpuenv.backends.conda.channels import Channels
from gpuenv.errors import ExternalError
from gpuenv.progress import Progress
from gpuenv.user_settings import cache_dir


def tool_python(name: str, specs: Sequence[str], channels: Channels, progress: Progress) -> Path:
    """Return the Python of a private environment for this machine, which is made on first use."""
    from filelock import FileLock

    prefix = cache_dir("tools") / name
    complete = prefix / ".complete"
    with FileLock(f"{prefix}.lock"):
        if not complete.exists():
            progress.step(f"Installing a private {name} into gpuenv's cache")
            _install(name, specs, channels, prefix)
            complete.touch()
    return prefix / "bin" / "python"


def _install(name: str, specs: Sequence[str], channels: Channels, prefix: Path) -> None:
    from rattler import Subdir, VirtualPackage, solve
    from rattler.exceptions import SolverError

    from gpuenv.backends.conda.installer import uncached

    try:
        machine = VirtualPackage.detect()
        records = channels.connection.ask(
            str(Subdir.current()),
            lambda gateway, sources: solve(sources[:1], specs, gateway, virtual_packages=machine),
        )
    except SolverError as error:
        raise ExternalError(f"conda-forge has no {name} for this machine: {error}") from error
    if channels.offline and (missing := uncached(records)):
        raise not_cached(missing)
    channels.connection.install(records, prefix)
