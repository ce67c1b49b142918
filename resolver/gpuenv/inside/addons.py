"""Whether a compiled add-on loads beside this torch, and holds code for the targets.

An add-on is given as {name, distribution, imports, kernels, expected}. Run as a script, this checks the `addons`
of a JSON file against its `targets`, and exits with the first fault.
"""

import csv
import ctypes
import importlib
import importlib.util
import json
import os
import re
import sys
from pathlib import Path
from typing import Any, Dict, List

from .checks import Failed
from .coverage import listed, missing_from
from .fatbin import fatbins


def _installed_files(distribution: str) -> List[Path]:
    wanted = re.sub(r"[-_.]+", "_", distribution).lower()
    for folder in map(Path, sys.path):
        for record in folder.glob("*.dist-info/RECORD"):
            if re.sub(r"[_.]+", "_", record.parent.name.split("-")[0]).lower() == wanted:
                with record.open(encoding="utf-8") as file:
                    return [folder / row[0] for row in csv.reader(file) if row]
    return []


def is_present(addon: Dict[str, Any]) -> bool:
    return bool(addon["expected"] or importlib.util.find_spec(addon["imports"][0].split(".")[0]))


def _top_level_modules(files: List[Path]) -> List[str]:
    folders = set(map(Path, sys.path))
    packages = {path.parent.name for path in files if path.name == "__init__.py" and path.parent.parent in folders}
    modules = {path.name.split(".")[0] for path in files if path.parent in folders and path.suffix in (".py", ".so")}
    return sorted((packages | modules) - {"setup", "test", "tests", "docs", "examples", "benchmarks"})


def check_addon(addon: Dict[str, Any], settings: Dict[str, Any]) -> str:
    import torch  # noqa: F401  (its libraries must be loaded first)

    files = _installed_files(addon["distribution"])
    imports = addon["imports"] or _top_level_modules(files)
    libraries = {str(path) for path in files if path.suffix == ".so"}
    try:
        for name in imports:
            path = getattr(importlib.import_module(name), "__file__", None) or ""
            libraries |= {path} if path.endswith(".so") else set()
        code = {path: set().union(*fatbins(path)) for path in sorted(libraries) if os.path.getsize(path)}
        # Libraries without GPU code are left alone: some are CPU twins that cannot be loaded as well.
        code = {path: names for path, names in code.items() if names}
        for path in code:
            ctypes.CDLL(path)
    except (ImportError, OSError) as error:
        raise Failed(_explain(addon, imports, error)) from None
    if addon["kernels"] and not code:
        raise Failed(f"{addon['name']} was installed without its kernels: none of its libraries holds GPU code")
    for path, names in code.items():
        missing = missing_from(names, settings)
        if missing:
            raise Failed(f"{os.path.basename(path)} has no code for the {missing}: it holds {listed(names)}")
    held = set().union(*code.values())
    return f"imports {', '.join(imports)}, with {listed(held)}"


def _explain(addon: Dict[str, Any], imports: List[str], error: Exception) -> str:
    if "undefined symbol" in str(error):
        return f"{addon['name']} was built for another torch: {error}"
    if isinstance(error, ModuleNotFoundError) and error.name in imports[1:]:
        return f"{addon['name']} was installed without its kernels: there is no module {error.name}"
    return f"{addon['name']} does not import: {error}"


def main() -> None:
    with open(sys.argv[1]) as file:
        settings = json.load(file)
    for addon in settings["addons"]:
        try:
            check_addon(addon, settings)
        except Failed as failure:
            sys.exit(str(failure))


if __name__ == "__main__":
    main()
