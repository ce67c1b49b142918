"""What a source package says of itself without being run: its setup.py would import torch."""

from __future__ import annotations

import json
import re
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuenv.backends.cache import Entry
from gpuenv.errors import InputError
from gpuenv.files import read_input
from gpuenv.runtime.setup.contents import file_sha256
from gpuenv.tables import tomllib

_METADATA = re.compile(r"[^/]+/(PKG-INFO|(?:src/)?[^/]+\.egg-info/requires\.txt|pyproject\.toml)")
# The environment has these from conda, in the versions that its torch can use.
_PROVIDED = ("pip", "setuptools", "wheel", "ninja")


@dataclass(frozen=True)
class Metadata:
    name: str
    requires: tuple[Requirement, ...]
    """For running and for building, since it is built in the environment that it runs in."""
    requires_python: str


def of_archive(path: Path) -> Metadata:
    """Return what a source archive says of itself. That is cached, since finding it means unpacking all the rest."""
    cached = Entry("source-metadata", f"stated in {file_sha256(path)} {path.name}")
    if not (text := cached.read()):
        found = _read_archive(path)
        cached.write_unless_secret(
            text := json.dumps([found.name, list(map(str, found.requires)), found.requires_python])
        )
    name, requires, python = json.loads(text)
    return Metadata(name, tuple(map(Requirement, requires)), python)


def _read_archive(path: Path) -> Metadata:
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
        try:
            for name, content in archive_files(path, _METADATA.fullmatch):
                Path(folder, Path(name).name).write_bytes(content)
        except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
            raise InputError(f"{path.name} is not a source archive: {error}.") from error
        return of_folder(Path(folder), path.name)


def archive_files(path: Path, wanted: Callable[[str], object]) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each wanted file of a source archive."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            yield from ((name, archive.read(name)) for name in filter(wanted, archive.namelist()))
        return
    with tarfile.open(path) as tar:
        for member in tar:
            if wanted(member.name) and member.isfile() and (file := tar.extractfile(member)):
                yield member.name, file.read()


def _pyproject(folder: Path) -> dict[str, Any]:
    path = folder / "pyproject.toml"
    return tomllib.loads(read_input(path, "project file").decode("utf-8-sig")) if path.exists() else {}


def as_package_name(name: str) -> str:
    """Return any text, such as a folder's name, as a package's name."""
    return re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-").lower() or "extension"


def of_folder(folder: Path, label: str = "") -> Metadata:
    """Return what a source tree says of itself. `label` stands for its name if the folder's own says nothing."""
    from importlib.metadata import PathDistribution

    name = label = label or folder.name
    python, lines = "", []
    if infos := [*folder.glob("PKG-INFO"), *folder.glob("*.egg-info/PKG-INFO")]:
        distribution = PathDistribution(infos[0].parent)
        name, lines = distribution.metadata["Name"], list(distribution.requires or ())
        python = (distribution.metadata.get_all("Requires-Python") or [""])[0]
    try:
        document = _pyproject(folder)
        project = document.get("project", {})
        requires = list(map(Requirement, project.get("dependencies", lines)))
        building = map(Requirement, document.get("build-system", {}).get("requires", ()))
        # A build requirement on torch is for an isolated build, and says nothing of the torch to run with.
        requires += (r for r in building if canonicalize_name(r.name) not in (*_PROVIDED, "torch"))
        name = as_package_name(project.get("name", name))
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"The metadata of {label} (pyproject.toml or PKG-INFO) cannot be read: {error}") from error
    return Metadata(name, tuple(requires), project.get("requires-python", python))
