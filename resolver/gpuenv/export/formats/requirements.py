"""A requirements file with hashes, for pip and uv."""

import shlex

from gpuenv.backends.index.pip_config import is_pypi_file
from gpuenv.export.git import from_git, git_requirement
from gpuenv.export.rendering import Export, headline, local_files, without_conda, without_steps
from gpuenv.export.text import comments, plain_url
from gpuenv.lock.lock import Lock
from gpuenv.model.package import Package


def _requirement(package: Package) -> str:
    """A file of PyPI's goes by name, so that a mirror can serve it. The hash tells it from any +cpu namesake."""
    which = f"=={package.version}" if is_pypi_file(package.url) else f" @ {plain_url(package.url)}"
    return f"{package.name}{which} --hash=sha256:{package.sha256}"


def hashed_requirements(lock: Lock) -> list[str]:
    return [_requirement(package) for package in lock.managed_by("pip") if not package.is_git]


def without_git(lock: Lock) -> list[str]:
    """Once one requirement has a hash, pip takes none without."""
    words = shlex.join(map(git_requirement, from_git(lock)))
    return [f"This file cannot hold packages from git. Add them with: pip install --no-deps {words}"] if words else []


def render_requirements(lock: Lock) -> Export:
    notes = (*without_conda(lock), *without_git(lock), *without_steps(lock), *local_files(lock))
    usage = f"Install under Python {lock.python} with: pip install --no-deps --require-hashes -r FILE"
    lines = "".join(f"{line}\n" for line in hashed_requirements(lock))
    return Export(comments([headline(lock), usage, *notes]) + lines, notes)
