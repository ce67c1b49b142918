"""What an environment's Python does at each start. This file is copied into its site-packages.

It must stay quick, and so imports next to nothing.
"""

import os
import sys

IN_USE = "share/gpuenv/in-use"
"""Each running Python holds a shared lock on this file, which keeps an install from deleting the environment."""
REPLACED = "share/gpuenv/replaced"
"""Holds the time at which another environment took this one's place."""
ACTIVE = "_GPUENV_PREFIX"
"""The variable that names the environment whose compilers have been chosen, by activation or by its Python."""
_SHOWN = ("executable", "_base_executable", "prefix", "exec_prefix", "base_prefix", "base_exec_prefix")
_started = False


def start(slot: str, link: str, stable: str) -> None:
    """Prepare this Python. `slot` is the real folder, `link` is PREFIX, and `stable` is the path to show."""
    global _started
    # Under a venv, Python reads each .pth file twice.
    if not _started:
        _started = True
        _refuse_copy(slot, link)
        _mark_in_use(slot)
        if _is_same(stable, slot):
            _show_stable_paths(slot, stable)
        elif os.path.exists(f"{slot}/{REPLACED}"):
            print(f"gpuenv: {slot} has been replaced. The current Python is {stable}/bin/python.", file=sys.stderr)
    if _is_same(link, slot):
        _import_from_slot(slot, link, stable)


def use_own_compilers(
    slot: str, stable: str, fixed: "dict[str, str]", lists: "dict[str, str]", separators: "dict[str, str]"
) -> None:
    """Set the variables by which builds find the compilers, unless activation or a parent Python has done so.

    `fixed` replaces the machine's values, and `lists` goes before them. What is changed afterwards thus stays.
    """
    if _is_same(os.environ.get(ACTIVE, ""), slot):
        return
    root = stable if _is_same(stable, slot) else slot
    for name, value in fixed.items():
        # The choice of GPUs is the one that people make for a single build.
        if not (name == "TORCH_CUDA_ARCH_LIST" and os.environ.get(name)):
            os.environ[name] = value.replace(slot, root)
    # A venv on top of the environment keeps its own `python` and `pip`.
    programs = os.pathsep.join(dict.fromkeys([f"{sys.prefix}/bin", f"{root}/bin"]))
    os.environ.setdefault("PATH", os.defpath)
    for name, value in dict(lists, PATH=programs).items():
        os.environ[name] = separators[name].join(filter(None, [value.replace(slot, root), os.environ.get(name)]))


def _is_same(one: str, other: str) -> bool:
    return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)


def _with_root(path: str, new: str, *old: str) -> str:
    return next((new + path[len(root) :] for root in old if f"{path}/".startswith(f"{root}/")), path)


def _refuse_copy(slot: str, link: str) -> None:
    """Exit in a copy of a project, whose PREFIX leads to the original's environment. pip would change that one."""
    try:
        with open("/proc/self/cmdline", "rb") as file:
            interpreter_and_script = [sys.executable, os.fsdecode(file.read().split(b"\0")[1])]
        prefixes = [os.path.dirname(os.path.dirname(os.path.abspath(path))) for path in interpreter_and_script]
    except (OSError, IndexError):
        return
    for prefix in prefixes:
        is_like_link = os.path.basename(prefix) == os.path.basename(link) and os.path.islink(prefix)
        if is_like_link and os.readlink(prefix) == slot and not _is_same(*map(os.path.dirname, (prefix, link))):
            print(f"error: {prefix} is a copy that leads to {link}. Run `gpuenv install` or setup.sh.", file=sys.stderr)
            sys.stderr.flush()
            # Python would report a SystemExit here as its own failure to start.
            os._exit(2)


def _mark_in_use(slot: str) -> None:
    import fcntl

    try:
        fcntl.flock(os.open(f"{slot}/{IN_USE}", os.O_RDONLY), fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        # The file system has no locks. removal.py has other ways to tell.
        return


def _show_stable_paths(slot: str, stable: str) -> None:
    """Put the stable path into `sys`, where Jupyter, editors, venv and pip read and record it."""
    for name in _SHOWN:
        if getattr(sys, name, None):
            setattr(sys, name, _with_root(getattr(sys, name), stable, slot))


def _import_from_slot(slot: str, *links: str) -> None:
    """Put the real folder on Python's path, so that a job keeps its environment when the link is switched."""
    packages = (getattr(module, "__dict__", {}).get("__path__") for module in list(sys.modules.values()))
    for paths in (sys.path, *packages):
        if isinstance(paths, list):
            paths[:] = dict.fromkeys(_with_root(path, slot, *links) for path in paths)
