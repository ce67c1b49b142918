"""Reading `gpuenv solve --upgrade A B` as pip does: both are upgraded, and nothing else is dropped."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from gpuenv.cli.common.options import PACKAGE_NAME
from gpuenv.lock.recovery import recover
from gpuenv.model.names import EVERYTHING, pypi_name, spec_name
from gpuenv.model.request import CONDA_PREFIX
from gpuenv.resolve.previous import locked_names


@dataclass(frozen=True)
class Upgrade:
    names: Sequence[str]
    """The packages whose locked versions are not kept."""
    specs: Sequence[str]
    new_request: bool
    """Whether the specs state the whole request. Otherwise they join the lock's."""


def read_upgrade(words: Sequence[str], values: Sequence[str], specs: Sequence[str], lock_file: Path) -> Upgrade:
    """`words` is the command line, in which the parser found the `values` of --upgrade and the `specs`."""
    lists = [
        list(takewhile(lambda following: not following.startswith("-"), words[index + 1 :]))
        for index, word in enumerate(words)
        if word in ("--upgrade", f"--upgrade={EVERYTHING}")
    ]
    listed = [word for found in lists for word in found]
    if not set(specs) <= set(listed):
        return Upgrade(values, specs, new_request=True)
    if not lock_file.is_file():
        return Upgrade(values, listed, new_request=bool(listed))
    if not specs:
        return Upgrade(values, specs, new_request=False)
    lock = recover(lock_file).lock
    locked = locked_names(lock) if lock else set()
    names = [value for value in values if value not in listed and (value != EVERYTHING or [] in lists)]
    names += [name for name in map(_name_in, listed) if name in locked]
    joining = [word for word in listed if not (PACKAGE_NAME.fullmatch(word) and _name_in(word) in locked)]
    return Upgrade(names, joining, new_request=False)


def _name_in(spec: str) -> str:
    return pypi_name(spec_name(spec.removeprefix(CONDA_PREFIX).strip()).lower())
