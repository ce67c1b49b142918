"""Reading lock format 1, which had one platform and kept its frameworks' builds apart from its packages.

It did not tell what the user named from what gpuenv added, so all of its specs count as named.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuenv.lock.platform import PlatformLock, with_facts_of
from gpuenv.model.build import Build
from gpuenv.model.codec import from_json
from gpuenv.model.urls import is_url


def platform(metadata: Mapping[str, str], folder: Path, read: Callable[[str, str], object]) -> PlatformLock:
    builds = [from_json(data, Build) for data in json.loads(metadata["gpuenv_builds"])]
    needs = json.loads(metadata["gpuenv_needs"])
    data = json.loads(metadata["gpuenv_environment"]) | {
        "platform": builds[0].platform,
        "packages": read(builds[0].platform, "main"),
        "cuda": needs["cuda"],
        "glibc": needs["glibc"],
        "machine_nvcc": needs.get("nvcc"),
        "source_builds": json.loads(metadata["gpuenv_source_builds"]),
    }
    platform = from_json(data, PlatformLock, folder)
    return replace(platform, packages=with_facts_of(builds, platform.packages))


def with_folders(request: Any, project: Any, metadata: Mapping[str, str]) -> tuple[Any, Any]:
    """Return the JSON of the request and the project with the user's own extensions, which only source builds named."""
    sources = json.loads(metadata.get("gpuenv_source_builds", "[]"))
    folders = {source["name"]: source["location"] for source in sources if not is_url(source["location"])}
    if project is not None:
        project = project | {"given": project["given"] | {"folders": {n: folders[n] for n in project["folders"]}}}
    return request | {"folders": folders}, project
