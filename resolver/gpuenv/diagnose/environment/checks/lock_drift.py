"""How an environment differs from its lock."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.utils import canonicalize_version

from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.finding import DoctorFinding
from gpuenv.export.setup_plan import expected_packages
from gpuenv.install.installed.packages import Packages
from gpuenv.lock.lock import Lock
from gpuenv.model.names import pypi_name
from gpuenv.runtime.setup.integrity import holds_packages
from gpuenv.wording import with_count_of_rest

_CHANGES_SHOWN = 8


def drift(context: Context) -> Iterator[DoctorFinding]:
    """Yield a finding if the environment has a lock, and `gpuenv install` would change something."""
    locked = context.locked
    if locked and not holds_packages(context.prefix, expected_packages(locked.lock)):
        changes = list(_differences(locked.lock, context.packages)) or ["A package was replaced"]
        yield DoctorFinding(
            id="lock-drift",
            summary=f"The environment no longer matches {locked.path}.",
            evidence=tuple(with_count_of_rest(changes, _CHANGES_SHOWN)),
            fix=context.fixes.reinstall_lock(),
        )


def _differences(lock: Lock, packages: Packages) -> Iterator[str]:
    for locked in lock.packages:
        installed = packages.python if locked.manager == "pip" else packages.conda
        versions = [package.version for package in installed if package.name == locked.name]
        if canonicalize_version(locked.version) not in map(canonicalize_version, versions):
            found = f"{versions[0]} is installed" if versions else "it is not installed"
            yield f"The lock has {locked.name} {locked.version}, and {found}"
        elif locked.manager == "conda" and (now := packages.get(pypi_name(locked.name))) and not now.is_conda:
            yield f"The lock has {locked.name} {locked.version} from conda, and {now.installer} put {now} over it"
