"""Install a project so that it is imported from its own folder, and write nothing there.

A build back end's own editable mode writes into the project, and setup.py may change its files. So an ordinary wheel
is built in a copy, and each file that the project has is then taken out of it. The recipe is build.py's, with:

    name        the project's
    builds      whether to build it at all. If not, its folder is only put on Python's path.
    replaces    a distribution to uninstall first, if any
"""

import base64
import csv
import hashlib
import io
import re
import zipfile
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any, Dict, List, Optional

from ...launch import output_of
from .build import PIP, build, install_through_cache
from .checkout import copy_checkout, lend_history, walk_checkout

Files = Dict[str, bytes]
"""A wheel's files by their names."""

# For a project without a git history, from which these tools would take its version.
_ANY_VERSION = dict.fromkeys(
    ("SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION", "POETRY_DYNAMIC_VERSIONING_BYPASS", "PBR_VERSION"),
    "0.0.0",
)
_METADATA = re.compile(r"[^/]+\.(dist-info|data)/.*")


def _assume_a_gpu(script: Path) -> None:
    """Make a setup.py compile its kernels on a login node too. TORCH_CUDA_ARCH_LIST tells it for which cards."""
    if script.is_file() and not script.is_symlink():
        script.chmod(0o755)
        script.write_bytes(script.read_bytes().replace(b"torch.cuda.is_available()", b"True"))


def _use_poetry_core(pyproject: Path) -> None:
    """Replace Poetry's first back end, which is only another name for the one that the lock has."""
    if pyproject.is_file() and not pyproject.is_symlink():
        pyproject.chmod(0o644)
        pyproject.write_bytes(pyproject.read_bytes().replace(b"poetry.masonry.api", b"poetry.core.masonry.api"))


def _places(built: Files, source: Path) -> Dict[str, Path]:
    """Return, for each of a wheel's top-level modules and packages that the project has, its file or folder there."""
    modules: Dict[str, Files] = defaultdict(dict)
    for name in (name for name in built if name.endswith(".py") and not _METADATA.fullmatch(name)):
        top, _, rest = name.partition("/")
        modules[top][rest] = built[name]
    named, packages = defaultdict(list), []
    for parent, names in walk_checkout(source):
        named[parent.name].append(parent)
        packages += [parent] * ("__init__.py" in names)
        for name in modules.keys() & names:
            named[name].append(parent / name)
    places = {}
    for top, files in modules.items():
        found = [place for place in named[top] if any((place / name).is_file() for name in files)]
        # setuptools' `package_dir` can give a package another name than its folder has.
        found = found or [place for place in packages if "__init__.py" in files and _likeness(place, files) > 0.5]
        if found:
            places[top] = max((_likeness(place, files), -len(place.parts), place) for place in found)[-1]
    return places


def _likeness(place: Path, files: Files) -> float:
    """Return the share of a built package's files that are in a folder as they are."""
    same = [name for name in files if (place / name).is_file() and (place / name).read_bytes() == files[name]]
    return len(same) / len(files)


def _usual_root(source: Path) -> Path:
    return source / "src" if any(source.glob("src/*/__init__.py")) else source


def _editable_files(built: Files, hook: str, source: Path) -> Files:
    """Return what has to be installed of a built wheel, with the hook by which the rest is imported."""
    places, kept = _places(built, source), {}
    for name, content in built.items():
        top, _, rest = name.partition("/")
        # A package that has no __init__.py may be missing from the wheel, but for its compiled modules.
        place = places.get(top) or (source / top if rest and (source / top).is_dir() else None)
        if not place or _METADATA.fullmatch(name):
            kept[name] = content
            continue
        places[top] = place
        if ".so" in PurePosixPath(name).suffixes or not (place / rest).exists():
            kept[f"{hook}_built/{name}"] = content
    is_empty = all(_METADATA.fullmatch(name) for name in kept)
    folders = sorted({place.parent for top, place in places.items() if place.name == top})
    renamed = {top: str(place / "__init__.py") for top, place in places.items() if place.name != top}
    return dict(kept, **_hook_files(hook, folders if places else [_usual_root(source)] * is_empty, kept, renamed))


def _hook_files(hook: str, folders: List[Path], kept: Files, renamed: Dict[str, str]) -> Files:
    modules = dict(renamed)
    for name in kept:
        match = re.fullmatch(rf"{hook}_built/([\w/]+?)(/__init__)?(\.py|(\.[\w-]+)?\.so)", name)
        if match:
            modules[match.group(1).replace("/", ".")] = name
    start = f"import {hook}; {hook}.start({list(map(str, folders))!a}, {modules!a})\n"
    return {f"{hook}.py": Path(__file__).with_name("editable_hook.py").read_bytes(), f"{hook}.pth": start.encode()}


def _write_wheel(path: Path, files: Files, built: Optional[Path]) -> Path:
    record_name = next(name for name in files if name.endswith(".dist-info/WHEEL"))[: -len("WHEEL")] + "RECORD"
    modes = {}
    if built:
        with zipfile.ZipFile(str(built)) as original:
            modes = {entry.filename: entry.external_attr for entry in original.infolist()}
    record = io.StringIO()
    path.parent.mkdir()
    with zipfile.ZipFile(str(path), "w") as wheel:
        for name in set(files) - {record_name}:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = modes.get(name, 0o100644 << 16)
            wheel.writestr(entry, files[name])
            digest = base64.urlsafe_b64encode(hashlib.sha256(files[name]).digest()).decode().rstrip("=")
            csv.writer(record).writerow([name, f"sha256={digest}", len(files[name])])
        wheel.writestr(record_name, f"{record.getvalue()}{record_name},,\n")
    return path


def editable_wheel(recipe: Dict[str, Any], scratch: Path) -> Path:
    source, hook = Path(recipe["source"]), "_editable_" + re.sub(r"\W", "_", recipe["name"])
    if not recipe["builds"]:
        name = f"gpuenv{hook}"
        files = {
            f"{name}-0.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 0\n".encode(),
            f"{name}-0.dist-info/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            **_hook_files(hook, [_usual_root(source)], {}, {}),
        }
        return _write_wheel(scratch / "editable" / f"{name}-0-py3-none-any.whl", files, None)
    copy = copy_checkout(source, scratch / "source")
    if recipe["kernels"]:
        _assume_a_gpu(copy / "setup.py")
    _use_poetry_core(copy / "pyproject.toml")
    versions = {} if lend_history(source, scratch / "source") else _ANY_VERSION
    built = build(dict(recipe, variables=dict(versions, **recipe["variables"])), copy, scratch)
    with zipfile.ZipFile(str(built)) as wheel:
        contents = {name: wheel.read(name) for name in wheel.namelist() if not name.endswith("/")}
    return _write_wheel(scratch / "editable" / built.name, _editable_files(contents, hook, source), built)


def main(recipe: Dict[str, Any]) -> None:
    if recipe["replaces"]:
        output_of([*PIP, "uninstall", "--yes", recipe["replaces"]])
    install_through_cache(recipe, editable_wheel)
