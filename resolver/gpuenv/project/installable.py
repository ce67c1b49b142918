"""Whether a folder is a package that is installed with its project, and what it is built with. Nothing is run."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from packaging.requirements import Requirement

from gpuenv.errors import InputError
from gpuenv.files import read_text
from gpuenv.model.origin import Origin
from gpuenv.model.request import name_of
from gpuenv.project.checkout import is_package
from gpuenv.project.formats.python_values import Text
from gpuenv.project.formats.setuptools_files import arguments_of
from gpuenv.project.formats.toml_document import pyproject_entry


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
