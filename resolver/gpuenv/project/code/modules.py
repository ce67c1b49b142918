"""Which package has a module, going by data/tables/modules.csv and data/modules.toml."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from gpuenv.backends.index.http import Http
from gpuenv.backends.index.modules import newest_file, published_modules
from gpuenv.backends.uv.families import plain_name
from gpuenv.tables import rows, settings


def is_standard(module: str) -> bool:
    """Return whether a module is part of some release of Python."""
    top = module.partition(".")[0]
    return top in sys.stdlib_module_names or top in _other_standard_modules()


@cache
def _other_standard_modules() -> set[str]:
    ranges = settings("versioned")["python"]["python"].values()
    return {*settings("modules")["standard"], *(name for names in ranges for name in names if "." not in name)}


@cache
def _table() -> dict[str, list[str]]:
    """Return the packages that have each module. The first is the one to install."""
    data, found = settings("modules"), defaultdict[str, list[str]](list)
    for module, packages in data["packages"].items():
        found[module] += packages
    for name, recipe in settings("addons").items():
        for module in recipe["imports"]:
            found[module.partition(".")[0]].append(name)
    for row in rows("modules"):
        for module in row["modules"].split():
            found[module].append(row["package"])
    return {module: list(dict.fromkeys(packages)) for module, packages in found.items()}


def _prefixes(module: str) -> Iterator[str]:
    """Yield a dotted name and then each that it starts with, the longest first."""
    while module:
        yield module
        module = module.rpartition(".")[0]


def is_known(module: str) -> bool:
    """Return whether a module is that of a published project, on PyPI or not."""
    return bool(packages_with(module) or why_not_installed(module))


def packages_with(module: str) -> list[str]:
    """Return the packages that are known to have a module."""
    return next((_table()[name] for name in _prefixes(module) if name in _table()), [])


def package_of(module: str) -> str | None:
    """Return the package to install for a dotted module, or None if none is known to be the right one."""
    return None if why_not_installed(module) or is_standard(module) else next(iter(packages_with(module)), None)


def why_not_installed(module: str) -> str | None:
    """Return why no package is installed for a well-known module, as a clause, if that is so."""
    reasons: dict[str, str] = settings("modules")["not_installed"]
    return next((reasons[name] for name in _prefixes(module) if name in reasons), None)


def also_needed(module: str) -> list[str]:
    """Return the specs of what a module needs, although its package does not say so."""
    return [spec for name in _prefixes(module) for spec in settings("modules")["also_needs"].get(name, ())]


def supplies(package: str, module: str) -> bool:
    """Return whether a package is known to have a module, for whichever CUDA it is."""
    return not {package, plain_name(package)}.isdisjoint(packages_with(module))


def is_measured(package: str) -> bool:
    """Return whether the table's row for a package, if it has one, was read from the package's own files."""
    return all(row["release"] for row in rows("modules") if row["package"] == package)


def is_confirmed(package: str, module: str, http: Http) -> bool:
    """Return whether the table's word that a package has a module rests on the package's own files.

    For a row that was not read from them, they are looked at now.
    """
    if is_measured(package):
        return True
    file = newest_file(package, http)
    published = published_modules(file, http) if file else ()
    return module.partition(".")[0] in {each.partition(".")[0] for each in published}


def confirmed_package_of(module: str, http: Http) -> str | None:
    """Return the package to install for a module, if that is confirmed."""
    package = package_of(module)
    return package if package and is_confirmed(package, module, http) else None
