"""Rules for a symbol, a library or an error number that a message names."""

from __future__ import annotations

import re

from gpuenv.diagnose.log.owners import Scene, owners_table
from gpuenv.diagnose.log.patterns import Hit
from gpuenv.diagnose.log.rules.reading import Reading
from gpuenv.model.build import FRAMEWORKS
from gpuenv.tables import rows, settings


def by_symbol(hit: Hit, scene: Scene) -> Reading | None:
    """Blame the library that should have had an undefined symbol."""
    # A terminal may have broken the line inside the symbol.
    rest = hit.after.partition("\n")[0] if hit.whole.endswith(hit.values["symbol"]) else ""
    symbol = hit.values["symbol"] + rest
    cause = next((row["cause"] for row in owners_table()["symbols"] if re.match(row["matches"], symbol)), None)
    if cause != "extension-abi-mismatch":
        return Reading(cause) if cause else None
    if "failed to load image python extension" in scene.message:
        return None
    if scene.owner and scene.owner.name == "torchvision":
        return Reading("torchvision-mismatch")
    if re.search(r"/torch/(?:lib/lib\w+|_c\.[\w-]+)\.so", scene.message):
        return Reading(cause, {"if_in_framework": ""})
    for row in rows("torch-symbols"):
        if row["symbol"] == hit.values["symbol"]:
            ends = [f"{word} {row[end]}" for word, end in (("from", "first"), ("up to", "last")) if row[end]]
            return Reading(cause, {"has_symbol": " ".join(ends)})
    return Reading(cause)


def by_number(hit: Hit, scene: Scene) -> Reading | None:
    """Look up one of CUDA's error numbers."""
    cause = owners_table()["error_numbers"].get(hit.values["status"])
    return Reading(cause, general=True) if cause else None


def by_soname(hit: Hit, scene: Scene) -> Reading | None:
    """Say what a library is part of, if the loader cannot find it and it is none of NVIDIA's."""
    soname = hit.values["soname"]
    if re.match(r"lib(?:av[a-z]+|sw(?:scale|resample))\.", soname):
        return Reading("system-library-missing", {"spec": "conda:ffmpeg<8", "if_ffmpeg": ""})
    if soname.startswith("libpython"):
        return Reading("other-python", general=True)
    if soname.startswith(("libtensorflow", "libtorch_hip", "libc10_hip")):
        return Reading("extension-abi-mismatch", general=True)
    if soname.startswith(("libtorch", "libc10")):
        return Reading("extension-abi-mismatch", {"if_unloaded": ""}, general=True)
    if package := settings("import-fixes")["libraries"].get(soname):
        return Reading("system-library-missing", {"spec": f"conda:{package}"}, general=True)
    if re.match(r"libnvidia-.*\.so\.\d{3}", soname):
        return Reading("driver-library-mismatch", {"if_part": ""})
    is_drivers = re.match(r"lib(?:nvidia-|nvcuvid|nvoptix)", soname)
    if is_drivers:
        return Reading("driver-not-visible", {"if_capability": ""}, general=True)
    if re.match(r"lib(?:cu(?:df|ml|graph|vs|spatial|opt)|raft|rmm|kvikio)", soname):
        return Reading("missing-cuda-library", general=True)
    return None if re.match(r"lib(?:cu|nv|nccl|npp)", soname) else Reading("system-library-missing", general=True)


def by_dll(hit: Hit, scene: Scene) -> Reading:
    """Tell an extension for another torch from a missing DLL. Windows words both alike, in the user's language."""
    name, owner = hit.values.get("imported", "").lower(), scene.owner
    if owner and owner.name == "torchvision":
        return Reading("torchvision-mismatch", general=True)
    links_torch = owner and owner.is_extension and owner.framework == "torch" and owner.name != "triton"
    is_in_framework = owner and owner.name in FRAMEWORKS and (scene.caller or owner.name) == owner.name
    is_compiled = re.search(owners_table()["compiled_module"], name) and not is_in_framework
    if links_torch or (is_compiled and not (owner and owner.is_extension)):
        is_published = owner and owner.is_extension and owner.listed
        return Reading("extension-abi-mismatch", {} if is_published else {"if_dll": ""}, general=True)
    return Reading("windows-dll-missing", general=True)


def by_own_library(hit: Hit, scene: Scene) -> Reading:
    """Say why bitsandbytes lacks its own library for torch's CUDA, or DGL its own for torch's release."""
    name = "dgl" if re.search("dgl|graphbolt", hit.values["match"].lower()) else "bitsandbytes"
    if scene.shows(rf"[/\\]{name}[/\\]") and not scene.shows(rf"-packages[/\\]+{name}"):
        return Reading("source-checkout-imported")
    if name == "dgl":
        return Reading("extension-abi-mismatch")
    return Reading("missing-cuda-library", {"if_own_library": ""})
