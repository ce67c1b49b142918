"""Asking the dynamic loader what it has loaded, and where it would find more."""

import ctypes
import fnmatch
import glob
import os
import re
import shutil
from functools import lru_cache
from typing import Any, Dict, List, Optional

from ..launch import output_of

_RTLD_DI_SERINFO, _RTLD_DI_SERINFOSIZE = 4, 5


class _Folder(ctypes.Structure):
    _fields_ = [("name", ctypes.c_char_p), ("flags", ctypes.c_uint)]


class _SearchPath(ctypes.Structure):
    _fields_ = [("size", ctypes.c_size_t), ("count", ctypes.c_uint), ("folders", _Folder * 1)]


def mapped() -> List[str]:
    """Return the real paths of the files in this process."""
    with open("/proc/self/maps", "rb") as file:
        return list(dict.fromkeys(map(os.fsdecode, re.findall(rb" (/.*)", file.read()))))


def _loaded(name: Optional[str]) -> Any:
    try:
        return ctypes.CDLL(name, os.RTLD_NOLOAD | os.RTLD_LAZY)
    except OSError:
        return None


def path_of(soname: str) -> Optional[str]:
    """Return the file that answers to a name in this process, if one is loaded."""
    library = _loaded(soname)
    # A handle is a link_map, whose second field is the path.
    name = library and ctypes.c_char_p.from_address(library._handle + ctypes.sizeof(ctypes.c_void_p)).value
    return os.fsdecode(name) if name else None


@lru_cache(maxsize=None)
def search_path(opener: Optional[str]) -> List[str]:
    """Return the folders that a loaded library's dlopen searches, in order. None stands for Python itself."""
    handle = ctypes.c_void_p((_loaded(opener) or ctypes.CDLL(None))._handle)
    dlinfo, head = ctypes.CDLL("libdl.so.2").dlinfo, _SearchPath()
    dlinfo(handle, _RTLD_DI_SERINFOSIZE, ctypes.byref(head))
    buffer = ctypes.create_string_buffer(bytes(head), max(head.size, ctypes.sizeof(head)) + 1)
    dlinfo(handle, _RTLD_DI_SERINFO, buffer)
    folders = (_Folder * head.count).from_buffer(buffer, _SearchPath.folders.offset)
    return [os.fsdecode(folder.name) for folder in folders]


@lru_cache(maxsize=None)
def _cache() -> Dict[str, str]:
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin")
    listing = output_of([ldconfig, "-p"])[1] if ldconfig else ""
    return dict(reversed(re.findall(r"(\S+) \(libc6,\w[^)]*64[^)]*\) => (.+)", listing)))


def in_loader_cache(soname: str) -> Optional[str]:
    """Return the newest of the machine's own libraries with a name, which may be a pattern."""
    return _cache().get(max(fnmatch.filter(_cache(), soname), default=""))


def find(soname: str, opener: Optional[str] = None) -> Optional[str]:
    """Return the file that the opener would get for a name, which may be a pattern such as libcudnn.so.[89]."""
    files = (
        path
        for folder in search_path(opener)
        for path in sorted(glob.glob(os.path.join(glob.escape(folder), soname)), reverse=True)
    )
    return path_of(soname) or next(filter(os.path.exists, files), None) or _cache().get(soname)
