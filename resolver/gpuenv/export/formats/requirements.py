"""A requirements file with hashes, for pip and uv."""

import shlex

from gpuenv.backends.index.pip_config import is_pypi_file
from gpuenv.export.git import from_git, git_requirement
from gpuenv.export.rendering import Export, headline, notes_on_conda, notes_on_local_files, notes_on_steps
from gpuenv.export.text import comments, plain_url
from gpuenv.lock.lock import Lock
from gpuenv.model.package import Package


def _requirement(package: Package) -> str:
    """Return a package's line. A file of PyPI's goes by name and hash, so that a mirror can serve it."""
    which = f"=={package.version}" if is_pypi_file(package.url) else f" @ {plain_url(package.url)}"
    return f"{package.name}{which} --hash=sha256:{package.sha256}"


def hashed_requirements(lock: Lock) -> list[str]:
    return [_requirement(package) for package in lock.managed_by("pip") if not package.is_git]


def notes_on_git(lock: Lock) -> list[str]:
    """Return a note on the packages from git, which pip refuses beside requirements with hashes."""
    words = shlex.join(map(git_requirement, from_git(lock)))
    return [f"This file cannot hold packages from git. Add them with: pip install --no-deps {words}"] if words else []


def render_requirements(lock: Lock) -> Export:
    notes = (*notes_on_conda(lock), *notes_on_git(lock), *notes_on_steps(lock), *notes_on_local_files(lock))
    usage = f"Install under Python {lock.python} with: pip install --no-deps --require-hashes -r FILE"
    lines = "".join(f"{line}\n" for line in hashed_requirements(lock))
    return Export(comments([headline(lock), usage, *notes]) + lines, notes)
