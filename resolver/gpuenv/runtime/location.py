"""Where an environment was built, and the stable path by which other programs should know it.

A conda prefix cannot be renamed. So each is built in a slot, a folder of its own, and PREFIX is a link to the current
slot. setup.sh has to choose the slot before there is a Python, so its slots.sh follows the same layout.
"""

import hashlib
import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict, Iterator, Optional

RECORD = Path("share/gpuenv/location.json")
INSTALLED_LOCK = Path("share/gpuenv/conda-lock.yml")
"""A copy of the lock. It is written last, so it also marks an environment as complete."""
WITHOUT_GPU = Path("share/gpuenv/without-gpu")
"""It marks an environment as a lock's part for machines without a GPU."""
BUILT = Path("share/gpuenv/built.json")
"""From the name of each add-on that was built to the name of its wheel."""
EDITABLE = Path("share/gpuenv/editable.json")
"""The same for each of a project's own packages that has no kernels."""
UNBUILT = Path("share/gpuenv/unbuilt.json")
"""Why each of those, or its extension, was not built."""
PREFIXES = "prefixes"
"""The folder of the cache that has a note for each PREFIX that was installed from it."""
SLOT_NAME = re.compile(r"[0-9a-f]{12}-\d+")
_NAMED_SLOT = re.compile(rb"(?:#!|CONDA_PREFIX='?)(/.*?\.gpuenv/[0-9a-f]{12}-\d+)")


def read_record(path: Path) -> Dict[str, Any]:
    """Return the content of a JSON file, or nothing if it is missing or damaged."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def is_for_gpu(prefix: Path) -> bool:
    """Return whether a lock's part for GPUs is installed there."""
    return (prefix / INSTALLED_LOCK).exists() and not (prefix / WITHOUT_GPU).exists()


def write_record(path: Path, text: str) -> None:
    """Replace a file in one step, since programs may be running in the environment. If it has this text, leave it."""
    content = text.encode("utf-8", "surrogateescape")
    if path.is_file() and path.read_bytes() == content:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".tmp")
    draft.write_bytes(content)
    draft.replace(path)


def short_digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]


def site_packages(prefix: Path) -> Path:
    """Return a conda environment's site-packages. conda's Python 3.10 and later also have a link named python3.1."""
    sites = prefix.glob("lib/python3*/site-packages")
    # Another Python's folder may be left from before an upgrade, without its standard library.
    best = max(sites, key=lambda site: (site.with_name("os.py").exists(), len(site.parent.name)), default=None)
    return best or prefix / "lib/site-packages"


def jupyter_kernels() -> Path:
    """Return the folder in which Jupyter looks for this user's kernels."""
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    usual = os.path.expanduser("~/Library/Jupyter") if sys.platform == "darwin" else f"{data}/jupyter"
    return Path(os.environ.get("JUPYTER_DATA_DIR") or usual, "kernels")


def files_in(prefix: Path) -> Iterator[str]:
    """Yield the path from the prefix of every file and link in an environment."""
    for parent, folders, files in os.walk(str(prefix)):
        start = parent[len(str(prefix)) + 1 :]
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        yield from (os.path.join(start, name) for name in files + links)


def is_slot(path: Path) -> bool:
    return bool(SLOT_NAME.fullmatch(path.name)) and path.parent.suffix == ".gpuenv"


def is_same(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and one.samefile(other)


def data_folder_name(link: Path) -> str:
    """Return the name of the folder of a link's slots, where they cannot be beside it."""
    return short_digest(str(link)) + ".gpuenv"


def unfinished_mark(slot: Path) -> Path:
    """Return the file that is there from before the slot is made until PREFIX is switched to it."""
    return slot.with_name(slot.name + ".unfinished")


def _recorded(prefix: Path, key: str) -> Optional[Path]:
    value = read_record(prefix / RECORD).get(key)
    return Path(value) if value else None


def slot_key(slot: Path) -> str:
    """Return the digest of what a slot was made to hold. gpuenv 0.1.0 kept it only in the slot's name."""
    return str(read_record(slot / RECORD).get("key") or slot.name[:12])


def original_slot(prefix: Path) -> Optional[Path]:
    """Return the slot that the environment's own files name. None for an environment that another tool made."""
    recorded = _recorded(prefix, "slot")
    if recorded:
        return recorded
    # gpuenv 0.1.0 wrote no record.
    texts = (path.read_bytes() for path in (prefix / "bin/pip", prefix / "activate.sh") if path.is_file())
    match = next(filter(None, map(_NAMED_SLOT.search, texts)), None) if (prefix / INSTALLED_LOCK).exists() else None
    return Path(os.fsdecode(match.group(1))) if match else None


def _link_beside(slot: Path) -> Optional[Path]:
    """NAME, for a slot in `.NAME.gpuenv`."""
    folder = slot.parent
    return folder.with_name(folder.stem[1:]) if folder.name.startswith(".") else None


def original_link(prefix: Path) -> Optional[Path]:
    """Return the PREFIX that the environment was installed as, if that is known."""
    slot = original_slot(prefix)
    return _recorded(prefix, "link") or (_link_beside(slot) if slot else None)


def stable_path(prefix: Path) -> Path:
    """Return the path that leads to the environment while it is the current one, and to its successors afterwards."""
    return _recorded(prefix, "lasting") or prefix


def shown_path(prefix: Path) -> Path:
    """Return the stable path if it leads here now, and otherwise the real one."""
    stable = stable_path(prefix)
    return stable if is_same(stable, prefix) else prefix


def record_location(slot: Path, link: Path, key: str) -> None:
    """Note in a slot where it was built, for which PREFIX, and the digest of what it holds."""
    stable = link
    if not _link_beside(slot):
        # The link has a space or a shell character in its path, and compilers would be given that path.
        stable = slot.with_name("current")
        if not stable.is_symlink():
            stable.symlink_to(link)
    record = {"slot": str(original_slot(slot) or slot), "link": str(link), "lasting": str(stable), "key": key}
    write_record(slot / RECORD, json.dumps(record))


def note_prefix(cache: Path, link: Path) -> None:
    """Note that PREFIX was installed from a cache, so that `gpuenv cache` finds its environments."""
    with suppress(OSError):
        write_record(cache / PREFIXES / (short_digest(str(link)) + ".json"), json.dumps({"link": str(link)}))


def linked_slot(link: Path) -> Optional[Path]:
    """Return the slot that PREFIX names, even if it is gone. None if PREFIX is not a link that gpuenv made."""
    target = link.parent / os.readlink(str(link)) if link.is_symlink() else None
    return target if target and is_slot(target) else None


def is_relocated(prefix: Path) -> bool:
    """Return whether the environment was moved or copied to this path, so that its programs still use another one."""
    link = Path(os.path.abspath(str(prefix)))
    # The user may have links of their own that lead to PREFIX.
    while link.is_symlink() and link.exists() and not linked_slot(link):
        link = link.parent.resolve() / os.readlink(str(link))
    slot = linked_slot(link)
    if slot and not _belongs_to_link(slot, link.parent.resolve() / link.name):
        return True
    origin = original_slot(link)
    return bool(origin and not is_same(origin, link))


def _belongs_to_link(slot: Path, link: Path) -> bool:
    beside = _link_beside(slot)
    if beside:
        return beside.name == link.name and is_same(beside.parent, link.parent)
    return slot.parent.name == data_folder_name(link)


def relocation_message(prefix: Path, command: str) -> str:
    return (
        f"The environment at {prefix} was moved or copied there, and its programs still use the old place. "
        f"Make it anew with: {command}"
    )
