"""Programs that gpuenv itself needs, installed from conda-forge into its cache."""

from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from rattler import VirtualPackage, solve
from rattler.exceptions import SolverError

from gpuenv.backends.conda.channels import Channels
from gpuenv.backends.unpacked import conda_size, not_cached
from gpuenv.errors import ExternalError
from gpuenv.files import cache_dir
from gpuenv.progress import Progress


def tool_python(name: str, specs: Sequence[str], channels: Channels, progress: Progress) -> Path:
    """The Python of a private environment for this machine, which is made on first use."""
    prefix = cache_dir("tools") / name
    complete = prefix / ".complete"
    with FileLock(f"{prefix}.lock"):
        if not complete.exists():
            progress.step(f"Installing a private {name} into gpuenv's cache")
            try:
                machine = VirtualPackage.detect()
                records = channels.ask(
                    lambda gateway: solve(channels.index_urls[:1], specs, gateway, virtual_packages=machine)
                )
            except SolverError as error:
                raise ExternalError(f"conda-forge has no {name} for this machine: {error}") from error
            missing = [record.file_name for record in records if conda_size(record.file_name) is None]
            if missing and channels.offline:
                raise not_cached(missing)
            channels.install(records, prefix)
            complete.touch()
    return prefix / "bin" / "python"
