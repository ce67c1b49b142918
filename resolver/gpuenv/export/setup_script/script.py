"""setup.sh: the lock's facts, the shell code beside this file, and the scripts of gpuenv.runtime."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

from gpuenv import runtime
from gpuenv.backends.conda.config import default_alias
from gpuenv.backends.index.pip_config import is_pypi_file
from gpuenv.export.formats.explicit import explicit_lines
from gpuenv.export.formats.requirements import from_git, git_requirement, hashed_requirements
from gpuenv.export.rendering import (
    Export,
    has_masked_tokens,
    headline,
    left_unjudged,
    notes_on_local_files,
    require_linux,
)
from gpuenv.export.setup_plan import setup_plan
from gpuenv.export.setup_script.bundled import Bundled, gpus_served, self_check
from gpuenv.export.setup_script.gpu_rules import capability_function, gpu_rule_function, known_capabilities, rule_for
from gpuenv.export.text import bash_word, comments, plain_url
from gpuenv.files import LOCK_NAME, short_digest
from gpuenv.host.machine_nvcc import nvcc_advice, nvcc_need
from gpuenv.host.parts import left_out
from gpuenv.lock.file import content_hash, render_lock
from gpuenv.lock.lock import Lock
from gpuenv.lock.package_settings import locked_package_settings
from gpuenv.lock.script_settings import target_settings
from gpuenv.lock.untrusted import check_recipe
from gpuenv.model.machine.target import Target
from gpuenv.model.package import Package, SourceBuild
from gpuenv.model.urls import is_url
from gpuenv.packages.torch.architectures import arch_list_for
from gpuenv.runtime.url_tokens import VARIABLE
from gpuenv.tables import settings

SCRIPT_NAME = "setup.sh"
_PARTS = ("main.sh", "machine.sh", "mirrors.sh", "fetch.sh", "bundle.sh", "slots.sh")
_NOT_EMBEDDED = ("libmamba.py", "describe_source.py", "repository_imports.py", "make_wheel.py", "doctor", "__pycache__")
"""The parts of gpuenv.runtime that only gpuenv's own commands use."""


def _read(package: str, name: str) -> str:
    return files(package).joinpath(name).read_text(encoding="utf-8")


def runtime_files() -> dict[Path, str]:
    """Return the files of gpuenv.runtime that setup.sh needs, by their paths within that package."""
    root = Path(runtime.__file__).parent
    paths = (path.relative_to(root) for path in sorted(root.rglob("*")) if path.is_file())
    return {
        path: (root / path).read_text(encoding="utf-8") for path in paths if set(path.parts).isdisjoint(_NOT_EMBEDDED)
    }


def script_plan(lock: Lock, bundled: Bundled | None = None) -> dict[str, Any]:
    """Return the content of plan.json, which runtime/setup/script/main.py reads."""
    runnable = [
        Target(capability=gpu) for gpu in known_capabilities() if lock.for_gpu and not rule_for(lock, gpu).refusal
    ]
    return setup_plan(lock, lock.targets) | {
        "glibc": str(lock.glibc),
        "frameworks": list(lock.frameworks),
        "wheels": bundled.wheels if bundled else hashed_requirements(lock),
        "from_git": [] if bundled else [git_requirement(package) for package in from_git(lock)],
        "build_requires": {p.name: p.build_requires for p in lock.packages if p.build_requires and not bundled},
        "bundled": bundled.built if bundled else {},
        "bundled_checkouts": bundled.checkouts if bundled else {},
        "gpu_packages": locked_package_settings(lock, [*lock.targets, *runnable]),
        # For a machine whose GPU runs the lock without being among its targets.
        "capabilities": {
            str(target.capability): target_settings(target) | {"arch_list": arch_list_for(lock, [target])}
            for target in runnable
        },
    }


def _part(lock: Lock, folder: Path, bundled: Bundled | None) -> str:
    """Return all that the script knows of one part: its facts, and `unpack_part`, which writes its files."""
    plan = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in script_plan(lock, bundled).items())
    contents = {LOCK_NAME: render_lock(lock, folder), "plan.json": f"{{{plan}}}\n"}
    return _facts(lock, folder, bundled) + _unpack_function("unpack_part", contents)


def _unpack_function(function: str, contents: dict[str, str]) -> str:
    folders = sorted({os.path.dirname(name) for name in contents} - {""})
    lines = [f"{function}() {{\n", *(f'    mkdir "$1/{name}"\n' for name in folders)]
    for name, text in contents.items():
        # No text can hold its own digest, so none can end its here-document early.
        end = f"END_{short_digest(text)}"
        lines.append(f"    cat >\"$1/{name}\" <<'{end}'\n{text}{end}\n")
    return "".join(lines) + "}\n"


def _array(name: str, words: Iterable[str]) -> str:
    lines = "".join(f"\n    {bash_word(word)}" for word in words)
    return f"{name}=({lines}\n)\n" if lines else f"{name}=()\n"


def relative_location(source: SourceBuild, folder: Path) -> str:
    return plain_url(source.location) if is_url(source.location) else os.path.relpath(source.location, folder.resolve())


