"""conda-lock.yml, as CEP 37 defines it."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import yaml

from gpuenv.errors import InputError
from gpuenv.files import ENVIRONMENT_NAME, LOCK_NAME, digest, has_conflict, read_text
from gpuenv.lock.lock import Lock
from gpuenv.lock.metadata import FORMAT, categories, from_metadata, to_metadata
from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.codec import from_json
from gpuenv.model.machine.target import MAC, PLATFORMS
from gpuenv.model.names import pypi_name
from gpuenv.model.package import Package

_SHAPES = {
    "name": r"\w[\w.-]*",
    "version": r"[\w.!+]+",
    "manager": "conda|pip",
    "url": r"(https?|file)://\S+",
    "sha256": "[0-9a-f]{64}",
}
_GIT = re.compile(r"git\+(?:https?|file)://[^\s@#]+@([0-9a-f]{40}|[0-9a-f]{64})(#subdirectory=[\w./-]+)?")
MALFORMED = (KeyError, TypeError, ValueError, AttributeError, IndexError, RecursionError)
"""What reading a lock's values raises when they are not as gpuenv wrote them."""


class NewerLockError(InputError):
    """A later gpuenv wrote the lock."""


def dump_yaml(data: object) -> str:
    return yaml.dump(data, Dumper=yaml.CSafeDumper, sort_keys=False, width=1 << 20)


def content_hash(packages: Iterable[Package]) -> str:
    return digest("".join(f"{package.url} {package.sha256}\n" for package in packages))


def _content_hashes(lock: Lock) -> dict[str, str]:
    packages: dict[str, list[Package]] = defaultdict(list)
    for each in lock.platforms:
        packages[each.platform] += each.packages
    return {platform: content_hash(packages[platform]) for platform in packages}


def _part_hashes(lock: Lock) -> dict[str, str]:
    """Return the hash of each part where a platform has two. By it, setup.sh knows the lock that it was made from."""
    hashes = [content_hash(part.packages) for part in lock.platforms]
    return {"gpuenv_part_hashes": " ".join(hashes)} if len(hashes) > len(_content_hashes(lock)) else {}


def render_lock(lock: Lock, folder: Path) -> str:
    """Return the text of the lock as a file in that folder."""
    hashes = _content_hashes(lock)
    document = {
        "version": 1,
        "metadata": {
            "content_hash": hashes,
            "channels": [{"url": url, "used_env_vars": []} for url in lock.channels],
            "platforms": list(hashes),
            "sources": [ENVIRONMENT_NAME],
            "custom_metadata": to_metadata(lock, folder) | _part_hashes(lock),
        },
    }
    parts = zip(lock.platforms, categories([each.platform for each in lock.platforms]), strict=True)
    packages = _render_packages(tuple((each.platform, category, each.packages) for each, category in parts))
    return f"# Install with `gpuenv install`. micromamba can install the packages too.\n{dump_yaml(document)}{packages}"


@lru_cache(maxsize=1)
def _render_packages(parts: tuple[tuple[str, str, tuple[Package, ...]], ...]) -> str:
    """Return most of a lock's text, which is the same in the environment's copy of it."""
    entries = [
        {
            "name": package.name,
            "version": package.version,
            "manager": package.manager,
            "platform": platform,
            "dependencies": dict(package.dependencies),
            "url": package.url,
            "hash": ({"md5": package.md5} if package.md5 else {}) | {"sha256": package.sha256},
            "category": category,
            "optional": category != "main",
        }
        for platform, category, packages in parts
        for package in packages
    ]
    return dump_yaml({"package": entries})


def _checked(entry: dict[str, Any]) -> dict[str, Any]:
    """Return a package's entry as the JSON of a Package. Raises ValueError if a part of it is malformed."""
    fields = {**entry, **entry["hash"]}
    git = fields["manager"] == "pip" and _GIT.fullmatch(fields["url"])
    shapes = _SHAPES | ({"url": ".*", "sha256": git[1]} if git else {})
    shapes |= {"md5": "[0-9a-f]{32}"} if fields.get("md5") else {}
    for key, shape in shapes.items():
        if not re.fullmatch(shape, fields[key]):
            raise ValueError(f"package {entry['name']!r} has a malformed {key}")
    return {key: fields[key] for key in shapes} | {"dependencies": dict(entry.get("dependencies") or {})}


