"""The rule for a module, or a name in one, that is not there."""

from __future__ import annotations

import re

from gpuenv.diagnose.log.owners import Scene, owner_of_module, owners_table
from gpuenv.diagnose.log.patterns import Hit
from gpuenv.diagnose.log.rules.interfaces import interfaces_table
from gpuenv.diagnose.log.rules.reading import Reading, caller_values, dated_reading, is_misspelt, package_of_module
from gpuenv.model.build import FRAMEWORKS
from gpuenv.tables import settings

_ISOLATED = (
    r"pip-build-env|build dependency|get_requires_for_build|getting requirements to build|builds-v0|build_meta|pep.?517"
)
_CONSTANT = re.compile(r"[A-Z]{2,}[A-Z_\d]*")
_ONLY_ON_UNIX = (
    "os.fork",
    "os.getuid",
    "os.geteuid",
    "os.setsid",
    "os.uname",
    "os.sched_",
    "os.killpg",
    "signal.SIG",
    "socket.AF_UNIX",
)
_OFTEN_OWN = ("datasets", "evaluate", "diffusion", "ldm")
_CAUSE_OF_CHANGE_IN = {"setuptools": "setuptools-too-new", "numpy<2.0": "numpy2-with-old-build"}


def by_module(hit: Hit, scene: Scene) -> Reading | None:
    """Say why a module, or a name in one, is not there."""
    module, name = hit.values.get("module", ""), hit.values.get("name", "")
    if not module and "cannot import" in scene.message:
        # Before 3.7, Python did not say from where.
        imports = re.findall(rf"from ([\w.]+) import [^\n]*\b{name}\b", hit.before)
        module = "" if not imports or imports[-1].startswith(".") else imports[-1]
    dotted = ".".join(filter(None, (module, name)))
    top, values = dotted.partition(".")[0], {"missing": dotted}
    if dotted != top and package_of_module(top) and _is_shadowed(top, scene):
        return Reading("module-shadowed", {"script": f"{top}.py"})
    if changed := _by_known_change(dotted):
        return changed._replace(values={**changed.values, **caller_values(scene, top)})
    if dotted.startswith(_ONLY_ON_UNIX):
        return Reading("unsupported-platform")
    if module == top and scene.shows(r"\(unknown ?location\)") and owner_of_module(top):
        return Reading("source-checkout-imported", values, general=True)
    if (
        re.search(owners_table()["compiled_module"], dotted.lower())
        and top not in FRAMEWORKS
        and not _CONSTANT.fullmatch(name)
    ):
        return _unbuilt(hit, scene, values)
    # Python 2 writes the whole name, without quotes, whichever part of it is missing.
    if dotted == top or f"no module named {dotted.lower()}" in scene.message:
        return _absent(top, scene) if module else None
    is_seen = scene.shows(rf"-packages[/\\]+{re.escape(top.lower())}\b") or owner_of_module(top)
    package = package_of_module(dotted)
    # An import got as far as this package, so it is installed, unless the project has a folder of that name.
    is_likely = top not in _OFTEN_OWN and not ("attribute" in scene.message and package in interfaces_table()["steady"])
    is_installed = (is_seen or (package and is_likely)) and not is_misspelt(name, scene)
    if not (is_installed or scene.caller) or "partially initialized" in scene.message:
        return None
    if scene.caller == "torchvision" and top == "torch":
        return Reading("torchvision-mismatch")
    values |= {"provider": package or top} | ({"provider_on_pypi": package} if package else {})
    if scene.caller == top.lower() and "no attribute" not in scene.message:
        values["if_itself"] = ""
    return Reading("api-removed", values | caller_values(scene, top), general=True)


def by_checkout(hit: Hit, scene: Scene) -> Reading | None:
    """Find a compiled package that misses a part of itself, while it is imported from a folder such as cupy/cupy."""
    for frame in scene.frames:
        found = re.search(r"([^/]+)/(\w+)/__init__\.py$", frame.path)
        if not (found and found[2] in found[1] and "-packages/" not in frame.path):
            continue
        owner, is_inside = owner_of_module(found[2]), f"{found[1]}/{found[2]}/" in scene.frames[0].path
        is_own_part = re.search(rf"'(?:{found[2]}\.|_c')|cannot import name '?\w+'?$", scene.message)
        if owner and not owner.plain and is_inside and is_own_part:
            return Reading("source-checkout-imported")
    return None


def _is_shadowed(module: str, scene: Scene) -> bool:
    """Return whether a file of the module's name lies outside the installed packages, and has got in its way."""
    if not re.search("no attribute|partially initialized|is not a package|[.]py[)]", scene.message):
        return False
    return scene.shows(
        rf"""(?:file \\?"|\()(?![^"\n]*-packages)(?:[^"\n]*[/\\])?{re.escape(module.lower())}\.py\\?[")]"""
    )


def _by_known_change(dotted: str) -> Reading | None:
    """Look a name up among those that only some releases of a package, or of Python, have."""
    from gpuenv.project.code.versioned import releases_with, versioned_name

    # An import stops at the first part of a name that is missing, so `torch.func.vmap` says nothing of `torch.func`.
    if not (known := releases_with(dotted) if versioned_name(dotted) == dotted else _removed_by_break(dotted)):
        return None
    package, versions = known
    if package == "python":
        edge = versions.lstrip("<>=")
        needed = f"3.{int(edge.partition('.')[2]) - 1}" if "<" in versions else edge
        return Reading("other-python", {"missing": dotted, "needs_python": needed, f"if_{dotted}": ""})
    cause = _CAUSE_OF_CHANGE_IN.get(package) or _CAUSE_OF_CHANGE_IN.get(package + versions)
    return Reading(cause) if cause else dated_reading(dotted, package, versions)


def _removed_by_break(dotted: str) -> tuple[str, str] | None:
    """Return the package and the releases that have a name, if data/breaking.toml says which one removed it."""
    package = package_of_module(dotted) if "." in dotted else None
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
    package = package_of_module(module)
    values = {"missing": module} | ({"spec": package} if package else {})
    if scene.shows(r"setup\.py"):
        values["if_building"] = ""
    elif module == "torch" and all(frame.path == "<string>" for frame in scene.frames):
        # Many a setup.py imports torch, and only a traceback through the user's own code rules that out.
        values["if_may_be_building"] = ""
    if not package:
        from gpuenv.project.code.modules import why_not_installed

        values |= {"why_not": why} if (why := why_not_installed(module)) else {}
    return Reading("module-missing", values, general=True)
