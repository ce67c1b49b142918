"""A requirements file with hashes, for pip and uv."""

import shlex

from gpuenv.backends.index.pip_config import is_pypi_file
from gpuenv.export.rendering import Export, notes_on_conda, package_list
from gpuenv.export.text import plain_url
from gpuenv.lock.lock import Lock
from gpuenv.model.package import Package


def from_git(lock: Lock) -> list[Package]:
    return [package for package in lock.packages if package.is_git]


def git_requirement(package: Package) -> str:
    """Return the line of a package that is locked to a commit, and so has no hash."""
    _, mark, fragment = package.url.partition("#")
    return f"{package.name} @ {plain_url(package.url)}{mark}{fragment}"


def _requirement(package: Package) -> str:
    """Return a package's line. A file of PyPI's goes by name and hash, so that a mirror can serve it."""
    which = f"=={package.version}" if is_pypi_file(package.url) else f" @ {plain_url(package.url)}"
    return f"{package.name}{which} --hash=sha256:{package.sha256}"


def hashed_requirements(lock: Lock) -> list[str]:
    return [_requirement(package) for package in lock.managed_by("pip") if not package.is_git]


def render_requirements(lock: Lock) -> Export:
    notes = notes_on_conda(lock)
    # pip refuses these beside requirements with hashes.
    if words := shlex.join(map(git_requirement, from_git(lock))):
        notes.append(f"This file cannot hold packages from git. Add them with: pip install --no-deps {words}")
    usage = f"Install under Python {lock.python} with: pip install --no-deps --require-hashes -r FILE"
    return package_list(lock, usage, notes, "".join(f"{line}\n" for line in hashed_requirements(lock)))
