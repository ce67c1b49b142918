"""What can still be read from a lock that was merged, edited or damaged."""

from __future__ import annotations

import re
import textwrap
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

from gpuenv.errors import InputError
from gpuenv.files import merge_sides, read_text
from gpuenv.lock.file import MALFORMED, parse_lock
from gpuenv.lock.lock import Lock
from gpuenv.lock.metadata import read_request, read_targets
from gpuenv.model.brief import Brief
from gpuenv.model.machine.target import AnyTarget


@dataclass(frozen=True)
class Recovered:
    """What an earlier lock says. A merge conflict has an entry for each side."""

    briefs: tuple[Brief, ...] = ()
    """What was asked for. Empty if any part of that cannot be read."""
    targets: tuple[AnyTarget, ...] = ()
    """The machines that were solved for. Empty if any of them cannot be read."""
    locks: tuple[Lock, ...] = ()
    """The sides that are whole enough to take versions from."""

    @classmethod
    def of(cls, lock: Lock) -> Recovered:
        return cls((lock.brief or Brief(given=lock.request),), lock.all_targets, (lock,))

    @property
    def lock(self) -> Lock | None:
        """The first side, with the packages and the parts that only the others have."""
        if not self.locks:
            return None
        sides: dict[str, list[Lock]] = {}
        for part in sorted((part for lock in self.locks for part in lock.parts), key=lambda part: not part.for_gpu):
            sides.setdefault(part.label, []).append(part)
        return Lock.of_parts([_joined(parts) for parts in sides.values()])


def _joined(sides: list[Lock]) -> Lock:
    packages = {(p.manager, p.name): p for lock in reversed(sides) for p in lock.packages}
    sources = {source.name: source for lock in reversed(sides) for source in lock.source_builds}
    return sides[0].with_changes(packages=tuple(packages.values()), source_builds=tuple(sources.values()))


def recover(path: Path) -> Recovered:
    """Read each of gpuenv's facts on its own, so that damage elsewhere in the file does not matter."""
    sides = merge_sides(read_text(path, "lock"))
    briefs, targets, locks = [], [], []
    with suppress(*MALFORMED):
        briefs = [brief for side in sides for brief in _briefs(side, path.parent)]
    with suppress(*MALFORMED):
        targets = [target for side in sides for metadata in _metadata(side) for target in read_targets(metadata)]
    for side in sides:
        with suppress(InputError):
            # git merges the packages that are not in conflict into both sides, so neither matches its hash.
            locks.append(parse_lock(side, path, check_hash=False))
    return Recovered(tuple(briefs), tuple(dict.fromkeys(targets)), tuple(locks))


def _metadata(text: str) -> list[dict[str, str]]:
    """Return gpuenv's entries in a lock's text.

    There are two sets of them where somebody deleted a conflict's markers and kept both sides.
    """
    values: dict[str, list[str]] = {}
    # An editor may have folded a value over lines that are indented further.
    for entry in re.finditer(r"^( +)(gpuenv_(request|project|targets|source_builds)):.*(\n\1 .*)*", text, re.MULTILINE):
        with suppress(yaml.YAMLError):
            values.setdefault(entry[2], []).append("")
            values[entry[2]][-1] = yaml.load(textwrap.dedent(entry[0]), Loader=yaml.CBaseLoader)[entry[2]]
    count = max(map(len, values.values()), default=0)
    return [{key: each[min(side, len(each) - 1)] for key, each in values.items()} for side in range(count)]


def _briefs(text: str, folder: Path) -> list[Brief]:
    asked = (read_request(metadata, folder) for metadata in _metadata(text))
    return list(dict.fromkeys(brief or Brief(given=request) for request, brief in asked))
