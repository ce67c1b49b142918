"""Reading one requirement, in pip's syntax or conda's."""

from __future__ import annotations

import re
from urllib.parse import parse_qs, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuenv.model.origin import Origin
from gpuenv.project.scan import Kind, Scan

_LOCATION = re.compile(r"[a-z+]+://|file:|git\+|[.~/$]|[A-Za-z]:[\\/]|[^\s@;<>=]*(?:[\\/]|\.(?:whl|tar\.gz|zip)$)")
CONDA_FILE = re.compile(r"\S+/([^/]+)-([^-/]+)-([^-/]+)\.(?:conda|tar\.bz2)(?:#\S*)?")
# What `conda list --export`, `conda list` and `pip list` print.
_CONDA_LINE = re.compile(r"(?:\S+::)?[\w.-]+\s*=\s*[\w.*+!]+(?:=[\w.*+<>]+)?|[\w.-]+\s+\d\S*\s+[\w.<>+]+(?:\s+\S+)?")
# Before 20.3, pip took any word for a version, and pages of links named their wheels so:
# `mmcv-full==latest+torch1.6.0+cu101`, or `==1.1.5+torch1.6.0+cu101`.
_LEGACY_PIN = re.compile(
    r"(?P<name>[\w.-]+)\s*(?:==\s*latest[\w.+]*|(?P<version>==\s*[\d.]+)(?:\+[\w.]+){2,})\s*(?P<marker>;.*)?"
)
_TABLE_ROW = re.compile(r"([\w.-]+)\s+(\d[\w.+!]*)")


def add_pip(scan: Scan, text: str, origin: Origin, kind: Kind = Kind.PIP) -> None:
    if CONDA_FILE.fullmatch(text) or (kind == Kind.PIP and _CONDA_LINE.fullmatch(text)):
        add_conda(scan, text, origin)
        return
    if _LOCATION.match(text):
        location, _, marker = re.sub(r" ;(?=\S)", "; ", text).partition("; ")
        egg = parse_qs(location.partition("#")[2]).get("egg")
        if not egg:
            extras = location.partition("[")[2]
            scan.add_location(location.strip() + (marker and f" ; {marker.strip()}"), extras, origin)
            return
        location = re.sub(r"egg=[^&]*&?", "", location.strip()).rstrip("#&")
        name = re.sub(r"(==|-)\d.*", "", egg[0])
        text = f"{name} @ {location if '://' in location else 'file:' + location}" + (marker and f" ; {marker}")
    elif row := _TABLE_ROW.fullmatch(text):
        text = f"{row[1]}=={row[2]}"
    elif legacy := _LEGACY_PIN.fullmatch(text):
        with scan.with_fields(needs_torch_build="+torch" in text):
            add_pip(scan, legacy["name"] + (legacy["version"] or "") + (legacy["marker"] or ""), origin, kind)
        return
    try:
        # pip took `>=1.2.*` for years, and published files have it.
        requirement = Requirement(re.sub(r"([<>]=?\s*[\d.]+?)\.\*", r"\1", text))
        urlsplit(requirement.url or "")
    except (InvalidRequirement, ValueError, RecursionError) as error:
        cause = str(error).partition("\n")[0]
        raise origin.error(f"{text[:80]!r} is not a requirement. {cause}.") from None
    requirement.name = canonicalize_name(requirement.name)
    requirement.extras = {canonicalize_name(extra) for extra in requirement.extras}
    requirement.specifier = SpecifierSet(",".join(sorted(str(part).lower() for part in requirement.specifier)))
    scan.add(kind, str(requirement), origin)


def add_conda(scan: Scan, text: str, origin: Origin) -> None:
    from rattler import MatchSpec
    from rattler.exceptions import InvalidMatchSpecError

    if file := CONDA_FILE.fullmatch(text):
        text = "=".join(file.groups())
    channel, _, text = text.replace("<develop>", "dev_0").replace("<pip>", "pypi_0").rpartition("::")
    if channel:
        scan.add(Kind.CHANNEL, channel, origin)
    # The fourth column of `conda list` is the channel.
    text = " ".join(text.split()[:3]) if _CONDA_LINE.fullmatch(text) else text
    try:
        spec = MatchSpec(text)
    except InvalidMatchSpecError as error:
        raise origin.error(f"{text[:80]!r} is not a conda package's name and version: {error}.") from None
    name = re.match(r"[\w.-]+", text.strip())
    if not name or "/" in text:
        raise origin.error(f"{text[:80]!r} is not a conda package's name and version.")
    parts = [name[0], spec.version or ("*" if spec.build else None), spec.build]
    scan.add(Kind.CONDA, " ".join(str(part) for part in parts if part).lower(), origin)
