"""Whether a compiled add-on loads beside this torch, and holds code for the targets.

An add-on is given as {name, distribution, imports, kernels, expected}. Run as a script, this checks the `addons`
of its settings against their `targets`, and exits with the first fault.
"""

import ctypes
import importlib
import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import Any, Callable, Dict, List

from ..fatbin import fatbins
from .checks import Failed, Skipped
from .library_search import mapped
from .package_code import (
    Code,
    is_optional,
    libraries_in_use,
    library_code,
    listed,
    needed_libraries,
    serves,
    unused_libraries,
    why_not_run,
)
from .packages.files import below_path, top_level_modules, wheel_files


def is_present(addon: Dict[str, Any]) -> bool:
    return bool(addon["expected"] or importlib.util.find_spec(addon["imports"][0].split(".")[0]))


def _twin_is_loaded(path: str) -> bool:
    """Return whether the import chose the library's CPU twin, as PyG's add-ons do where there is no GPU.

    Both register the same operators, and torch aborts when that happens twice.
    """
    folder, name = os.path.split(path)
    twin = os.path.realpath(os.path.join(folder, re.sub("cuda|gpu", "cpu", name)))
    return twin != os.path.realpath(path) and twin in mapped()


def _judge(addon: Dict[str, Any], code: Dict[str, Code], cuda: str, settings: Dict[str, Any]) -> List[str]:
    """Raise Failed if a library that the add-on needs does not run on a target. Returns notes on the others."""
    notes = []
    for target in settings["targets"]:
        needed = needed_libraries(code, target, settings["optional_libraries"], addon["imports"])
        gpu = target["gpu"]
        for library in needed:
            held, name = code[library], os.path.basename(library)
            fault = why_not_run(held, target, cuda)
            if fault:
                raise Failed(f"{name} {fault}")
            if held.isdisjoint(target["runs"]):
                notes.append(f"the driver compiles its PTX for the {gpu}, so the first start is slow")
        unused = unused_libraries(code, target)
        if unused:
            notes.append(f"it does without {', '.join(unused)} on the {gpu}")
    return list(dict.fromkeys(notes))


def check_addon(addon: Dict[str, Any], settings: Dict[str, Any]) -> str:
    import torch  # Its libraries must be loaded first.

    files = wheel_files(addon["distribution"])
    imports = addon["imports"] or top_level_modules(files)
    paths = {path for path in files if path.suffix == ".so"}
    lacks_driver = False

    def load(action: Callable[[str], Any], name: str) -> Any:
        nonlocal lacks_driver
        try:
            return action(name)
        except (ImportError, OSError) as error:
            if "libcuda.so.1: cannot open" not in str(error):
                raise Failed(_explain(addon, imports, error)) from None
            lacks_driver = True

    for name in imports:
        path = getattr(load(importlib.import_module, name), "__file__", None) or ""
        paths |= {Path(path)} if path.endswith(".so") else set()
    libraries = {below_path(path): str(path) for path in paths}
    for path in libraries.values():
        if not os.path.exists(path):
            raise Failed(f"{addon['name']} has lost its library {path}")
    cuda = torch.version.cuda or ""
    # Libraries without GPU code are left alone: some are CPU twins that cannot be loaded as well.
    code = {library: library_code(fatbins(path)) for library, path in libraries.items()}
    code = libraries_in_use(code, cuda, torch.__version__)
    for library, held in code.items():
        is_used = not settings["targets"] or any(serves(held, target) for target in settings["targets"])
        if is_used and not _twin_is_loaded(libraries[library]):
            load(ctypes.CDLL, libraries[library])
    own = [held for library, held in code.items() if not is_optional(library, settings["optional_libraries"])]
    if addon["kernels"] and not own:
        raise Failed(f"{addon['name']} was installed without its kernels: none of its libraries holds GPU code")
    found = "; ".join([listed(frozenset().union(*own)), *_judge(addon, code, cuda, settings)])
    if lacks_driver:
        raise Skipped(f"it links the driver's libcuda.so.1, which is not here; it holds {found}")
    return f"imports {', '.join(imports)}, with {found}"


def _explain(addon: Dict[str, Any], imports: List[str], error: Exception) -> str:
    if "undefined symbol" in str(error):
        return f"{addon['name']} was built for another torch: {error}"
    if isinstance(error, ModuleNotFoundError) and error.name in imports[1:]:
        return f"{addon['name']} was installed without its kernels: there is no module {error.name}"
    return f"{addon['name']} does not import: {error}"


def main(settings: Dict[str, Any]) -> None:
    for addon in settings["addons"]:
        try:
            check_addon(addon, settings)
        except Failed as failure:
            sys.exit(str(failure))
        except Skipped as reason:
            print(f"{addon['name']} was not loaded: {reason}")