def _packages(entries: list[dict[str, Any]], platform: str, category: str) -> list[dict[str, Any]]:
    return [_checked(e) for e in entries if (e["platform"], e["category"]) == (platform, category)]


def read_lock(path: Path | str) -> Lock:
    """Read a lock file, or the one in a folder."""
    path = lock_path(Path(path))
    if not path.exists():
        raise InputError(f"There is no lock at {path}. `gpuenv solve` writes one.")
    lock = parse_lock(read_text(path, "lock"), path)
    if feature := _unusable_feature(lock):
        raise NewerLockError(f"{path} uses {feature}, which this gpuenv cannot install. Upgrade gpuenv.")
    return lock


def _unusable_feature(lock: Lock) -> str | None:
    """Return something that the format has room for, and that this release would pass over in silence."""
    features = {
        "GPUs on several platforms": sum(part.for_gpu for part in lock.platforms) > 1,
    }
    return next((name for name, is_used in features.items() if is_used), None)


def solve_command(folder: Path) -> str:
    """Return the command that solves again for the lock in a folder."""
    return "gpuenv solve" + ("" if folder == Path() else f" -o {shlex.quote(str(folder))}")


def parse_lock(text: str, path: Path, *, check_hash: bool = True) -> Lock:
    """Read the text of the lock at `path`."""
    again = solve_command(path.parent)
    cure = f"Restore it, or run `{again} --force`, which makes it anew from the request that it holds."
    try:
        # Every scalar stays text, so that an editor's unquoted 3.10 does not become 3.1.
        document = yaml.load(text, Loader=yaml.CBaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        if has_conflict(text):
            raise InputError(
                f"{path} has an unresolved merge conflict{where}. `{again}` joins the requests of both sides."
            ) from None
        raise InputError(f"{path} is not valid YAML{where}. {cure}") from None
    try:
        metadata = document["metadata"]["custom_metadata"]
        version = metadata["gpuenv_format"]
    except (KeyError, TypeError):
        raise InputError(f"{path} is not a lock that gpuenv wrote. `gpuenv solve` writes one.") from None
    try:
        if int(version) > FORMAT:
            raise NewerLockError(
                f"{path} has lock format {version}, and this gpuenv reads up to {FORMAT}. Upgrade gpuenv."
            )
        channels = tuple(from_json(channel["url"], str) for channel in document["metadata"]["channels"])
        lock = from_metadata(metadata, path.parent, channels, partial(_packages, document["package"]))
        _check_parts(lock)
        if check_hash and _content_hashes(lock) != document["metadata"]["content_hash"]:
            raise ValueError("its packages are not those that were solved and checked")
    except KeyError as error:
        raise InputError(f"{path} is damaged: {error} is missing. {cure}") from error
    except MALFORMED as error:
        raise InputError(f"{path} is damaged: {error}. {cure}") from error
    return lock


def _check_parts(lock: Lock) -> None:
    """Raise ValueError unless each part has what installing it takes, and each target has its part."""
    parts = lock.parts
    if not parts or {target for part in parts for target in part.all_targets} != set(lock.all_targets):
        raise ValueError("it lacks the packages of a target")
    for part in parts:
        is_known = part.platform in (PLATFORMS if part.for_gpu else (*PLATFORMS, MAC))
        if not (is_known and part.all_targets and part.find("python")):
            raise ValueError("it lacks its targets, its platform or its Python")
        frameworks = {pypi_name(package.name) for package in part.packages}.intersection(FRAMEWORKS)
        if part.for_gpu and len(part.builds) != len(frameworks):
            raise ValueError("it lacks the GPU facts of a framework")


def lock_path(path: Path) -> Path:
    return path / LOCK_NAME if path.is_dir() else path
