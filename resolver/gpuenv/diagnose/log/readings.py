"""Rules that find the cause from a name in a message: a symbol, a library, a module or a range of versions."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuenv.diagnose.log.owners import FRAMEWORKS, Scene, listed_owners, owner_of_module, owners_table
from gpuenv.diagnose.log.patterns import Hit
from gpuenv.model.names import pypi_name
from gpuenv.tables import records, rows, settings

_ISOLATED = r"pip-build-env|get_requires_for_build|getting requirements to build|builds-v0|build_meta|pep.?517"
_OFTEN_OWN = ("datasets", "evaluate", "diffusion", "ldm")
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
    if soname.startswith("libtensorflow"):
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
    if dotted != top and _package_of(top) and _is_shadowed(top, scene):
        return Reading("module-shadowed", {"script": f"{top}.py"})
    if changed := _by_known_change(dotted):
        return changed._replace(values={**changed.values, **_caller(scene, top)})
    if module == top and scene.shows(r"\(unknown ?location\)") and owner_of_module(top):
        return Reading("source-checkout-imported", values, general=True)
    if re.search(owners_table()["compiled_module"], dotted.lower()) and top not in FRAMEWORKS:
        return _unbuilt(hit, scene, values)
    # Python 2 writes the whole name, without quotes, whichever part of it is missing.
    if dotted == top or f"no module named {dotted.lower()}" in scene.message:
        return _absent(top, scene) if module else None
    is_seen = scene.shows(rf"-packages[/\\]+{re.escape(top.lower())}\b") or owner_of_module(top)
    package = _package_of(dotted)
    # An import got as far as this package, so it is installed, unless the project has a folder of that name.
    is_installed = is_seen or (package and "attribute" not in scene.message and top not in _OFTEN_OWN)
    if not (is_installed or scene.caller) or "partially initialized" in scene.message:
        return None
    if scene.caller == "torchvision" and top == "torch":
        return Reading("torchvision-mismatch")
    values |= {"provider": package or top} | ({"provider_on_pypi": package} if package else {})
    if scene.caller == top.lower() and "no attribute" not in scene.message:
        values["if_itself"] = ""
    return Reading("api-removed", values | _caller(scene, top), general=True)


def _is_shadowed(module: str, scene: Scene) -> bool:
    """Return whether a file of the module's name lies outside the installed packages, and has got in its way."""
    if not re.search("no attribute|partially initialized|is not a package|[.]py[)]", scene.message):
        return False
    return scene.shows(rf"""(?:file "|\()(?![^"\n]*-packages)(?:[^"\n]*[/\\])?{re.escape(module.lower())}\.py[")]""")


def _caller(scene: Scene, provider: str) -> dict[str, str]:
    """Return the installed package whose code used a module of another, if the traceback shows one."""
    module = next((module for module in scene.callers if module != provider.lower()), None)
    # Triton is torch's own dependency, whoever else is on the way.
    module = module or ("torch" if provider == "triton" else None)
    package = _package_of(module) if module else None
    return ({"caller": package or module} if module else {}) | ({"caller_on_pypi": package} if package else {})


def _package_of(module: str) -> str | None:
    from gpuenv.project.code.modules import package_of

    return owner.name if (owner := owner_of_module(module)) else package_of(module)


def _by_known_change(dotted: str) -> Reading | None:
    """Look a name up among those that only some releases of a package, or of Python, have."""
    from gpuenv.project.code.versioned import releases_with, versioned_name

    # An import stops at the first part of a name that is missing, so `torch.func.vmap` says nothing of `torch.func`.
    if not (known := releases_with(dotted) if versioned_name(dotted) == dotted else _removed_by_break(dotted)):
        return None
    package, versions = known
    values = {"missing": dotted, "provider": package, "edge": versions.lstrip("<>=")}
    if package == "python":
        before = f"3.{int(values['edge'].partition('.')[2]) - 1}"
        values |= {"needs_python": before if "<" in versions else values["edge"], f"if_{dotted}": ""}
        return Reading("other-python", values)
    if cause := _CAUSE_OF_CHANGE_IN.get(package) or _CAUSE_OF_CHANGE_IN.get(package + versions):
        return Reading(cause)
    return Reading("api-removed" if "<" in versions else "dependency-too-old", values | {"spec": package + versions})


def _removed_by_break(dotted: str) -> tuple[str, str] | None:
    """Return the package and the releases that have a name, if data/breaking.toml says which one removed it."""
    package = _package_of(dotted) if "." in dotted else None
    changes = settings("breaking").get(package or "", {}).items()
    removed = re.compile(rf"removed .*[`.]{re.escape(dotted.rpartition('.')[2])}`")
    return next(((package, f"<{release}") for release, what in changes if package and removed.match(what)), None)


def _unbuilt(hit: Hit, scene: Scene, values: dict[str, str]) -> Reading:
    """Tell a checkout that hides the installed package from a package that was installed without its compiled part."""
    top = values["missing"].partition(".")[0].lower()
    paths = [*re.findall(r"\((\S+)/__init__\.py\)", scene.message), *(frame.path for frame in scene.frames[:1])]
    is_checkout = any(f"/{top}/" in f"{path}/" and "-packages/" not in path for path in paths)
    return Reading("source-checkout-imported" if is_checkout else "extension-not-built", values, general=True)


