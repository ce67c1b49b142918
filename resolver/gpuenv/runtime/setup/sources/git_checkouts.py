"""Packages from git whose wheels come out empty.

A setup.py that calls `find_packages()` finds nothing in folders without an `__init__.py`. Its authors never notice,
because `pip install -e` puts the checkout itself on Python's path. So the environment gets a checkout too.
"""

import os
import re
from pathlib import Path
from typing import Callable, Dict

from ...location import site_packages
from ..contents import canonical_name, wheel_listing

CHECKOUTS = "share/gpuenv/git"
CheckOut = Callable[[str, str, Path], None]
"""Puts a repository's commit into an empty folder."""


def _is_empty(name: str, site: Path) -> bool:
    infos = (info for info in site.glob("*.dist-info") if canonical_name(info.name.partition("-")[0]) == name)
    records = [info / "RECORD" for info in infos]
    return not any(file.endswith((".py", ".so", ".pth")) for record in records for file, _ in wheel_listing(record))


def fill_empty_packages(prefix: Path, urls: Dict[str, str], check_out: CheckOut) -> None:
    """Put on Python's path a checkout of each installed package that has no module. `urls` are the lock's, by name."""
    site = site_packages(prefix)
    for name, url in urls.items():
        parts = re.fullmatch(r"git\+(.*)@(\w+)(?:#subdirectory=(.*))?", url)
        if parts and _is_empty(name, site):
            folder = prefix / CHECKOUTS / name
            folder.mkdir(parents=True)
            check_out(parts.group(1), parts.group(2), folder)
            root = os.path.relpath(str(folder / (parts.group(3) or "")), str(site))
            (site / f"gpuenv-git-{name}.pth").write_text(root + "\n")
