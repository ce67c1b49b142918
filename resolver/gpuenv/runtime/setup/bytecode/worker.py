"""Write the .pyc files of some folders. The environment's own Python runs this file as a script.

    worker.py ROOT CACHE FOLDER...

Each folder is named from ROOT, and stands for the modules that are directly in it. Their compiled code is kept in one
file of the cache, under a digest of their text, so that the next environment with those modules only has to copy it.
A line is printed for each folder that is done. It imports little, since a small change has to wait for its start.
"""

import marshal
import os
import sys
import zlib
from contextlib import suppress
from hashlib import sha256
from importlib.util import MAGIC_NUMBER, cache_from_source


def _header(source: str) -> bytes:
    """Return the start of a .pyc file that Python takes as current for the source. Its flags came with 3.7."""
    status = os.stat(source)
    numbers = [0] * (sys.version_info >= (3, 7)) + [int(status.st_mtime), status.st_size]
    return MAGIC_NUMBER + b"".join((number & 0xFFFFFFFF).to_bytes(4, "little") for number in numbers)


def _read(path: str, size: int = -1) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(size)
    except (FileNotFoundError, PermissionError):
        return b""


def _write(path: str, content: bytes) -> None:
    """Replace a file in one step, since a Python may be reading it, and it may be a link into a package cache."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = f"{path}.{int.from_bytes(os.urandom(6), 'little')}"
    try:
        with open(draft, "wb") as file:
            file.write(content)
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            os.unlink(draft)


def _compiled(source: str, text: bytes) -> bytes:
    """Return a module's code, or nothing if it is a template or is meant for another Python.

    The code names the source by its relative path, and Python puts the whole one in when it imports the module.
    """
    try:
        return marshal.dumps(compile(text, source, "exec", dont_inherit=True))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return b""


def compile_folder(folder: str, cache: str) -> None:
    paths = sorted(os.path.join(folder, name) for name in os.listdir(folder) if name.endswith(".py"))
    headers = {path: _header(path) for path in paths if os.path.isfile(path)}
    texts = [(path, _read(path)) for path, new in headers.items() if _read(cache_from_source(path), len(new)) != new]
    if not texts:
        return
    digests = [(path, sha256(text).hexdigest()) for path, text in texts]
    entry = os.path.join(cache, sha256(ascii([sys.version, MAGIC_NUMBER, digests]).encode()).hexdigest()[:32])
    try:
        codes = marshal.loads(zlib.decompress(_read(entry)))
    except zlib.error:
        # The entry is absent, or fails zlib's checksum.
        codes = [_compiled(path, text) for path, text in texts]
        # A cache that is full or somebody else's only costs time.
        with suppress(OSError):
            _write(entry, zlib.compress(marshal.dumps(codes), 1))
    for (path, _), code in zip(texts, codes):
        if code:
            _write(cache_from_source(path), headers[path] + code)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    for each in sys.argv[3:]:
        compile_folder(each, sys.argv[2])
        print(flush=True)
