"""Rules for a requirement that an installer cannot meet, or that a package checks when it runs."""

from __future__ import annotations

import re

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuenv.diagnose.log.owners import Scene, listed_owners, owner_of_module
from gpuenv.diagnose.log.patterns import Hit
from gpuenv.diagnose.log.rules.reading import Reading, caller_values, known_package
from gpuenv.model.names import pypi_name
from gpuenv.tables import records


def by_bound(hit: Hit, scene: Scene) -> Reading | None:
    """Take the range of versions that a package asks of another when it is imported."""
    name = pypi_name(hit.values["package"].lower())
    package = known_package(name)
    if "bound" in hit.values:
        bound = re.sub(r"[^\w.<>=!~*]+", ",", re.sub(r"(?<=[<>=]) +|\band\b", "", hit.values["bound"])).strip(",.")
    else:
        is_ceiling = re.search(r"(?:or|and) (?:less|lower|older|earlier|below)", hit.values["match"].lower())
        release = hit.values["release"].split(".")
        bound = f"<{'.'.join([*release[:-1], str(int(release[-1]) + 1)])}" if is_ceiling else f">={'.'.join(release)}"
    try:
        spec = f"{package}{SpecifierSet(bound)}"
    except InvalidSpecifier:
        return None
    values = {"spec": spec, "provider": package or ""} | caller_values(scene, name)
    return Reading("import-time-bound", values, general=True) if package else None


def by_requirement(hit: Hit, scene: Scene) -> Reading:
    """Take the requirement for which an installer found no file."""
    name, pin = pypi_name(hit.values["package"].lower()), re.search(r"==(\d+(?:\.\d+)*)", hit.values.get("pin", ""))
    bounds = re.findall(r"(?:[<>]=?|~=(?=\d+\.\d))\d+(?:\.\d+)*", hit.values.get("pin", ""))
    owner = listed_owners().get(name)
    is_solved = owner.is_solved and not owner.plain if owner else records(f"packages/{name}")
    spec = {"spec": f"{name}=={pin[1]}" if pin else name + ",".join(bounds)} if is_solved else {}
    # Where pip lists no release at all, another index would not help: none is for this Python.
    local = {"if_local": ""} if "+" in hit.values.get("pin", "") and not scene.shows("from versions: none") else {}
    return Reading("conflicting-pins", {"if_no_wheel": ""} | local | spec, general=True)


def by_channel(hit: Hit, scene: Scene) -> Reading:
    """Say where else to look for a package that conda's channels lack."""
    owner = owner_of_module(hit.values["package"])
    advice = owner.windows if owner and scene.systems <= {"windows"} else ""
    if "WSL" in advice and scene.systems:
        return Reading("unsupported-platform")
    on_windows = f"If this is Windows: {advice}." if advice else ""
    return Reading("conflicting-pins", {"if_channel": "", "on_windows": on_windows})
