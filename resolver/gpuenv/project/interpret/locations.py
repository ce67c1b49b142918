"""The repositories, archives and folders that a project names."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

from gpuenv.backends.source_metadata import of_folder
from gpuenv.files import read_input
from gpuenv.model.origin import shown
from gpuenv.model.request import name_of
from gpuenv.model.urls import filename_of, repository_of
from gpuenv.project.interpret.draft import Draft, GitLine
from gpuenv.project.interpret.sources import SOURCES_FLAG
from gpuenv.project.scan import Line, beside
from gpuenv.project.specs.parsing import is_framework_part
from gpuenv.tables import settings


def read_location(
    location: str, requirement: Requirement | None, line: Line, draft: Draft, *, fetch: bool
) -> Requirement | None:
    """Add a path or URL to the draft, or return the requirement that is to be read in its place."""
    pin, remote = _wheel_pin(location), _is_remote(location)
    name = name_of(pin) if pin else name_of(requirement) if requirement else None
    path, url = _local_path(location), _public_url(location)
    if "\0" in path:
        raise line.origin.error(f"{location[:80]!r} is not a path.")
    if pin and name and not (remote or is_framework_part(name)) and os.path.isfile(beside(line.origin, path)):
        # PyPI's package of that name may be anybody's.
        draft.leave_out(line, "a wheel on one machine cannot be locked")
        return None
    if pin and name and (is_framework_part(name) or not remote):
        draft.put_aside(line, "a wheel's address only says which release was meant")
        return pin
    if (name or repository_of(location).rpartition("/")[2]) == "apex" or re.search("/apex/?$", path):
        draft.put_aside(line, "gpuenv picks the revision of NVIDIA's apex that builds with this torch")
        return Requirement("apex")
    is_gone = not remote and not os.path.exists(path) and re.search(settings("projects")["build_folders"], path)
    if name and (is_framework_part(name) or is_gone):
        draft.put_aside(line, "it only says where the package was built")
        return Requirement(name)
    if remote and url and fetch:
        if name:
            extras = f"[{','.join(sorted(requirement.extras))}]" if requirement and requirement.extras else ""
            draft.add(Requirement(f"{name}{extras} @ {url}"), line)
        else:
            draft.unnamed.append(replace(line, text=url))
    elif remote and url:
        draft.leave_out(line, "it comes from outside PyPI", SOURCES_FLAG)
        draft.git_lines += [GitLine(url, requirement, draft.left_out[-1])] * url.startswith("git+http")
    elif remote:
        draft.leave_out(line, "it cannot be fetched without a login; clone it", "--build DIR")
    elif _is_absolute(path) and not os.path.exists(os.path.expanduser(path)):
        draft.change(line, name or path, None, "that is a path on another machine")
    else:
        _read_folder(beside(line.origin, os.path.expanduser(path)), line, draft)
    return None


def _read_folder(folder: Path, line: Line, draft: Draft) -> None:
    draft.folders.setdefault(folder.resolve(), line)
    if is_extension(folder):
        folders = {of_folder(folder.resolve()).name: folder.resolve()} | draft.request.folders
        draft.request = replace(draft.request, folders=folders)
    if folder.resolve() not in draft.request.folders.values():
        absent = "" if os.path.exists(folder) else ", missing from this checkout"
        draft.leave_out(line, f"the project's own code{absent}", build_flag(folder))


def build_flag(folder: Path) -> str:
    return f"--build {shlex.quote(os.path.join('.', shown(folder)).removesuffix('/.'))}"


def _wheel_pin(location: str) -> Requirement | None:
    """Return `name==version` if the location is that of a wheel."""
    try:
        name, version, _, _ = parse_wheel_filename(filename_of(location.replace("\\", "/")).replace("%2B", "+"))
    except ValueError:
        return None
    return Requirement(f"{name}=={version}")


def _is_remote(location: str) -> bool:
    return "://" in location and not location.startswith("file:")


def _public_url(url: str) -> str | None:
    """Return the URL in a form that anybody can fetch and that can be locked, or None if it has none."""
    # Hosts have closed the unencrypted git:// port.
    url = re.sub(r"^(git\+)?git://", "git+https://", url)
    return url if re.match(r"(git\+)?https?://|git\+file://", url) and "${" not in url else None


def _local_path(location: str) -> str:
    path = unquote(urlsplit(location).path) if location.startswith("file:") else location
    return path.partition("[")[0].partition("#")[0]


def _is_absolute(path: str) -> bool:
    return bool(re.match(r"[/~]|[A-Za-z]:[\\/]", path))


def is_extension(folder: Path) -> bool:
    """Return whether a folder's setup.py compiles CUDA code against torch."""
    return os.path.isfile(folder / "setup.py") and b"CUDAExtension" in read_input(folder / "setup.py", "build script")
