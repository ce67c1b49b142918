"""Empty wheels that stand for packages which uv is not to choose.

Excluding conda's packages from uv's view would leave their dependents' ranges unchecked. Shown a wheel of the right
name and version, uv backtracks to a dependent that accepts it.
"""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from gpuenv.files import short_digest, temporary_sibling
from gpuenv.user_settings import cache_dir

BUNDLE = "gpuenv-bundle"
_ENDING = "-py3-none-any.whl"


def stub_filename(name: str, version: str) -> str:
    return f"{name.replace('-', '_')}-{version}{_ENDING}"


def stub(name: str, version: str, group: str = "single", requires: Sequence[str] = ()) -> Path:
    """Return an empty wheel of a name and version. It is kept, because uv caches a local wheel by its path."""
    path = cache_dir("stubs", group) / stub_filename(name, version)
    stem = path.name.removesuffix(_ENDING)
    if not zipfile.is_zipfile(path):
        draft = temporary_sibling(path)
        with zipfile.ZipFile(draft, "w") as wheel:
            lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
            lines += (f"Requires-Dist: {requirement}" for requirement in requires)
            wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join([*lines, ""]))
            wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{stem}.dist-info/RECORD", "")
        draft.replace(path)
    return path


def bundle(requirements: Sequence[str]) -> str:
    """Return one requirement that brings all of these as its dependencies."""
    return f"{BUNDLE} @ {stub(BUNDLE, '0', short_digest(repr(requirements)), requirements).as_uri()}"


def stub_folder(releases: Sequence[tuple[str, str, Sequence[str]]]) -> Path:
    """Return a folder of stubs for --find-links. Each has a local version, which sorts above the real wheel."""
    group = short_digest(repr(releases))
    for name, version, requires in releases:
        stub(name, f"{version}+stub", group, requires)
    return cache_dir("stubs", group)
