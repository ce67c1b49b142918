"""gpuenv's own facts in a lock's `custom_metadata`, which maps strings to strings."""

from __future__ import annotations

import json
import os
import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from gpuenv.lock.lock import Lock
from gpuenv.lock.shapes import FACTS, check_shape
from gpuenv.model.brief import Brief
from gpuenv.model.build import Build, Evidence
from gpuenv.model.machine.capability import Capability, GpuCode
from gpuenv.model.machine.driver import Driver
from gpuenv.model.machine.target import Target
from gpuenv.model.package import Package, SourceBuild
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.model.urls import is_url

FORMAT = 1


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def target_to_json(target: Target) -> dict[str, Any]:
    return {
        "name": target.name,
        "capability": str(target.capability),
        "driver": _text(target.driver),
        "wsl": target.wsl,
        "platform": target.platform,
        "glibc": str(target.glibc),
    }


def target_from_json(data: dict[str, Any]) -> Target:
    return Target(
        name=data["name"],
        capability=Capability.parse(data["capability"]),
        driver=data["driver"] and Driver.parse(data["driver"]),
        wsl=data["wsl"],
        platform=data["platform"],
        glibc=Release.parse(data["glibc"]),
    )


def build_to_json(build: Build) -> dict[str, Any]:
    return {
        "framework": build.framework,
        "version": str(build.version),
        "source": build.source,
        "platform": build.platform,
        "cuda": str(build.cuda),
        "cudnn": _text(build.cudnn),
        "code": build.code.names,
        "evidence": build.evidence.value,
    }


def _build_from_json(data: dict[str, Any]) -> Build:
    return Build(
        framework=data["framework"],
        version=Version(data["version"]),
        source=data["source"],
        platform=data["platform"],
        cuda=Release.parse(data["cuda"]),
        cudnn=data["cudnn"] and Version(data["cudnn"]),
        code=GpuCode.of(data["code"]),
        evidence=Evidence(data["evidence"]),
    )


def _source_to_json(source: SourceBuild, folder: Path) -> dict[str, Any]:
    location = source.location if is_url(source.location) else os.path.relpath(source.location, folder.resolve())
    return asdict(source) | {"location": location}


def _source_from_json(data: dict[str, Any], folder: Path) -> SourceBuild:
    source = SourceBuild(**{**data, "arguments": tuple(data["arguments"])})
    if not re.fullmatch(r"\w[\w.-]*", source.name) or not re.fullmatch("[0-9a-f]{64}|", source.sha256 or ""):
        raise ValueError(f"the source build {source.name!r} has a malformed name or hash")
    return source if is_url(source.location) else replace(source, location=str((folder / source.location).resolve()))


def facts(lock: Lock, folder: Path) -> dict[str, Any]:
    """The paths of source folders are given relative to `folder`."""
    return {
        "request": lock.request.to_json(),
        "targets": [target_to_json(target) for target in lock.targets],
        "builds": [build_to_json(build) for build in lock.builds],
        "needs": {"driver": str(lock.driver), "cuda": str(lock.cuda), "glibc": str(lock.glibc)}
        | ({"nvcc": str(lock.machine_nvcc)} if lock.machine_nvcc else {}),
        "source_builds": [_source_to_json(source, folder) for source in lock.source_builds],
        "environment": {
            "nvcc": _text(lock.nvcc),
            "chosen": list(lock.chosen),
            "no_deps": list(lock.no_deps),
            "download_size": lock.download_size,
        },
    } | ({"project": lock.brief.to_json(folder)} if lock.brief else {})


def to_metadata(lock: Lock, folder: Path) -> dict[str, str]:
    # conda refuses custom metadata that lacks `created_by`.
    head = {"created_by": "gpuenv", "gpuenv_format": str(FORMAT)}
    return head | {f"gpuenv_{key}": json.dumps(value) for key, value in facts(lock, folder).items()}


def from_metadata(
    metadata: dict[str, str], folder: Path, channels: tuple[str, ...], packages: tuple[Package, ...]
) -> Lock:
    def fact(name: str) -> Any:
        value = json.loads(metadata[f"gpuenv_{name}"])
        check_shape(value, FACTS[name], f"gpuenv_{name}")
        return value

    needs, environment = fact("needs"), fact("environment")
    sources = tuple(_source_from_json(data, folder) for data in fact("source_builds"))
    folders = {source.name: Path(source.location) for source in sources if not is_url(source.location)}
    return Lock(
        request=replace(Request.from_json(fact("request")), folders=folders),
        source_builds=sources,
        brief=Brief.from_json(fact("project"), folder, folders) if "gpuenv_project" in metadata else None,
        targets=tuple(map(target_from_json, fact("targets"))),
        builds=tuple(map(_build_from_json, fact("builds"))),
        cuda=Release.parse(needs["cuda"]),
        glibc=Release.parse(needs["glibc"]),
        nvcc=environment["nvcc"] and Release.parse(environment["nvcc"]),
        machine_nvcc=Release.parse(needs["nvcc"]) if "nvcc" in needs else None,
        chosen=tuple(environment["chosen"]),
        no_deps=tuple(environment["no_deps"]),
        download_size=environment["download_size"],
        channels=channels,
        packages=packages,
    )