def lock_mark(lock: Lock, folder: Path) -> str:
    """Return a line of the script, by which a container file knows that both are from one lock."""
    return f"Lock: {short_digest(render_lock(lock, folder))}"


def pinned_micromamba(platform: str) -> Package:
    pin = settings("export")["micromamba"]
    url = f"{default_alias()}/conda-forge/{platform}/micromamba-{pin['version']}-{pin['build']}.tar.bz2"
    return Package(name="micromamba", version=pin["version"], manager="conda", url=url, sha256=pin["sha256"][platform])


def _facts(lock: Lock, folder: Path, bundled: Bundled | None) -> str:
    micromamba, built = pinned_micromamba(lock.platform), bundled.built if bundled else {}
    values = {
        "key": short_digest(content_hash(lock.packages)),
        "packages_digest": content_hash(lock.packages),
        "platform": lock.platform,
        "for_gpu": "1" * lock.for_gpu,
        "part_lacks": " ".join(left_out(lock)),
        "glibc": str(lock.glibc),
        "machine_nvcc": str(lock.machine_nvcc or ""),
        "nvcc_need": nvcc_need(lock) or "",
        "nvcc_advice": nvcc_advice(lock) if lock.machine_nvcc else "",
        "left_unjudged": " ".join(left_unjudged(lock)),
        "targets": " and the ".join(dict.fromkeys(map(str, lock.targets))),
        "default_alias": default_alias(),
        "micromamba_url": micromamba.url,
        "micromamba_sha256": micromamba.sha256,
        "bundle_name": bundled.file_name if bundled else "",
        "bundle_folder": bundled.folder if bundled else "",
    }
    sources = lock.all_builds
    return "".join(
        [
            *(f"{name}={bash_word(value)}\n" for name, value in values.items()),
            _array("programs", ["curl", *["git"] * bool(from_git(lock))]),
            _array("conda_packages", explicit_lines(lock)),
            _array("source_names", (source.name for source in sources)),
            _array("source_locations", ("" if s.name in built else relative_location(s, folder) for s in sources)),
            _array("source_hashes", (source.sha256 or "" for source in sources)),
            _array("source_projects", (source.name * is_pypi_file(source.location) for source in sources)),
            _array("bundle_files", (f"{sha256} {path}" for path, sha256 in bundled.hashes.items()) if bundled else ()),
            _array("bundled_addons", built),
            _array("bundled_gpus", gpus_served(lock) if built else ()),
        ]
    )


def _notes(lock: Lock, folder: Path, bundled: Bundled | None) -> list[str]:
    folders = [
        f"This file cannot hold the source of {source.name}. It looks in `{relative_location(source, folder)}`, "
        f"from its own folder, or where --build-from {source.name}=PATH says."
        for source in lock.all_builds
        if not (is_url(source.location) or (bundled and source.name in bundled.built))
    ]
    if bundled:
        return [*folders, *filter(None, [nvcc_need(lock)])]
    tokens = [f"This file cannot hold a source's token. Give the source's URL in {VARIABLE}."] * has_masked_tokens(lock)
    return [*notes_on_local_files(lock), *folders, *tokens]


def render_script(lock: Lock, folder: Path, bundled: Bundled | None = None) -> Export:
    """Return the script as a file in that folder, from which it finds the folders of source builds."""
    require_linux(lock, SCRIPT_NAME)
    mark, second = lock_mark(lock, folder), lock.part_for(lock.platform, for_gpu=False) if lock.for_gpu else None
    lock = lock.parts[0]
    for source in (*lock.all_builds, *(second.all_builds if second else ())):
        check_recipe(source)
    notes = _notes(lock, folder, bundled)
    programs = "and tar, and its bundle" if bundled else f"curl, {'git, ' * bool(from_git(lock))}tar and bzip2"
    contents = " and ".join(map(str, lock.builds)) or "the locked packages"
    head = [
        f"Installs {contents} without root, and verifies it. See --help.",
        headline(lock),
        f"It needs bash, coreutils, {programs}.",
        *[f"On {lock.platform} without a GPU, it installs the lock's part for that."] * bool(second),
        *notes,
        mark,
    ]
    sections = [
        comments(head) + '[ -n "$BASH_VERSION" ] || exec bash "$0" "$@"\n',
        _part(lock, folder, bundled),
        f"has_cpu_part={'1' * bool(second or not lock.for_gpu)}\n",
        f"take_cpu_part() {{\n{_part(second, folder, None) if second else ':'}\n}}\n",
        # The first line of each part is for checking it alone.
        *(_read("gpuenv.export.setup_script", name).partition("\n")[2] for name in _PARTS),
        gpu_rule_function(lock) if lock.for_gpu else "compat_branches='' compat_cards='' compat_driver=''\n",
        capability_function(),
        _unpack_function("unpack", {f"gpuenv_runtime/{name}": text for name, text in runtime_files().items()}),
        # Nothing runs before this line, so a download that was cut short does nothing.
        'main "$@"\n',
    ]
    body = "\n".join(sections)
    return Export("#!/usr/bin/env bash\n" + self_check(body) * bool(bundled) + body, tuple(notes))
