"""What changed between two locks."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gpuenv.lock.lock import Lock
from gpuenv.model.names import pypi_name


@dataclass(frozen=True)
class Difference:
    name: str
    before: str | None
    after: str | None
    """None where a lock lacks the package."""
    part: str = ""
    """The label of the part, unless it is the first."""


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
    """Return what differs between two locks, part by part. A part that only one of them has is a single entry."""
    old, new = ({part.label: part for part in lock.parts} for lock in (before, after))
    if len(old) == len(new) == 1:
        return _in_part(before, after)
    found = []
    for label in new | old:
        if label in old and label in new:
            name = label * (label != after.label)
            found += [replace(each, part=name) for each in _in_part(old[label], new[label])]
        else:
            sizes = (f"({len(parts[label].packages)} packages)" if label in parts else None for parts in (old, new))
            found.append(Difference(f"the part for {label}", next(sizes), next(sizes)))
    return found


def _in_part(before: Lock, after: Lock) -> list[Difference]:
    """Return the packages that differ between two parts, with those that were asked for first."""
    old, new = _entries(before), _entries(after)
    asked = {"python", *before.names(), *after.names()}
    found = []
    for name in sorted(old.keys() | new.keys(), key=lambda name: (name not in asked, name)):
        was, now = old.get(name), new.get(name)
        if was != now:
            same_version = bool(was and now and was[0] == now[0])
            texts = [pair and " ".join(pair[: 1 + same_version]) for pair in (was, now)]
            found.append(Difference(name, texts[0], texts[1]))
    return found
