"""What the commands do, for programs. docs/api.md has an example."""

from gpuenv.binaries.package import Contents, inspect_package
from gpuenv.errors import Exit, ExternalError, GpuenvError, IncompatibleError, InputError
from gpuenv.export.outputs import write_outputs
from gpuenv.host.detect import detect
from gpuenv.host.fleet import Fleet, select_fleet
from gpuenv.host.profile import Host
from gpuenv.install.installer import Installation, install
from gpuenv.lock.file import read_lock
from gpuenv.lock.lock import Lock, Package
from gpuenv.progress import Progress
from gpuenv.request.request import Request
from gpuenv.request.specs import parse_request
from gpuenv.solve.refusal import Alternative, Refusal
from gpuenv.solve.solver import Solution, solve
from gpuenv.verify.report import Check, Report
from gpuenv.verify.verifier import verify

__all__ = [
    "Alternative",
    "Check",
    "Contents",
    "Exit",
    "ExternalError",
    "Fleet",
    "GpuenvError",
    "Host",
    "IncompatibleError",
    "InputError",
    "Installation",
    "Lock",
    "Package",
    "Progress",
    "Refusal",
    "Report",
    "Request",
    "Solution",
    "detect",
    "inspect_package",
    "install",
    "parse_request",
    "read_lock",
    "select_fleet",
    "solve",
    "verify",
    "write_outputs",
]
