"""gpuenv's own facts in a lock's `custom_metadata`, which maps strings to strings."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuenv.lock import format_1
from gpuenv.lock.lock import Lock
from gpuenv.lock.platform import PlatformLock
from gpuenv.model.brief import Brief
from gpuenv.model.codec import from_json, to_json
from gpuenv.model.machine.target import AnyTarget, CpuTarget, Target, with_gpu, without_gpu
from gpuenv.model.request import Request
from gpuenv.model.urls import is_url

FORMAT = 2
_NAME = r"\w[\w.-]*"
_BEYOND_CEP_37 = ("also_needs", "build_requires", "gpu")
"""The fields of a package for which its entry in the file has no place."""

PackageReader = Callable[[str, str], list[dict[str, Any]]]
"""Returns the JSON of the packages of a platform and a category."""


def categories(platforms: Sequence[str]) -> list[str]:
    """Return the category of each part, given their platforms. Other installers take `main` unless told otherwise."""
    return ["cpu" if platform in platforms[:place] else "main" for place, platform in enumerate(platforms)]


def to_metadata(lock: Lock, folder: Path) -> dict[str, str]:
    values = {
        "request": to_json(lock.request, folder),
        "targets": [to_json(target, folder) for target in lock.all_targets],
        "platforms": [platform_to_json(each, folder) for each in lock.platforms],
    } | ({"project": to_json(lock.brief, folder)} if lock.brief else {})
    # conda refuses custom metadata that lacks `created_by`.
    head = {"created_by": "gpuenv", "gpuenv_format": str(FORMAT)}
    return head | {f"gpuenv_{key}": json.dumps(value) for key, value in values.items()}


def from_metadata(metadata: Mapping[str, str], folder: Path, channels: tuple[str, ...], read: PackageReader) -> Lock:
    if metadata["gpuenv_format"] == "1":
        platforms = [format_1.platform(metadata, folder, read)]
    else:
        parts = json.loads(metadata["gpuenv_platforms"])
        platforms = [
            _platform_from_json(data, folder, read(data["platform"], category))
            for data, category in zip(parts, categories([data["platform"] for data in parts]), strict=True)
        ]
    (request, brief), targets = read_request(metadata, folder), read_targets(metadata)
    return Lock(
        request=request,
        brief=brief,
        targets=with_gpu(targets),
        cpu_targets=without_gpu(targets),
        channels=channels,
        platforms=tuple(_with_checked_sources(platform, folder) for platform in platforms),
    )


def read_targets(metadata: Mapping[str, str]) -> tuple[AnyTarget, ...]:
    return tuple(
        from_json(data, CpuTarget) if set(data) == {"platform", "glibc"} else from_json(data, Target)
        for data in json.loads(metadata["gpuenv_targets"])
    )


def read_request(metadata: Mapping[str, str], folder: Path) -> tuple[Request, Brief | None]:
    """Return what was asked for, and the project that it was made from."""
    request, project = json.loads(metadata["gpuenv_request"]), json.loads(metadata.get("gpuenv_project", "null"))
    if "folders" not in request:
        request, project = format_1.with_folders(request, project, metadata)
    brief = None if project is None else from_json(project, Brief, folder)
    # Messages and offered commands show these paths, and the user would type them from the working folder.
    brief = brief and replace(brief, paths=tuple(Path(os.path.relpath(path)) for path in brief.paths))
    return from_json(request, Request, folder), brief


def platform_to_json(platform: PlatformLock, folder: Path) -> dict[str, Any]:
    """Return a platform as JSON. Of its packages, only the facts that their entries cannot hold are written."""
    data: dict[str, Any] = to_json(replace(platform, packages=()), folder)
    for source in data["source_builds"]:
        if not is_url(source["location"]):
            source["location"] = os.path.relpath(source["location"], folder.resolve())
    data["packages"] = {
        f"{package.manager}:{package.name}": {
            name: value for name, value in to_json(package, folder).items() if name in names
        }
        for package in platform.packages
        if (names := [name for name in _BEYOND_CEP_37 if getattr(package, name)])
    }
    return data


def _platform_from_json(data: dict[str, Any], folder: Path, packages: list[dict[str, Any]]) -> PlatformLock:
    for package in packages:
        facts = data["packages"].get(f"{package['manager']}:{package['name']}", {})
        package.update({name: facts[name] for name in _BEYOND_CEP_37 if name in facts})
        # A URL or an option here would lead an installer to a source that nobody has allowed.
        if not all(re.fullmatch(r"\w[\w.-]*((==|<)[\w.!+]+)?", line) for line in package.get("build_requires", ())):
            raise ValueError(f"package {package['name']!r} has a malformed build requirement")
    return from_json(data | {"packages": packages}, PlatformLock, folder)


def _with_checked_sources(platform: PlatformLock, folder: Path) -> PlatformLock:
    """Return the platform with the folders of its source builds made absolute. Their names and hashes become paths."""
    sources = []
    if malformed := [each.name for each in platform.editables if not re.fullmatch(_NAME, each.name)]:
        raise ValueError(f"the project's package {malformed[0]!r} has a malformed name")
    for source in platform.source_builds:
        if not re.fullmatch(_NAME, source.name) or not re.fullmatch("[0-9a-f]{64}|", source.sha256 or ""):
            raise ValueError(f"the source build {source.name!r} has a malformed name or hash")
        location = source.location if is_url(source.location) else str((folder / source.location).resolve())
        sources.append(replace(source, location=location))
    return replace(platform, source_builds=tuple(sources))
