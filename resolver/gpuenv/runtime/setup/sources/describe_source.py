"""Ask a source tree's build back end for its metadata (PEP 517), in one process, so that its code runs once.

It runs in the tree, under a Python that has the tree's build requirements. Its one argument is a JSON object:

    backend, backend_path   as in pyproject.toml
    ask_requirements        whether to ask the back end first what else it needs
    out                     a folder, which gets METADATA or, if more must be installed first, requires.json
"""

import importlib
import json
import os
import shutil
import sys
import zipfile
from pathlib import Path
from typing import Any, List


def load_backend(name: str, folders: List[str]) -> Any:
    sys.path[:0] = [os.path.abspath(folder) for folder in folders]
    module, _, attributes = name.partition(":")
    backend = importlib.import_module(module)
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    return backend


def write_metadata(backend: Any, out: Path) -> None:
    if hasattr(backend, "prepare_metadata_for_build_wheel"):
        folder = out / backend.prepare_metadata_for_build_wheel(str(out), None)
        shutil.copyfile(str(folder / "METADATA"), str(out / "METADATA"))
        return
    with zipfile.ZipFile(str(out / backend.build_wheel(str(out), None))) as wheel:
        name = next(name for name in wheel.namelist() if name.endswith(".dist-info/METADATA") and name.count("/") == 1)
        (out / "METADATA").write_bytes(wheel.read(name))


def main() -> None:
    job = json.loads(sys.argv[1])
    out, backend = Path(job["out"]), load_backend(job["backend"], job["backend_path"])
    if job["ask_requirements"] and hasattr(backend, "get_requires_for_build_wheel"):
        requires = backend.get_requires_for_build_wheel(None)
        if requires:
            (out / "requires.json").write_text(json.dumps(list(requires)))
            return
    write_metadata(backend, out)


if __name__ == "__main__":
    main()
