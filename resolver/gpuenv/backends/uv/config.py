"""The index that the user's own settings give uv. A project's uv.toml and pyproject.toml are never read here."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpuenv.credentials import login_of
from gpuenv.errors import InputError
from gpuenv.files import read_text
from gpuenv.tables import tomllib


def index_in_variables() -> str | None:
    text = (os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL") or "").strip()
    named = re.fullmatch(r"([\w.-]+)=(.+)", text)
    return _with_login(named[1], named[2]) if named else text or None


def index_in_files() -> str | None:
    for path in _paths():
        try:
            if url := _default_index(tomllib.loads(read_text(path, "uv configuration"))):
                return url if "://" in url else str(path.parent / url)
        except (ValueError, AttributeError, TypeError, LookupError):
            # The parser's own message may quote a password.
            raise InputError(f"{path} is not valid TOML, or has an index setting of the wrong shape.") from None
    return None


def _paths() -> list[Path]:
    """Return uv's files that are there, strongest first."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named).absolute()]
    if os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on"):
        return []
    user = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    folders = [user, *(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    paths = (Path(folder, "uv", "uv.toml") for folder in folders)
    return [path for path in paths if path.is_absolute() and os.path.isfile(path)]


def _default_index(settings: dict[str, Any]) -> str | None:
    for table in (settings.get("pip", {}), settings):
        for index in table.get("index", ()):
            if index.get("default"):
                return _with_login(index.get("name", ""), index["url"].strip())
        if url := table.get("index-url", "").strip():
            return str(url)
    return None


def _with_login(name: str, url: str) -> str:
    """Add the credentials that uv takes from variables for an index of this name."""
    stem = "UV_INDEX_" + re.sub(r"[^A-Z0-9]", "_", name.upper())
    user, password = (quote(os.environ.get(f"{stem}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    return url.replace("://", f"://{user}:{password}@", 1) if (user or password) and not login_of(url) else url
