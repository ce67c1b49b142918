"""The sources that the user has allowed for a folder's lock.

A lock comes with a clone or a pull, so it cannot allow a source itself. What the user names on the command line is
noted outside the repository, and holds for later solves in the same folder.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import platformdirs

from gpuenv.credentials import redact
from gpuenv.files import digest
from gpuenv.model.brief import Brief
from gpuenv.user_settings import user_settings

_ALL_SOURCES = ("--project-sources",)


def other_sources(brief: Brief) -> dict[str, tuple[str, ...]]:
    """Every source but conda-forge and PyPI that solving would use, each with the flag that allows it."""
    given = brief.given
    addresses = [*given.urls(), *(bound.url for bound in (*given.constraints, *given.overrides) if bound.url)]
    addresses += [spec for spec in given.conda if names_a_channel(spec)]
    if brief.project_sources:
        from gpuenv.project.project import project_of
        from gpuenv.project.scan import Kind

        lines = project_of(brief).lines
        addresses += [line.text for line in lines if "://" in line.text or line.kind == Kind.CHANNEL]
    sources: dict[str, tuple[str, ...]] = dict.fromkeys(map(redact, addresses), _ALL_SOURCES)
    flags = [*(("--channel", channel) for channel in given.channels), ("--torch-index", given.torch_index)]
    return sources | {redact(value): (flag, redact(value)) for flag, value in flags if value}


def names_a_channel(conda_spec: str) -> bool:
    return bool(re.search(r"::|/|\b(channel|url)\s*=", conda_spec))


def is_allowed(source: str, folder: Path) -> bool:
    return os.path.exists(_note(source, folder)) or user_settings().allows(source)


def allow(sources: Iterable[str], folder: Path) -> None:
    """Note the user's consent. Where the home folder cannot be written to, the next solve asks again."""
    with suppress(OSError):
        for source in sources:
            note = _note(source, folder)
            note.parent.mkdir(parents=True, exist_ok=True)
            note.touch()


def _note(source: str, folder: Path) -> Path:
    return platformdirs.user_state_path("gpuenv") / "allowed-sources" / digest(ascii((str(folder.resolve()), source)))
