"""What changed between two locks."""

from __future__ import annotations

from dataclasses import dataclass

from gpuenv.lock.lock import Lock
from gpuenv.model.names import pypi_name


@dataclass(frozen=True)
class Difference:
    name: str
    before: str | None
    after: str | None
    """None where a lock lacks the package."""


def _entries(lock: Lock) -> dict[str, tuple[str, str]]:
    """Return each package's version by name, with what tells apart two files of that version."""
    entries = {
        source.name: (source.version, f"from source {(source.sha256 or '')[:8]}") for source in lock.source_builds
    }
    for package in lock.packages:
        # A conda package and a wheel may share a name, and both be there.
        name = pypi_name(package.name) if "python" in package.dependencies else package.name
        name += " (wheel)" * (name in entries)
        entries[name] = package.version, package.build if package.manager == "conda" else f"wheel {package.sha256[:8]}"
    return entries


def differences(before: Lock, after: Lock) -> list[Difference]:
    """Return the packages that differ between two locks, with those that were asked for first."""
    old, new = _entries(before), _entries(after)
    asked = {"python", *before.names(), *after.names()}
    found = []
    for name in sorted(old.keys() | new.keys(), key=lambda name: (name not in asked, name)):
        was, now = old.get(name), new.get(name)
        if was != now:
            same_version = bool(was and now and was[0] == now[0])
            found.append(Difference(name, *(pair and " ".join(pair[: 1 + same_version]) for pair in (was, now))))
    return found
