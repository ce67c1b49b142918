"""The day on which a project's code or requirements last changed."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, timezone
from pathlib import Path

from gpuenv.project.scan import root_of

_CODE = ("*.py", "*.pyx", "*.ipynb", "*.cu", "*.cuh", "*.cpp", "*.cc")
# Reproducible archives and images date every file 1970 or 1980.
_EARLIEST = date(2010, 1, 1)


def last_change(paths: Sequence[Path], files: Sequence[Path]) -> date | None:
    """Return the day of the last change below the `paths` that the user named, or to the `files` that were read.

    Commits come first: a checkout renews every file's date, and so does an edit by whoever revives the code.
    """
    roots = list(dict.fromkeys(path.resolve() if path.is_dir() else root_of(path).resolve() for path in paths))
    times = [time for root in roots if (time := _last_commit(root, files))]
    if not times:
        scripts = (script for root in roots for script in root.glob("*.py") if script.is_file())
        times = [path.stat().st_mtime for path in (*files, *scripts)]
    day = datetime.fromtimestamp(max(times, default=0), timezone.utc).date()
    return day if day >= _EARLIEST else None


def _last_commit(root: Path, files: Sequence[Path]) -> float | None:
    """Return the time of the last commit to code or to the files, or None if git is absent or has no history."""
    inside = [f":(literal){path.resolve()}" for path in files if path.resolve().is_relative_to(root)]
    # rev-list runs no program that a repository's own settings name, and with no protocol it fetches nothing.
    command = ["git", "-c", "core.fsmonitor=false", "rev-list", "-1", "--timestamp", "HEAD", "--", *_CODE, *inside]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    with suppress(OSError, subprocess.CalledProcessError, IndexError):
        answer = subprocess.run(
            command, cwd=root, env=variables | {"GIT_ALLOW_PROTOCOL": ""}, capture_output=True, check=True
        )
        return float(answer.stdout.split()[0])
    return None
