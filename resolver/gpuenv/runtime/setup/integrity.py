"""Whether an environment still holds the packages of its lock."""

from pathlib import Path
from typing import Any, Dict

from ..location import site_packages
from .contents import canonical_name, comparable_version


def holds_packages(prefix: Path, expected: Dict[str, Any]) -> bool:
    """Return False once pip or conda has removed or replaced a package. Packages that were added do not count.

    `expected` has the versions of the `conda` and `pip` packages by their names, and as `not_from_pip` the frameworks
    that conda supplies. conda's record of those stays when pip writes over them.
    """
    wheels = {}
    for folder in site_packages(prefix).glob("*.dist-info"):
        name, _, version = folder.stem.partition("-")
        installer = folder / "INSTALLER"
        if installer.exists() and installer.read_bytes().strip() in (b"pip", b"uv"):
            wheels[canonical_name(name)] = comparable_version(version)
    conda = {record.name.rpartition("-")[0] for record in prefix.glob("conda-meta/*.json")}
    return (
        wheels.keys().isdisjoint(expected["not_from_pip"])
        and all(wheels.get(name) == comparable_version(version) for name, version in expected["pip"].items())
        and all(f"{name}-{version}" in conda for name, version in expected["conda"].items())
    )