def _absent(module: str, scene: Scene) -> Reading:
    if scene.shows(_ISOLATED):
        return Reading("build-isolation", {"missing": module}, general=True)
    package = _package_of(module)
    values = {"missing": module} | ({"spec": package} if package else {})
    if scene.shows(r"setup\.py"):
        values["if_building"] = ""
    if not package:
        from gpuenv.project.code.modules import why_not_installed

        values |= {"why_not": why} if (why := why_not_installed(module)) else {}
    return Reading("module-missing", values, general=True)


def by_bound(hit: Hit, scene: Scene) -> Reading | None:
    """Take the range of versions that a package asks of another when it is imported."""
    name = pypi_name(hit.values["package"].lower())
    package = _known_package(name)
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


def by_request(hit: Hit, scene: Scene) -> Reading | None:
    """Take the package that a message tells the user to install, if it is a known one."""
    package = _known_package(hit.values["package"])
    return Reading("module-missing", {"spec": package}, general=True) if package else None


def by_upgrade(hit: Hit, scene: Scene) -> Reading | None:
    """Take the package that a message tells the user to upgrade, if it is a known one."""
    package = _known_package(hit.values["package"])
    return Reading("dependency-too-old", {"spec": package}, general=True) if package else None


def _known_package(word: str) -> str | None:
    """Return the package that a message means by its name, its module's name or its title."""
    name = pypi_name(word.lower())
    if any(row["package"] == name for row in rows("modules")):
        return name
    titled = (owner.name for owner in listed_owners().values() if re.fullmatch(owner.marks, name.replace("-", "")))
    return _package_of(name.replace("-", "_")) or next(titled, None)


def by_removal(hit: Hit, scene: Scene) -> Reading | None:
    """Take the release in which a package itself says that it removed a name."""
    package, edge = _package_of(hit.values["package"].lower()), hit.values["release"]
    if not package or "error" not in scene.message:
        return None
    values = {"missing": hit.values["module"], "provider": package, "edge": edge, "spec": f"{package}<{edge}"}
    return Reading("api-removed", values | _caller(scene, package), general=True)


def by_member(hit: Hit, scene: Scene) -> Reading | None:
    """Blame a change of release for a missing attribute or argument, if it is one between packages."""
    name, owner = hit.values["name"], owner_of_module(hit.values.get("module", ""))
    if owner and "." in hit.values["module"]:
        values = {"missing": name, "provider": owner.name, "provider_on_pypi": owner.name}
        return Reading("api-removed", values | _caller(scene, owner.name), general=True)
    if "module" not in hit.values and scene.caller:
        return Reading("api-removed", {"argument": name} | _caller(scene, ""), general=True)
    return None


def by_import(hit: Hit, scene: Scene) -> Reading | None:
    """Suspect the versions when one installed package fails in its import, in itself or inside another."""
    inner, importer = scene.caller, scene.importer
    # At a module's top level, nothing that the importer passed can be at fault.
    if inner and scene.frames[0].is_import and (owner := owner_of_module(inner)) and owner.is_extension:
        return Reading("import-failed")
    if not inner or not importer or inner in (importer, *FRAMEWORKS):
        return None
    package = _package_of(inner)
    values = {"provider": package or inner} | ({"provider_on_pypi": package} if package else {})
    return Reading("package-too-new", values | _caller(scene, inner))


def by_requirement(hit: Hit, scene: Scene) -> Reading:
    """Take the requirement for which an installer found no file."""
    name, pin = pypi_name(hit.values["package"].lower()), re.search(r"==(\d+(?:\.\d+)*)", hit.values.get("pin", ""))
    owner = listed_owners().get(name)
    is_solved = owner.is_solved and not owner.plain if owner else records(f"packages/{name}")
    spec = {"spec": f"{name}=={pin[1]}" if pin else name} if is_solved else {}
    # Where pip lists no release at all, another index would not help: none is for this Python.
    local = {"if_local": ""} if "+" in hit.values.get("pin", "") and not scene.shows("from versions: none") else {}
    return Reading("conflicting-pins", {"if_no_wheel": ""} | local | spec, general=True)


def by_channel(hit: Hit, scene: Scene) -> Reading:
    """Say where else to look for a package that conda's channels lack."""
    owner = owner_of_module(hit.values["package"])
    advice = owner.windows if owner and scene.systems <= {"windows"} else ""
    if "WSL" in advice and scene.systems:
        return Reading("unsupported-platform")
    on_windows = f"If this is Windows: {advice}." if advice else ""
    return Reading("conflicting-pins", {"if_channel": "", "on_windows": on_windows})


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
    """Say why bitsandbytes lacks its own library for torch's CUDA, or DGL its own for torch's release."""
    name = "dgl" if re.search("dgl|graphbolt", hit.values["match"].lower()) else "bitsandbytes"
    if scene.shows(rf"[/\\]{name}[/\\]") and not scene.shows(rf"-packages[/\\]+{name}"):
        return Reading("source-checkout-imported")
    if name == "dgl":
        return Reading("extension-abi-mismatch")
    return Reading("missing-cuda-library", {"if_own_library": ""})


RULES: dict[str, Callable[[Hit, Scene], Reading | None]] = {
    "symbol": by_symbol,
    "number": by_number,
    "soname": by_soname,
    "module": by_module,
    "bound": by_bound,
    "requirement": by_requirement,
    "removal": by_removal,
    "member": by_member,
    "import": by_import,
    "request": by_request,
    "upgrade": by_upgrade,
    "channel": by_channel,
    "dll": by_dll,
    "own_library": by_own_library,
}
