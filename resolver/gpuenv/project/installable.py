"""Whether a folder is a package that is installed with its project, and what it is built with. Nothing is run."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from gpuenv.errors import InputError
from gpuenv.files import read_text
from gpuenv.model.origin import Origin
from gpuenv.model.request import name_of
from gpuenv.project.checkout import is_package, package_name
from gpuenv.project.formats.python_values import Text
from gpuenv.project.formats.setuptools_files import arguments_of
from gpuenv.project.formats.toml_document import pyproject_entry
from gpuenv.tables import settings

_OTHER_BUILD_FILES = ("setup.py", "hatch.toml")


def can_be_installed(folder: Path) -> bool:
    """Return whether a folder is installed if a line asks for it. uv and Poetry let a project say that it never is."""
    switches = (pyproject_entry(folder, "tool", *keys) for keys in (("uv", "package"), ("poetry", "package-mode")))
    return is_package(folder) and not any(switch is False for switch in switches)


def declares_build(folder: Path) -> bool:
    """Return whether a folder's pyproject.toml says that it is to be built."""
    return bool(pyproject_entry(folder, "build-system") or pyproject_entry(folder, "tool", "uv", "package"))


def installs_itself(folder: Path) -> bool:
    """Return whether a project's own folder is installed though no line asks for it."""
    return can_be_installed(folder) and (declares_build(folder) or os.path.isfile(folder / "setup.py"))


def shows_its_code(folder: Path) -> bool:
    """Return whether a folder has the module that its back end looks for, or settings that say what else to take."""
    if not (back_end := _back_end(folder)) or any(os.path.isfile(folder / name) for name in _OTHER_BUILD_FILES):
        return True
    if any(pyproject_entry(folder, "tool", *key.split(".")) for key in back_end["settings"]):
        return True
    # The name's parts may also be a namespace and its package.
    name = (package_name(folder) or "").replace("-", "[_./]")
    module = re.compile(rf"([^/]+/)?{name}(\.py|/__init__\.py)?", re.IGNORECASE)
    paths = (path for pattern in ("*", "src/*", "src/*/*", "*/*/__init__.py") for path in folder.glob(pattern))
    return any(module.fullmatch(str(path.relative_to(folder))) for path in paths)


def has_nothing_to_build(folder: Path) -> bool:
    """Return whether a folder's back end is sure to find no code, as when Poetry only keeps its dependencies."""
    return not (_back_end(folder).get("searches") or shows_its_code(folder))


def _back_end(folder: Path) -> dict[str, Any]:
    name = str(pyproject_entry(folder, "build-system", "build-backend") or "setuptools")
    return dict(settings("projects")["back_ends"].get(name.partition(".")[0], {}))


def build_tools(folder: Path) -> list[Requirement]:
    """Return what a folder says that it is built with. One that does not say is built with setuptools."""
    try:
        tools = list(map(Requirement, pyproject_entry(folder, "build-system", "requires") or ["setuptools"]))
    except (ValueError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise Origin(folder / "pyproject.toml").error(f"`build-system.requires` cannot be read: {cause}.") from None
    # Poetry's first back end is now another name for poetry-core's, which needs none of Poetry's dependencies.
    tools = [Requirement("poetry-core") if name_of(tool) == "poetry" else tool for tool in tools]
    return [*tools, *_setup_requires(folder / "setup.cfg"), *_setup_requires(folder / "setup.py")]


def _setup_requires(path: Path) -> list[Requirement]:
    with suppress(InputError, ValueError):
        value = arguments_of(read_text(path, "project file"), path).get("setup_requires", [])
        entries = value if isinstance(value, list) else [value]
        return [Requirement(entry.text.strip()) for entry in entries if isinstance(entry, Text) and entry.text.strip()]
    return []
