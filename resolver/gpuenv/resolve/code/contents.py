"""What a lock has, under the names that PyPI has for it."""

from __future__ import annotations

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuenv.lock.lock import Lock
from gpuenv.model.names import pypi_name, spec_name
from gpuenv.model.request import CONDA_PREFIX
from gpuenv.model.versions import as_version
from gpuenv.project.code.modules import package_of, supplies


class Contents:
    def __init__(self, lock: Lock) -> None:
        self._conda = {package.name for package in lock.managed_by("conda")}
        # conda has C libraries with the names of Python packages, such as yaml.
        python = [p for p in lock.packages if p.manager == "pip" or "python" in (p.name, *p.dependencies)]
        self._versions = {pypi_name(each.name): each.version for each in python}
        self._versions |= {each.name: each.version for each in lock.source_builds}

    def version(self, package: str) -> Version | None:
        """Return the locked version of a package, or of `python`."""
        return as_version(self._versions[package]) if package in self._versions else None

    def has(self, spec: str) -> bool:
        name = spec_name(spec.removeprefix(CONDA_PREFIX))
        return name in (self._conda if spec.startswith(CONDA_PREFIX) else self._versions)

    def has_module(self, module: str) -> bool:
        """Return whether a package is known to have a module. One of the module's name counts if no other is known."""
        is_named = not package_of(module) and canonicalize_name(module.partition(".")[0]) in self._versions
        return is_named or any(supplies(package, module) for package in self._versions)
