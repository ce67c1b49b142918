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
import os
import re
import zipfile
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any, Dict, List, Optional, Tuple

from ...launch import output_of
from .build import PIP, build, install_through_cache
from .checkout import copy_checkout

Files = Dict[str, bytes]
"""A wheel's files by their names."""

# The copy has no git history from which these tools could take a version.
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


def _import_roots(names: List[str], source: Path, copy: Path) -> Dict[str, Path]:
    """Return, for each of a wheel's top-level names that the project has, the folder that it is in."""
    holders = defaultdict(list)
    for parent, folders, files in os.walk(str(copy)):
        for name in folders + files:
            holders[name].append(source / Path(parent).relative_to(copy))
    roots: Dict[str, Path] = {}
    for name in (name for name in names if name.endswith(".py")):
        top = name.partition("/")[0]
        found = [folder for folder in holders[top] if (folder / name).is_file()]
        if found and top not in roots:
            roots[top] = min(found, key=lambda folder: len(folder.parts))
    return roots


def _usual_root(source: Path) -> Path:
    return source / "src" if any(source.glob("src/*/__init__.py")) else source


def _without_the_projects_files(built: Files, hook: str, source: Path, copy: Path) -> Tuple[Files, List[Path]]:
    """Return what has to be installed of a built wheel, and the folders from which the rest is imported."""
    roots = _import_roots([name for name in built if not _METADATA.fullmatch(name)], source, copy)
    kept = {}
    for name, content in built.items():
        top = name.partition("/")[0]
        # A package that has no __init__.py may be missing from the wheel, but for its compiled modules.
        root = roots.get(top) or (source if "/" in name and (source / top).is_dir() else None)
        if not root or _METADATA.fullmatch(name):
            kept[name] = content
            continue
        roots[top] = root
        if ".so" in PurePosixPath(name).suffixes or not (root / name).exists():
            kept[f"{hook}_built/{name}"] = content
    is_empty = all(_METADATA.fullmatch(name) for name in kept)
    return kept, sorted(set(roots.values())) or [_usual_root(source)] * is_empty


def _hook_files(hook: str, folders: List[Path], kept: Files) -> Files:
    modules = {}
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
            **_hook_files(hook, [_usual_root(source)], {}),
        }
        return _write_wheel(scratch / "editable" / f"{name}-0-py3-none-any.whl", files, None)
    copy = copy_checkout(source, scratch / "source")
    if recipe["kernels"]:
        _assume_a_gpu(copy / "setup.py")
    built = build(dict(recipe, variables=dict(_ANY_VERSION, **recipe["variables"])), copy, scratch)
    with zipfile.ZipFile(str(built)) as wheel:
        contents = {name: wheel.read(name) for name in wheel.namelist() if not name.endswith("/")}
    files, folders = _without_the_projects_files(contents, hook, source, copy)
    return _write_wheel(scratch / "editable" / built.name, dict(files, **_hook_files(hook, folders, files)), built)


def main(recipe: Dict[str, Any]) -> None:
    if recipe["replaces"]:
        output_of([*PIP, "uninstall", "--yes", recipe["replaces"]])
    install_through_cache(recipe, editable_wheel)
