"""uv's workspaces: which folders are members, and the sources that a member has from the workspace's root."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from gpuenv.project.formats.toml_document import pyproject_entry

_WORKSPACE = ("tool", "uv", "workspace")


def members_of(root: Path) -> dict[str, Path]:
    """Return by their names the members of the workspace that a folder declares, its own project among them."""

    def matching(key: str) -> set[Path]:
        patterns = (os.path.relpath(root / each, root) for each in pyproject_entry(root, *_WORKSPACE, key))
        return {path.resolve() for pattern in patterns if pattern != "." for path in root.glob(pattern)}

    folders = [*sorted(matching("members") - matching("exclude")), root.resolve()]
    return {canonicalize_name(name): each for each in folders if (name := pyproject_entry(each, "project", "name"))}


def sources_for(folder: Path) -> dict[str, list[dict[str, Any]]]:
    """Return the choices of source for each package that has any. A member's becomes its path from the folder."""
    folder = folder.resolve()
    above = next((each for each in folder.parents if pyproject_entry(each, *_WORKSPACE)), None)
    root = above if above and folder in members_of(above).values() else folder
    members, sources = members_of(root), {}
    for owner in (root, folder):
        for written, source in pyproject_entry(owner, "tool", "uv", "sources").items():
            name = str(canonicalize_name(written))
            sources[name] = [dict(choice) for choice in (source if isinstance(source, list) else [source])]
            for choice in sources[name]:
                if choice.get("workspace") and name in members:
                    choice["path"] = os.path.relpath(members[name], folder)
                elif "path" in choice and owner != folder:
                    choice["path"] = os.path.relpath(owner / choice["path"], folder)
    return sources
