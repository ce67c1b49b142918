"""Which line wins where a project's files disagree.

The lines are put in order, the strongest first, since of two that contradict each other the earlier is followed.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from itertools import groupby
from pathlib import Path

from packaging.requirements import Requirement

from gpuenv.model.origin import Origin, shown
from gpuenv.model.urls import repository_of, subdirectory_of
from gpuenv.project.history import last_commit_day
from gpuenv.project.scan import Kind, Line, beside, is_lock, is_page
from gpuenv.project.shell.reinstalls import requirement_of
from gpuenv.project.specs.parsing import is_framework_part
from gpuenv.tables import settings

_MAIN_LIST = re.compile(r"requirements?\.txt|environment\.ya?ml|pyproject\.toml|pixi\.toml|pipfile")


def in_order_of_strength(lines: Sequence[Line]) -> list[Line]:
    """Return the lines with pages last and, if any files disagree, with the more recent files first."""
    if any(_contradictions(lines)):
        days = {path: last_commit_day(path) for path in {line.origin.path for line in lines if line.is_active}}
        lines = [replace(line, changed=days.get(line.origin.path)) for line in lines]
    lines = sorted(lines, key=lambda line: (line.is_active and is_page(line.origin.path), -_day(line).toordinal()))
    return _without_repeats(_without_losing_frameworks(_without_stale_snapshots(lines)))


def _day(line: Line) -> date:
    """Return the day of the last commit to a line's file. A file that was never committed is the newest."""
    return line.changed or date.max


def _contradictions(lines: Sequence[Line]) -> Iterator[tuple[Line, Line]]:
    """Yield the pairs of lines that no release satisfies together, the earlier one first."""
    by_name: dict[str, dict[Requirement, Line]] = {}
    for line in lines:
        if line.is_active and (requirement := _versions_of(line)) and requirement.specifier:
            earlier = by_name.setdefault(requirement.name, {})
            for other, its in earlier.items():
                can_both_apply = its.platforms & line.platforms and other.marker == requirement.marker
                if can_both_apply and (other.specifier & requirement.specifier).is_unsatisfiable():
                    yield its, line
                    break
            else:
                earlier.setdefault(requirement, line)


def _versions_of(line: Line) -> Requirement | None:
    """Return what a line asks for, without a local version such as `+cu118`."""
    kind = Kind.PIP if line.kind == Kind.CONSTRAINT else line.kind
    return requirement_of(replace(line, kind=kind, text=re.sub(r"(?<=\d)\+[\w.]+", "", line.text)))


def _without_stale_snapshots(lines: list[Line]) -> list[Line]:
    """Set aside, as a whole, a lock or a machine's export that the project's own list has left behind."""
    marks = settings("projects")["marks_of_export"]
    exports = {line.origin.path for line in lines if line.kind == Kind.CONDA and line.conda_parts[0] in marks}
    stale: dict[Path, str] = {}
    for pair in _contradictions(lines):
        for old, new in (pair, pair[::-1]):
            path, other = old.origin.path, new.origin.path
            if is_lock(path):
                is_stale = not (is_lock(other) or is_page(other) or new.from_image)
            else:
                is_listed = other not in exports and _MAIN_LIST.fullmatch(other.name.lower())
                is_stale = bool(path in exports and is_listed and _day(new) >= _day(old))
            if is_stale and not old.text.startswith(("python ", "python=")):
                what = "lock" if is_lock(path) else "export of one machine"
                stale.setdefault(path, f"this {what} is out of date: it has {old}, and {new.origin} asks for {new}")
    kept = [line for line in lines if line.origin.path not in stale]
    return kept + [Line(Kind.UNUSED, shown(path), Origin(path), why) for path, why in stale.items()]


def _without_losing_frameworks(lines: list[Line]) -> list[Line]:
    """Where the torch of a page's command or of a weaker file loses, its torchvision loses its version too."""
    result: list[Line] = []
    pins: list[Line] = []
    for _, group in groupby(lines, key=lambda line: line.origin if is_page(line.origin.path) else line.origin.path):
        command = list(group)
        parts = [line for line in command if line.asks_for_package and _framework_part(line)]
        may_lose = any(is_page(line.origin.path) or not line.is_firm for line in parts)
        clashes = _contradictions([*pins, *parts]) if may_lose else ()
        if not (winner := next((earlier for earlier, later in clashes if later in parts), None)):
            pins += parts
        for line in command:
            if winner and line in parts:
                result.append(replace(line, replaced=f"{winner.origin} asks for {winner}"))
                result.append(replace(line, kind=Kind.PIP, text=str(_framework_part(line))))
            else:
                result.append(line)
    return result


def _without_repeats(lines: list[Line]) -> list[Line]:
    """Drop each line of a weaker file that installs the same folder or repository as another line."""
    seen, result = {_place_of(line) for line in lines if line.is_firm}, []
    for line in lines:
        if line.is_firm or not (place := _place_of(line)) or place not in seen:
            result.append(line)
            seen.add(_place_of(line))
    return result


def _place_of(line: Line) -> tuple[str, str] | None:
    if not line.asks_for_package:
        return None
    if url := re.search(r"git\+\S+", line.text):
        return repository_of(url[0]), subdirectory_of(url[0])
    return (os.path.realpath(beside(line.origin, line.text)), "") if line.kind == Kind.LOCATION else None


def _framework_part(line: Line) -> str | None:
    requirement = _versions_of(line)
    return requirement.name if requirement and requirement.specifier and is_framework_part(requirement.name) else None
