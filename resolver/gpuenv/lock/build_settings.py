"""A lock's source build in the terms of runtime/setup/sources/build.py."""

from __future__ import annotations

from typing import Any

from gpuenv.model.package import SourceBuild
from gpuenv.rules.recipes import is_addon, recipe_for


def build_settings(source: SourceBuild) -> dict[str, Any]:
    """The settings that do not depend on the machine. Paths come from gpuenv's recipe, never from the lock."""
    return {
        "name": source.name,
        "arguments": list(source.arguments),
        "variables": source.variables,
        "links": recipe_for(source.name).links,
        "offline": is_addon(source.name),
        "gigabytes_per_job": source.gigabytes_per_job,
    }
