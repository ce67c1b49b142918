"""pylock.toml (PEP 751)."""

from typing import Any

import tomli_w
from packaging.pylock import Pylock

from gpuenv.backends.index.pip_config import is_pypi_file
from gpuenv.export.formats.requirements import from_git
from gpuenv.export.rendering import Export, notes_on_conda, package_list
from gpuenv.export.text import plain_url
from gpuenv.lock.lock import Lock
from gpuenv.model.machine.tags import marker_environment
from gpuenv.model.package import Package


def git_table(package: Package, url_key: str, commit_key: str) -> dict[str, str]:
    address, _, folder = package.url.removeprefix("git+").partition("#subdirectory=")
    repository, _, commit = address.rpartition("@")
    return {url_key: plain_url(repository), commit_key: commit} | ({"subdirectory": folder} if folder else {})


def _entry(package: Package) -> dict[str, Any]:
    if package.is_git:
        return {"name": package.name, "vcs": {"type": "git", **git_table(package, "url", "commit-id")}}
    file = {"url": plain_url(package.url), "hashes": {"sha256": package.sha256}}
    entry = {"name": package.name, "version": package.version}
    if package.filename.endswith(".whl"):
        return entry | {"wheels": [{"name": package.filename, **file}]}
    # An archive from elsewhere need not be named as a source distribution is.
    return entry | {"sdist" if is_pypi_file(package.url) else "archive": file}


def render_pylock(lock: Lock) -> Export:
    markers = marker_environment(lock.python, lock.platform)
    needs = {"driver": lock.for_gpu and lock.driver, "cuda": lock.cuda, "glibc": lock.platforms[0].glibc}
    document = {
        "lock-version": "1.0",
        "environments": [" and ".join(f"{name} == '{markers[name]}'" for name in ("sys_platform", "platform_machine"))],
        "requires-python": f"=={lock.python}.*",
        "created-by": "gpuenv",
        "packages": [_entry(package) for package in lock.managed_by("pip")],
        "tool": {
            "gpuenv": {
                "gpus": list(dict.fromkeys(target.capability.sm for target in lock.targets)),
                "needs": {name: str(value) for name, value in needs.items() if value},
            }
        },
    }
    with_pip = " (pip refuses git beside hashes)" if from_git(lock) else ", or pip install --no-deps -r FILE"
    usage = f"Install with: uv pip install -r FILE{with_pip}"
    return package_list(lock, usage, notes_on_conda(lock), tomli_w.dumps(Pylock.from_dict(document).to_dict()))
