"""What can still be read from a lock that was merged, edited or damaged."""

from __future__ import annotations

import json
import re
import textwrap
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from gpuenv.errors import InputError
from gpuenv.files import merge_sides, read_text
from gpuenv.lock.file import MALFORMED, parse_lock
from gpuenv.lock.lock import Lock
from gpuenv.lock.metadata import target_from_json
from gpuenv.lock.shapes import FACTS, check_shape
from gpuenv.model.brief import Brief
from gpuenv.model.machine.target import Target
from gpuenv.model.request import Request
from gpuenv.model.urls import is_url


@dataclass(frozen=True)
class Recovered:
    """What an earlier lock says. A merge conflict has an entry for each side."""

    briefs: tuple[Brief, ...] = ()
    """What was asked for. Empty if any part of that cannot be read."""
    targets: tuple[Target, ...] = ()
    """Empty if any of them cannot be read."""
    locks: tuple[Lock, ...] = ()
    """The sides that are whole enough to take versions from."""

    @classmethod
    def of(cls, lock: Lock) -> Recovered:
        return cls((lock.brief or Brief(given=lock.request),), lock.targets, (lock,))

    @property
    def lock(self) -> Lock | None:
        """The first side, with the packages that only the others have."""
        if not self.locks:
            return None
        packages = {(p.manager, p.name): p for lock in reversed(self.locks) for p in lock.packages}
        sources = {source.name: source for lock in reversed(self.locks) for source in lock.source_builds}
        return replace(self.locks[0], packages=tuple(packages.values()), source_builds=tuple(sources.values()))


def recover(path: Path) -> Recovered:
    """Read each of gpuenv's facts on its own, so that damage elsewhere in the file does not matter."""
    sides = merge_sides(read_text(path, "lock"))
    found = Recovered()
    with suppress(*MALFORMED, yaml.YAMLError):
        found = replace(found, briefs=tuple(brief for side in sides for brief in _briefs(side, path.parent)))
    with suppress(*MALFORMED, yaml.YAMLError):
        entries = [entry for side in sides for entries in _values(side, "targets") for entry in entries]
        found = replace(found, targets=tuple(dict.fromkeys(map(target_from_json, entries))))
    for side in sides:
        with suppress(InputError):
            # git merges the packages that are not in conflict into both sides, so neither matches its hash.
            found = replace(found, locks=(*found.locks, parse_lock(side, path, check_hash=False)))
    return found


def _values(text: str, name: str) -> list[Any]:
    """Every value of one fact. There are two where somebody deleted a conflict's markers and kept both sides."""
    values = []
    # An editor may have folded the value over lines that are indented further.
    for entry in re.finditer(rf"^( +)gpuenv_{name}:.*(\n\1 .*)*", text, re.MULTILINE):
        value = json.loads(yaml.load(textwrap.dedent(entry[0]), Loader=yaml.CBaseLoader)[f"gpuenv_{name}"])
        check_shape(value, FACTS[name], name)
        values.append(value)
    return values


def _briefs(text: str, folder: Path) -> list[Brief]:
    folders = {
        source["name"]: (folder / source["location"]).resolve()
        for sources in _values(text, "source_builds")
        for source in sources
        if not is_url(source["location"])
    }
    projects = [Brief.from_json(data, folder, folders) for data in _values(text, "project")]
    return projects or [
        Brief(given=replace(Request.from_json(data), folders=folders)) for data in _values(text, "request")
    ]
