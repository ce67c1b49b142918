"""What a rule finds in a message, and how it names the packages concerned."""

from __future__ import annotations

import re
from collections.abc import Mapping
from difflib import SequenceMatcher
from typing import NamedTuple

from gpuenv.diagnose.log.owners import Scene, listed_owners, owner_of_module
from gpuenv.model.names import pypi_name
from gpuenv.tables import rows

_ALIKE = 0.82


class Reading(NamedTuple):
    cause: str
    values: Mapping[str, str] = {}
    """What the cause's summary and fix may use. Under `spec` is a requirement that the fix adds."""
    general: bool = False
    """Whether it gives way to any signature that knows the same line."""
    is_certain: bool = False
    """Whether a table settles it, so that it is no guess even if its signature is one."""
    card: str = ""
    """What the card may do to the cause, as in a signature."""


def dated_reading(name: str, package: str, versions: str) -> Reading:
    """Return the reading for a name that only a range of a package's releases has, such as `<2.0`."""
    values = {"missing": name, "provider": package, "edge": versions.lstrip("<>="), "spec": package + versions}
    return Reading("api-removed" if "<" in versions else "dependency-too-old", values)


def caller_values(scene: Scene, provider: str) -> dict[str, str]:
    """Return the installed package whose code used a module of another, if the traceback shows one."""
    module = next((module for module in scene.callers if module != provider.lower()), None)
    # Triton is torch's own dependency, whoever else is on the way.
    module = module or ("torch" if provider == "triton" else None)
    package = package_of_module(module) if module else None
    return ({"caller": package or module} if module else {}) | ({"caller_on_pypi": package} if package else {})


def package_of_module(module: str) -> str | None:
    from gpuenv.project.code.modules import package_of

    return owner.name if (owner := owner_of_module(module)) else package_of(module)


def known_package(word: str) -> str | None:
    """Return the package that a message means by its name, its module's name or its title."""
    name = pypi_name(word.lower())
    if any(row["package"] == name for row in rows("modules")):
        return name
    titled = (owner.name for owner in listed_owners().values() if re.fullmatch(owner.marks, name.replace("-", "")))
    return package_of_module(name.replace("-", "_")) or next(titled, None)


def is_misspelt(name: str, scene: Scene) -> bool:
    """Return whether the user's own code has a name for which Python offers one that is nearly the same."""
    offered = re.search(r"did you mean:? '(\w+)'", scene.message)
    is_own = scene.frames and not scene.caller
    return bool(offered and is_own and SequenceMatcher(None, name.lower(), offered[1]).ratio() > _ALIKE)
