"""What the commands do, for programs. docs/api.md has an example."""

from collections.abc import Mapping
from pathlib import Path

from gpuenv.binaries.package import Contents, inspect_package
from gpuenv.bundle.writer import write_bundle
from gpuenv.diagnose.environment.doctor import doctor
from gpuenv.diagnose.environment.report import Diagnosis
from gpuenv.diagnose.log.explanation import Explanation, explain
from gpuenv.errors import ExternalError, GpuenvError, IncompatibleError, InputError
from gpuenv.export import exporter
from gpuenv.export.exporter import render_export
from gpuenv.export.outdated import why_outdated
from gpuenv.export.outputs import write_outputs
from gpuenv.host.detect import detect
from gpuenv.host.fleet import Fleet, select_fleet
from gpuenv.host.profile import Host
from gpuenv.install.installer import Installation, install
from gpuenv.listing.outdated import outdated
from gpuenv.listing.packages import list_packages
from gpuenv.listing.why import why
from gpuenv.lock.file import read_lock
from gpuenv.lock.lock import Lock
from gpuenv.model.brief import Brief
from gpuenv.model.request import Request
from gpuenv.progress import SILENT, Progress
from gpuenv.project.specs.parsing import parse_request
from gpuenv.resolve.parts.solution import Solution
from gpuenv.resolve.project import solve_project
from gpuenv.resolve.refusals.refusal import Refusal
from gpuenv.resolve.solver import solve
from gpuenv.revive.reviver import Revival, revive
from gpuenv.runtime.probe.report import Report
from gpuenv.storage.space import cache_clean, cache_info, cache_prune
from gpuenv.verify.check import LockCheck, check
from gpuenv.verify.verifier import verify
from gpuenv.workspace.changing import Update, add, remove
from gpuenv.workspace.kernels import Kernel, register_kernel, remove_kernel

__all__ = [
    "Brief",
    "Contents",
    "Diagnosis",
    "Explanation",
    "ExternalError",
    "Fleet",
    "GpuenvError",
    "Host",
    "IncompatibleError",
    "InputError",
    "Installation",
    "Kernel",
    "Lock",
    "LockCheck",
    "Progress",
    "Refusal",
    "Report",
    "Request",
    "Revival",
    "Solution",
    "Update",
    "add",
    "cache_clean",
    "cache_info",
    "cache_prune",
    "check",
    "detect",
    "doctor",
    "explain",
    "inspect_package",
    "install",
    "list_packages",
    "outdated",
    "parse_request",
    "read_lock",
    "register_kernel",
    "remove",
    "remove_kernel",
    "render_export",
    "revive",
    "select_fleet",
    "solve",
    "solve_project",
    "verify",
    "why",
    "why_outdated",
    "write_export",
    "write_outputs",
]


def write_export(
    lock: Lock,
    format: str,
    path: Path | str,
    *,
    force: bool = False,
    build_from: Mapping[str, Path] | None = None,
    progress: Progress = SILENT,
) -> exporter.Written:
    """Write the lock in one of the formats of `gpuenv export`. Only a bundle builds anything, or takes long."""
    if format == exporter.BUNDLE:
        return write_bundle(lock, Path(path), force=force, build_from=build_from, progress=progress)
    return exporter.write_export(lock, format, path, force=force)
