"""`gpuenv kernel`: the entry by which Jupyter starts an environment, activated."""

from __future__ import annotations

import json
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuenv.errors import InputError
from gpuenv.files import short_digest, write_atomically
from gpuenv.install.environment import DEFAULT_PREFIX, Environment, prefix_flag
from gpuenv.runtime.location import is_same, jupyter_kernels, original_link, read_record, shown_path, site_packages
from gpuenv.runtime.setup.activation import ENTRY
from gpuenv.workspace.finding import SUBFOLDER

_SPEC = "kernel.json"
# The paths are arguments, so the shell never reads them as commands. `exec` lets Jupyter's signals reach Python.
_ACTIVATE_AND_RUN = '. "$0" && exec "$@"'


@dataclass(frozen=True)
class Kernel:
    name: str
    display_name: str
    folder: Path
    """Where Jupyter finds it."""
    prefix: Path


def register_kernel(
    prefix: Path | str = DEFAULT_PREFIX,
    *,
    name: str | None = None,
    display_name: str | None = None,
    force: bool = False,
) -> Kernel:
    """Give this user's Jupyter a kernel for an environment. It follows PREFIX through every later install.

    Only `force` replaces a kernel of that name that starts something else.
    """
    environment = Environment.at(prefix)
    if not (environment.prefix / ENTRY).is_file():
        raise InputError(f"{prefix} was not made by gpuenv. For its kernel, run its `python -m ipykernel install`.")
    site = site_packages(environment.prefix)
    if not (site / "ipykernel_launcher.py").is_file():
        flag = "" if Path(prefix).parts[-2:] == DEFAULT_PREFIX.parts else prefix_flag(Path(prefix))
        raise InputError(f"{prefix} has no ipykernel, which a kernel needs. Add it with: gpuenv add ipykernel{flag}")
    link, shown = _link(environment.prefix), shown_path(environment.prefix)
    folder = _folder(name, link)
    earlier = read_record(folder / _SPEC)
    owner = _prefix_of(earlier)
    is_own = bool(owner and is_same(owner, shown))
    if (folder / _SPEC).exists() and not (is_own or force or (owner and not owner.exists())):
        raise InputError(
            f"The kernel {folder.name} in {folder.parent} starts {owner or 'something else'}. "
            "Choose another name with --name, or replace it with --force."
        )
    # What the user has added to the file, such as `env`, stays.
    spec = {"display_name": f"{_title(link)} (gpuenv)", "language": "python", **(earlier if is_own else {})}
    spec |= {"display_name": display_name} if display_name else {}
    python = [str(shown / "bin/python"), "-Xfrozen_modules=off", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec["argv"] = ["bash", "-c", _ACTIVATE_AND_RUN, str(shown / ENTRY), *python]
    spec.setdefault("metadata", {"debugger": (site / "debugpy").is_dir()})
    write_atomically(folder / _SPEC, json.dumps(spec, indent=1) + "\n")
    for logo in site.glob("ipykernel/resources/logo-*"):
        shutil.copyfile(logo, folder / logo.name)
    return Kernel(folder.name, spec["display_name"], folder, shown)


def remove_kernel(prefix: Path | str = DEFAULT_PREFIX, *, name: str | None = None) -> Kernel:
    """Remove the kernel of that name, or else the environment's default one. The environment itself may be gone."""
    link = _link(Path(prefix))
    folder = _folder(name, link)
    if not (folder / _SPEC).exists():
        raise InputError(f"There is no kernel {folder.name} in {folder.parent}. Name one with --name.")
    spec = read_record(folder / _SPEC)
    if not (owner := _prefix_of(spec)):
        raise InputError(f"gpuenv did not make {folder}. To remove it, run: jupyter kernelspec remove {folder.name}")
    if not name and owner.exists() and not is_same(owner, link):
        raise InputError(f"The kernel {folder.name} is that of {owner}. To remove it, pass --name {folder.name}.")
    for path in (folder / _SPEC, *folder.glob("logo-*")):
        path.unlink()
    if not any(folder.iterdir()):
        folder.rmdir()
    return Kernel(folder.name, str(spec.get("display_name", "")), folder, owner)


def _link(prefix: Path) -> Path:
    """Return PREFIX as it was installed, by whatever path it was named."""
    return original_link(prefix) or Path(os.path.abspath(prefix))


def _title(link: Path) -> str:
    """Return the name of the project's folder, or of a PREFIX that the user chose."""
    folder = link.parent.parent if link.parts[-2:] == DEFAULT_PREFIX.parts else link
    return folder.parent.name if folder.name == SUBFOLDER else folder.name


def _folder(name: str | None, link: Path) -> Path:
    """Return a kernel's folder. A notebook holds the name, so the default is the same in everybody's checkout."""
    if name is None:
        words = re.findall(r"[a-z0-9._]+", _title(link).lower())
        name = "-".join(["gpuenv", *(words or [short_digest(ascii(_title(link)))])])
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name):
        raise InputError(
            f"{name!r} cannot name a kernel. Begin with an ASCII letter or a digit, and use only those, `.`, `_` and "
            "`-`. --display-name takes any text."
        )
    return jupyter_kernels() / name.lower()


def _prefix_of(spec: dict[str, Any]) -> Path | None:
    """Return the environment that a kernel starts, if gpuenv registered it."""
    match spec.get("argv"):
        case [_, "-c", script, str(entry), *_] if script == _ACTIVATE_AND_RUN:
            return Path(entry).parent
    return None
