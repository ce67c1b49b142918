"""Programs that gpuenv itself needs, installed from conda-forge into its cache."""

from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from rattler import VirtualPackage, solve
from rattler.exceptions import SolverError

from gpuenv.errors import ExternalError
from gpuenv.files import cache_dir
from gpuenv.progress import Progress
from gpuenv.sources.channels import Channels


def tool_python(name: str, specs: Sequence[str], channels: Channels, progress: Progress) -> Path:
    """The Python of a private environment for this machine, which is made on first use."""
    prefix = cache_dir("tools") / name
    complete = prefix / ".complete"
    with FileLock(f"{prefix}.lock"):
        if not complete.exists():
            progress.step(f"Installing a private {name} into gpuenv's cache")
            try:
                records = channels.run(
                    solve(channels.urls[:1], specs, channels.gateway, virtual_packages=VirtualPackage.detect())
                )
            except SolverError as error:
                raise ExternalError(f"conda-forge has no {name} for this machine: {error}") from error
            channels.install(records, prefix)
            complete.touch()
    return prefix / "bin" / "python"
