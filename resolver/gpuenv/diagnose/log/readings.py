"""Rules that find the cause from a name in a message: a symbol, a library, a module or a range of versions."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuenv.diagnose.log.owners import FRAMEWORKS, Scene, owner_of_module, owners_table
from gpuenv.diagnose.log.patterns import Hit
from gpuenv.model.names import pypi_name
from gpuenv.tables import records, rows, settings

_IN_BUILD = r"pip-build-env|get_requires_for_build|getting requirements to build|builds-v0|build.isolation|egg_info"
_CAUSE_OF_CHANGE_IN = {"setuptools": "setuptools-too-new", "numpy<2.0": "numpy2-with-old-build"}


class Reading(NamedTuple):
    cause: str
    values: Mapping[str, str] = {}
    """What the cause's summary and fix may use. Under `spec` is a requirement that the fix adds."""
    general: bool = False
    """Whether it gives way to any signature that knows the same line."""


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


def by_soname(hit: Hit, scene: Scene) -> Reading | None:
    """Say what a library is part of, if the loader cannot find it and it is none of NVIDIA's."""
    soname = hit.values["soname"]
    if re.match(r"lib(?:av[a-z]+|sw(?:scale|resample))\.", soname):
        return Reading("system-library-missing", {"spec": "conda:ffmpeg<8", "conda": "ffmpeg<8", "if_ffmpeg": ""})
    if soname.startswith("libpython"):
        return Reading("other-python", general=True)
    if soname.startswith(("libtorch", "libc10")):
        return Reading("extension-abi-mismatch", {"if_unloaded": ""}, general=True)
    if package := settings("import-fixes")["libraries"].get(soname):
        return Reading("system-library-missing", {"spec": f"conda:{package}", "conda": package}, general=True)
    is_drivers = re.match(r"lib(?:nvidia-|nvcuvid|nvoptix)", soname)
    if is_drivers:
        return Reading("driver-not-visible", {"if_capability": ""}, general=True)
    return None if re.match(r"lib(?:cu|nv|nccl|npp)", soname) else Reading("system-library-missing", general=True)


def by_module(hit: Hit, scene: Scene) -> Reading | None:
    """Say why a module, or a name in one, is not there."""
    module, name = hit.values.get("module", ""), hit.values.get("name", "")
    if not module and "cannot import" in scene.message:
        # Before 3.7, Python did not say from where.
        imports = re.findall(rf"from ([\w.]+) import [^\n]*\b{name}\b", hit.before)
        module = "" if not imports or imports[-1].startswith(".") else imports[-1]
    dotted = ".".join(filter(None, (module, name)))
    top, values = dotted.partition(".")[0], {"missing": dotted}
    if changed := _by_known_change(dotted):
        return changed._replace(values={**changed.values, **_caller(scene, top)})
    if re.search(owners_table()["compiled_module"], dotted.lower()) and top not in FRAMEWORKS:
        return _unbuilt(hit, scene, values)
    if dotted == top:
        return _absent(top, scene) if module else None
    is_installed = scene.shows(rf"-packages[/\\]+{re.escape(top.lower())}\b") or owner_of_module(top)
    if not (is_installed or scene.caller) or "partially initialized" in scene.message:
        return None
    if scene.caller == "torchvision" and top == "torch":
        return Reading("torchvision-mismatch")
    package = _package_of(top)
    values |= {"provider": package or top} | ({"provider_on_pypi": package} if package else {})
    if scene.caller == top.lower() and "no attribute" not in scene.message:
        values["if_itself"] = ""
    return Reading("api-removed", values | _caller(scene, top), general=True)


def _caller(scene: Scene, provider: str) -> dict[str, str]:
    """Return the installed package whose code used a module of another, if the traceback shows one."""
    module = next((module for module in scene.callers if module != provider.lower()), None)
    package = _package_of(module) if module else None
    return ({"caller": package or module} if module else {}) | ({"caller_on_pypi": package} if package else {})


def _package_of(module: str) -> str | None:
    from gpuenv.project.code.modules import package_of

    return owner.name if (owner := owner_of_module(module)) else package_of(module)


def _by_known_change(dotted: str) -> Reading | None:
    """Look a name up among those that only some releases of a package, or of Python, have."""
    from gpuenv.project.code.versioned import releases_with, versioned_name

    # An import stops at the first part of a name that is missing, so `torch.func.vmap` says nothing of `torch.func`.
    if versioned_name(dotted) != dotted:
        return None
    package, versions = releases_with(dotted)
    values = {"missing": dotted, "provider": package, "edge": versions.lstrip("<>=")}
    if package == "python":
        before = f"3.{int(values['edge'].partition('.')[2]) - 1}"
        values |= {"needs_python": before if "<" in versions else values["edge"], f"if_{dotted}": ""}
        return Reading("other-python", values)
    if cause := _CAUSE_OF_CHANGE_IN.get(package) or _CAUSE_OF_CHANGE_IN.get(package + versions):
        return Reading(cause)
    return Reading("api-removed" if "<" in versions else "dependency-too-old", values | {"spec": package + versions})


