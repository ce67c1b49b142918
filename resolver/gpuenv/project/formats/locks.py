"""The locks of uv, Poetry, PDM, pixi and Pipenv, as the versions of what the project asks for and of what that needs.

The addresses in a lock are never used.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from packaging.utils import canonicalize_name

from gpuenv.graphs import reachable
from gpuenv.model.names import pypi_name, spec_name
from gpuenv.model.origin import Origin
from gpuenv.project.formats.entries import CONDA_FILE, add_pip
from gpuenv.project.formats.environment_yml import compose
from gpuenv.project.formats.pixi import environment_for_gpu
from gpuenv.project.machines import EVERY_PLATFORM, reason_to_set_aside
from gpuenv.project.scan import Kind, Scan
from gpuenv.tables import tomllib


@dataclass(frozen=True)
class _Locked:
    name: str
    version: str | None
    """None for a package from a repository or a folder, whose number says nothing about any release."""
    needs: tuple[str, ...] = ()
    marker: str = ""
    platforms: frozenset[str] = EVERY_PLATFORM
    is_own: bool = False
    """Whether it is the project itself, whose needs are what the project asks for."""


def read_lock(scan: Scan, text: str, path: Path) -> None:
    """Add the locked versions of what the scan asks for. If it asks for nothing, the lock says what is needed."""
    try:
        packages = list(_READERS[path.name.lower()](text, path))
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError, yaml.YAMLError):
        raise Origin(path).error("this lock is damaged, or of a format that gpuenv does not know.") from None
    needs: dict[str, set[str]] = {}
    for package in packages:
        needs.setdefault(package.name, set()).update(package.needs)
    own = {name for package in packages if package.is_own for name in package.needs}
    asked = scan.asked_names()
    # Pipenv does not record who needs what, so all that it locks for running counts.
    needed = reachable({"python", *asked, *own}, lambda name: needs.get(name, ()))
    versions = {(p.name, p.marker, p.platforms): p for p in packages if p.version and p.name in needed}
    lines = _line_numbers(text)
    for package in versions.values():
        # The CUDA libraries and triton go with the build of the framework, which gpuenv picks.
        if reason_to_set_aside(package.name) or (package.name == "triton" and "triton" not in asked):
            continue
        kind = Kind.PIP if package.name in own and not asked else Kind.CONSTRAINT
        pin = f"{package.name}=={str(package.version).partition('+')[0]}"
        origin = Origin(path, lines.get(package.name))
        with scan.with_fields(platforms=package.platforms), scan.leaving_out_errors(pin, origin):
            add_pip(scan, pin + (package.marker and f" ; {package.marker}"), origin, kind)


def _line_numbers(text: str) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if entry := re.fullmatch(r'name = "(.+)"|\s+"(.+)": \{|  name: (\S+)', line):
            numbers.setdefault(canonicalize_name(entry[entry.lastindex or 0]), number)
    return numbers


def _names(texts: Any) -> tuple[str, ...]:
    return tuple(pypi_name(spec_name(text)) for text in texts)


def _of_uv(text: str, _: Path) -> Iterator[_Locked]:
    tables = tomllib.loads(text)
    for package in tables.get("package") or tables["distribution"]:
        source, entries = package.get("source", {}), package.get("dependencies", [])
        is_own = "." in (source.get("editable"), source.get("virtual"))
        # The extras of another package are locked only if something asks for them.
        extras = [] if is_own else package.get("optional-dependencies", {}).values()
        entries = [*entries, *(entry for extra in extras for entry in extra)]
        needs = _names(entry["name"] for entry in entries if not (is_own and "marker" in entry))
        marker = " or ".join(f"({marker})" for marker in package.get("resolution-markers", ()))
        version = package["version"] if "registry" in source else None
        yield _Locked(package["name"], version, needs, marker, is_own=is_own)


def _of_poetry(text: str, _: Path) -> Iterator[_Locked]:
    """Read the lock of Poetry or of PDM."""
    packages = tomllib.loads(text)["package"]
    names = [canonicalize_name(package["name"]) for package in packages]
    for name, package in zip(names, packages, strict=True):
        is_released = package.get("source", {}).get("type", "legacy") == "legacy" and not {"git", "path"} & {*package}
        marker = package.get("markers", package.get("marker", "")) if names.count(name) > 1 else ""
        marker = marker.get("main", "") if isinstance(marker, dict) else marker
        needs = _names(package.get("dependencies", ()))
        yield _Locked(name, package["version"] if is_released else None, needs, marker)


def _of_pipenv(text: str, _: Path) -> Iterator[_Locked]:
    sections = json.loads(text)
    for section in ("develop", "default"):
        for name, entry in sections.get(section, {}).items():
            version = entry["version"].lstrip("=") if "version" in entry else None
            yield _Locked(canonicalize_name(name), version, marker=entry.get("markers", ""))
    yield _Locked("", None, _names(sections["default"]), is_own=True)


def _of_pixi(text: str, path: Path) -> Iterator[_Locked]:
    tables: Any = yaml.CBaseLoader("").construct_document(compose(text, path))
    records = {record.get("url") or record.get("conda") or record.get("pypi"): record for record in tables["packages"]}
    listed = tables["environments"][environment_for_gpu(tables["environments"])]["packages"]
    for platform in sorted(EVERY_PLATFORM & listed.keys()):
        for entry in listed[platform]:
            url = entry.get("conda") or entry["pypi"]
            record, here = records.get(url, {}), frozenset([platform])
            needs = _names(record.get("depends") or record.get("requires_dist") or ())
            if file := CONDA_FILE.fullmatch(url):
                # A library of conda's may share its name with a wheel that has other version numbers.
                is_python = file[1] == "python" or "python" in needs
                yield _Locked(pypi_name(file[1]), file[2] if is_python else None, needs, platforms=here)
            elif "name" in record:
                version = record["version"] if url.startswith("http") else None
                yield _Locked(canonicalize_name(record["name"]), version, needs, platforms=here)


_READERS: dict[str, Callable[[str, Path], Iterator[_Locked]]] = {
    "uv.lock": _of_uv,
    "poetry.lock": _of_poetry,
    "pdm.lock": _of_poetry,
    "pixi.lock": _of_pixi,
    "pipfile.lock": _of_pipenv,
}
