"""The user's own settings file. Unlike a project's, it may name mirrors and other sources."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import platformdirs

from gpuenv.credentials import redact
from gpuenv.errors import InputError
from gpuenv.files import read_text
from gpuenv.settings_table import check_table, texts_in
from gpuenv.tables import tomllib

_KEYS = {
    "cache-dir": str,
    "pypi-mirror": str,
    "conda-mirrors": dict,
    "channels": list,
    "torch-index": str,
    "allowed-sources": list,
}


@dataclass(frozen=True)
class UserSettings:
    cache_dir: Path | None = None
    pypi_mirror: str | None = None
    conda_mirrors: dict[str, str] = field(default_factory=dict)
    """From a channel's name to its whole URL."""
    channels: tuple[str, ...] = ()
    torch_index: str | None = None
    """These two join every new request, as their flags would."""
    allowed_sources: tuple[str, ...] = ()

    def allows(self, source: str) -> bool:
        """Return whether a source that a lock names is one of the user's own, or lies below one."""
        own = (*self.allowed_sources, *self.channels, *filter(None, [self.torch_index]))
        leads_upwards = re.search(r"(?i)(\.|%2e){2}", source)
        return not leads_upwards and f"{source}/".startswith(tuple(redact(each).rstrip("/") + "/" for each in own))


def user_settings_path() -> Path:
    return Path(os.environ.get("GPUENV_CONFIG_FILE") or platformdirs.user_config_path("gpuenv") / "config.toml")


def user_settings() -> UserSettings:
    path = user_settings_path()
    if not (os.environ.get("GPUENV_CONFIG_FILE") or os.path.isfile(path)):
        return UserSettings()
    return _parse(read_text(path, "settings file"), path.absolute())


def cache_dir(*parts: str) -> Path:
    """Return a folder of gpuenv's cache, which is made if it is not there."""
    root = os.environ.get("GPUENV_CACHE_DIR") or user_settings().cache_dir or platformdirs.user_cache_dir("gpuenv")
    folder = Path(root, *parts).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@cache
def _parse(text: str, path: Path) -> UserSettings:
    try:
        table = check_table(tomllib.loads(text), _KEYS, str(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None

    def expanded(key: str) -> str | None:
        return os.path.expandvars(table.get(key, "").strip()) or None

    def all_expanded(key: str) -> tuple[str, ...]:
        return tuple(os.path.expandvars(value.strip()) for value in texts_in(table, key, str(path)))

    folder = expanded("cache-dir")
    mirrors = zip(table.get("conda-mirrors", {}), all_expanded("conda-mirrors"), strict=True)
    if folder and (unset := re.search(r"\$\{?\w+\}?", folder)):
        raise InputError(f"{path}: `cache-dir` has {unset[0]}, which is not set here.")
    return UserSettings(
        cache_dir=path.parent / os.path.expanduser(folder) if folder else None,
        pypi_mirror=expanded("pypi-mirror"),
        conda_mirrors={name: url for name, url in mirrors if url},
        channels=all_expanded("channels"),
        torch_index=expanded("torch-index"),
        allowed_sources=all_expanded("allowed-sources"),
    )
