"""The day on which a project's code or requirements last changed."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date, datetime, timezone
from pathlib import Path

from gpuenv.project.history import last_commit
from gpuenv.project.scan import is_page, root_of

_CODE = ("*.py", "*.pyx", "*.ipynb", "*.cu", "*.cuh", "*.cpp", "*.cc")
# Reproducible archives and images date every file 1970 or 1980.
_EARLIEST = date(2010, 1, 1)


def last_change(paths: Sequence[Path], files: Sequence[Path]) -> date | None:
    """Return the day of the last change below the `paths` that the user named, or to the `files` that were read.

    Commits come first: a checkout renews every file's date, and so does an edit by whoever revives the code.
    """
    # A README gains news and citations for years after the code has stopped.
    files = [file for file in files if not is_page(file) or file in paths]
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
    return last_commit(root, (*_CODE, *inside))
