"""Which modules to import, in order to learn whether a package works."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from gpuenv.install.installed.packages import InstalledPackage, text_of
from gpuenv.lock.package_settings import operation_of
from gpuenv.tables import settings

_COMPILED = re.compile(r"\.(cpython-[\w-]+|abi3)\.so$")
_MOST_TOP_LEVEL = 4


@dataclass(frozen=True)
class Module:
    name: str
    package: InstalledPackage
    is_main: bool
    """Whether the package is of no use without it. Any other may be an optional part."""


def is_product(path: str) -> bool:
    """Return whether a path within a package is neither among its tests or examples, nor a script for its build."""
    return not any(re.fullmatch(settings("doctor")["not_product"], part) for part in path.split("/"))


def _public(names: Iterable[str]) -> list[str]:
    paths = (name for name in names if is_product(name))
    return sorted(path.replace("/", ".") for path in paths if re.fullmatch(r"[a-zA-Z]\w*(/[a-zA-Z]\w*)*", path))


def _outermost(files: list[str], folders: set[str]) -> set[str]:
    """Return the packages and modules that are inside no other package. They may be below a namespace."""
    inside = tuple(f"{folder}/" for folder in folders)
    single = {
        file.partition(".")[0] for file in files if "/" not in file and (file[-3:] == ".py" or _COMPILED.search(file))
    }
    return single | {folder for folder in folders if not folder.startswith(inside)}


def modules_of(package: InstalledPackage, path: Sequence[str]) -> list[Module]:
    """Return a package's top-level modules, and those of its subpackages that hold compiled code.

    The compiled parts are what breaks beside another NumPy, and `import scipy` loads none of them.
    `path` is Python's, in which a .pth file may have put one of the package's own folders.
    """
    sites = sorted((f"{folder}/" for folder in path), key=len, reverse=True)
    below = (next((file.removeprefix(site) for site in sites if file.startswith(site)), "") for file in package.files)
    files = list(filter(None, below))
    folders = {os.path.dirname(file) for file in files if file.endswith("/__init__.py")}
    tops = _public(_outermost(files, folders) if files else text_of(package.record / "top_level.txt").split())
    named = [top for top in tops if canonicalize_name(top) == package.name]
    main = named or (tops if len(tops) == 1 else [])
    tops = main or tops[:_MOST_TOP_LEVEL]
    compiled = [file for file in files if _COMPILED.search(file) and is_product(file)]
    starts = [top.replace(".", "/") + "/" for top in tops]
    parts = {s + file.removeprefix(s).partition("/")[0] for s in starts for file in compiled if file.startswith(s)}
    known = [*operation_of(package.name).get("imports", ()), *settings("doctor")["imports"].get(package.name, ())]
    listed = [name for name in known if {name.replace(".", "/") + end for end in (".py", "/__init__.py")} & set(files)]
    names = dict.fromkeys([*tops, *listed, *_public(parts & folders)])
    return [Module(name, package, name in main) for name in names]