def _unbuilt(hit: Hit, scene: Scene, values: dict[str, str]) -> Reading:
    """Tell a checkout that hides the installed package from a package that was installed without its compiled part."""
    top = values["missing"].partition(".")[0].lower()
    paths = [*re.findall(r"\((\S+)/__init__\.py\)", scene.message), *(f"{path}/" for path, _ in scene.frames[:1])]
    is_checkout = any(f"/{top}/" in f"{path}/" and "-packages/" not in path for path in paths)
    return Reading("source-checkout-imported" if is_checkout else "extension-not-built", values, general=True)


def _absent(module: str, scene: Scene) -> Reading:
    if module in ("torch", "numpy", "packaging", "psutil", "Cython", "wheel") and scene.shows(_IN_BUILD):
        return Reading("build-isolation", {"missing": module})
    package = _package_of(module)
    values = {"missing": module} | ({"spec": package} if package else {})
    if not package:
        from gpuenv.project.code.modules import why_not_installed

        values |= {"why_not": why} if (why := why_not_installed(module)) else {}
    return Reading("module-missing", values, general=True)


def by_bound(hit: Hit, scene: Scene) -> Reading | None:
    """Take the range of versions that a package asks of another when it is imported."""
    name = pypi_name(hit.values["package"].lower())
    is_package = any(row["package"] == name for row in rows("modules"))
    package = name if is_package else _package_of(name.replace("-", "_"))
    if "bound" in hit.values:
        bound = re.sub(r"[^\w.<>=!~*]+", ",", re.sub(r"(?<=[<>=]) +|\band\b", "", hit.values["bound"])).strip(",.")
    else:
        is_ceiling = re.search(r"(?:or|and) (?:less|lower|older|earlier|below)", hit.values["match"].lower())
        release = hit.values["release"].split(".")
        bound = f"<{'.'.join([*release[:-1], str(int(release[-1]) + 1)])}" if is_ceiling else f">={'.'.join(release)}"
    try:
        spec = f"{package}{SpecifierSet(bound)}"
    except InvalidSpecifier:
        return None
    values = {"spec": spec, "provider": package or ""} | _caller(scene, name)
    return Reading("import-time-bound", values, general=True) if package else None


def by_requirement(hit: Hit, scene: Scene) -> Reading:
    """Take the requirement for which an installer found no file."""
    name, pin = pypi_name(hit.values["package"].lower()), re.search(r"==([\d.]*\d)", hit.values.get("pin", ""))
    is_solved = name in FRAMEWORKS or name in settings("torch")["compiled_dependents"] or records(f"packages/{name}")
    spec = {"spec": f"{name}=={pin[1]}" if pin else name} if is_solved else {}
    return Reading("conflicting-pins", {"if_no_wheel": ""} | spec, general=True)


def by_dll(hit: Hit, scene: Scene) -> Reading:
    """Tell an extension for another torch from a missing DLL. Windows words both alike, in the user's language."""
    name, owner = hit.values.get("imported", "").lower(), scene.owner
    if owner and owner.name == "torchvision":
        return Reading("torchvision-mismatch", general=True)
    links_torch = owner and owner.is_extension and owner.framework == "torch" and owner.name != "triton"
    is_in_framework = owner and owner.name in FRAMEWORKS and (scene.caller or owner.name) == owner.name
    is_compiled = re.search(owners_table()["compiled_module"], name) and not is_in_framework
    if links_torch or (is_compiled and not (owner and owner.is_extension)):
        return Reading("extension-abi-mismatch", general=True)
    return Reading("windows-dll-missing", general=True)


def by_own_library(hit: Hit, scene: Scene) -> Reading:
    """Say why a package lacks its own library for torch's CUDA."""
    if scene.shows(r"-packages[/\\]+bitsandbytes") or not scene.shows(r"[/\\]bitsandbytes[/\\]"):
        return Reading("missing-cuda-library", {"if_own_library": ""})
    return Reading("source-checkout-imported")


RULES: dict[str, Callable[[Hit, Scene], Reading | None]] = {
    "symbol": by_symbol,
    "soname": by_soname,
    "module": by_module,
    "bound": by_bound,
    "requirement": by_requirement,
    "dll": by_dll,
    "own_library": by_own_library,
}
