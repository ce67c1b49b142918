"""What git knows of a project. Only commands are used that run no program which a repository's settings name."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timezone
from pathlib import Path


def last_commit(folder: Path, pathspecs: Iterable[str]) -> float | None:
    """Return the time of the last commit to any of these paths, or None if git is absent or has no history."""
    words = _ask_git(folder, "rev-list", "-1", "--timestamp", "HEAD", "--", *pathspecs)
    return float(words[0]) if words else None


def last_commit_day(file: Path) -> date | None:
    time = last_commit(file.parent, [f":(literal){file.name}"])
    return None if time is None else datetime.fromtimestamp(time, timezone.utc).date()


def remotes(root: Path) -> list[str]:
    """Return the addresses from which a folder was cloned. A folder within another repository has none."""
    settings = ("--file", ".git/config", "--no-includes")
    return _ask_git(root, "config", *settings, "--get-regexp", r"^remote\..*\.url$")[1::2]


def _ask_git(folder: Path, *arguments: str) -> list[str]:
    # With no protocol it fetches nothing.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    with suppress(OSError, subprocess.CalledProcessError):
        answer = subprocess.run(
            ["git", "-c", "core.fsmonitor=false", *arguments],
            cwd=folder,
            env=variables | {"GIT_ALLOW_PROTOCOL": ""},
            capture_output=True,
            check=True,
        )
        return answer.stdout.decode(errors="replace").split()
    return []
