"""Rules for code that calls a package in a way that the installed release does not offer."""

from __future__ import annotations

import re
from typing import Any

from gpuenv.diagnose.log.owners import Scene, owner_of_module
from gpuenv.diagnose.log.patterns import Hit
from gpuenv.diagnose.log.rules.reading import Reading, caller_values, dated_reading, is_misspelt, package_of_module
from gpuenv.model.build import FRAMEWORKS
from gpuenv.tables import settings


def interfaces_table() -> dict[str, Any]:
    return settings("signatures/interfaces")


def by_removal(hit: Hit, scene: Scene) -> Reading | None:
    """Take the release in which a package itself says that it removed a name."""
    package, edge = package_of_module(hit.values["package"].lower()), hit.values["release"]
    if not package or "error" not in scene.message:
        return None
    values = {"missing": hit.values["module"], "provider": package, "edge": edge, "spec": f"{package}<{edge}"}
    return Reading("api-removed", values | caller_values(scene, package), general=True)


def by_attribute(hit: Hit, scene: Scene) -> Reading | None:
    """Blame a change of release for a missing attribute, if a package has the class or asks for the attribute."""
    holder, name = hit.values["module"], hit.values["name"]
    if dated := _dated(holder.rpartition(".")[2], name, scene):
        return dated
    if is_misspelt(name, scene):
        return None
    if holder == "module":
        # Python 2 does not say which.
        provider = _package_in_code(name, scene)
    elif re.fullmatch(interfaces_table()["everyday"], holder):
        return None
    else:
        prefix = owner_of_module(name.lstrip("_").partition("_")[0])
        provider = _package_with(holder) or (prefix.name if prefix and prefix.name in FRAMEWORKS else None)
    if not (provider or scene.caller):
        return None
    return _between(provider, scene, {"missing": f"{holder.rpartition('.')[2]}.{name}".removeprefix("module.")})


def by_call(hit: Hit, scene: Scene) -> Reading | None:
    """Blame a change of release for arguments that do not fit, if a package makes the call or has the function."""
    called = hit.values["called"]
    if dated := _dated(re.sub(r"\.__(?:init|new)__$", "", called), hit.values.get("name", ""), scene):
        return dated
    provider = _package_with(called.partition(".")[0]) or _package_in_code(called.removesuffix(".__init__"), scene)
    # A framework calls the user's own forward, hooks and transforms, with whatever the user gave it.
    is_passed_on = "name" not in hit.values and (scene.caller in FRAMEWORKS or re.search(r"forward|call|step", called))
    # Without frames nothing shows that the call is the user's own, and a keyword is seldom wrong by a slip.
    is_unplaced = "name" in hit.values and not scene.frames
    if not provider and not is_unplaced and (not scene.caller or is_passed_on):
        return None
    if "name" in hit.values:
        return _by_keyword(hit.values["name"], provider, scene)
    # The user's own call with too few arguments is an ordinary bug.
    return _between(provider, scene, {"if_arguments": ""}) if scene.caller or not scene.frames else None


def _by_keyword(name: str, provider: str | None, scene: Scene) -> Reading | None:
    """Blame the code that wrote a keyword. The packages on the way may only have passed on the user's own."""
    if is_misspelt(name, scene):
        return None
    has_it = [bool(re.search(rf"\b{re.escape(name.lower())} ?=", frame.code)) for frame in scene.frames]
    if not scene.caller or True not in has_it or has_it.index(True) != len(scene.callers):
        return _between(provider, scene, {"argument": name})
    if not provider and (owner := owner_of_module(scene.callers[-1])):
        provider = owner.name
    return Reading("api-removed", {"argument": name} | _provider_values(provider), general=True) if provider else None


def _dated(holder: str, name: str, scene: Scene) -> Reading | None:
    """Look an attribute or argument up among those that only some releases have. A subclass's name ends alike."""
    starts = [0, *[word.start() for word in re.finditer(r"(?<!^)[A-Z][a-z]", holder)][:-1]]
    keys = [f"{holder[start:]}.{name}" for start in starts]
    for package, ranges in settings("versioned").get("members", {}).items():
        for versions, members in ranges.items():
            if not set(keys).isdisjoint(members):
                reading = dated_reading(keys[0], package, versions)
                values = {**reading.values, **caller_values(scene, package)}
                return reading._replace(values=values, general=True, is_certain=True)
    return None


def _provider_values(provider: str | None) -> dict[str, str]:
    return {"provider": provider, "provider_on_pypi": provider} if provider else {}


def _between(provider: str | None, scene: Scene, values: dict[str, str]) -> Reading:
    caller = caller_values(scene, (provider or "").replace("-", "_"))
    return Reading("api-removed", values | _provider_values(provider) | caller, general=True)


def _package_with(name: str) -> str | None:
    """Return the package that has a class or function, going by its module or else by its name."""
    table = interfaces_table()
    listed = next((package for package, names in table["names"].items() if re.fullmatch(names, name)), None)
    package = listed or (package_of_module(name) if "." in name else None)
    return None if package in table["steady"] else package


def _package_in_code(name: str, scene: Scene) -> str | None:
    """Return the package through whose module the failing line of code reaches a name."""
    last = re.escape(name.rpartition(".")[2].lower())
    used = re.search(rf"(?<![\w.])(\w+)(?:\.\w+)*\.{last}\b", scene.frames[0].code) if scene.frames else None
    owner = owner_of_module(interfaces_table()["aliases"].get(used[1], used[1])) if used else None
    return owner.name if owner else None


def by_name(hit: Hit, scene: Scene) -> Reading | None:
    """Blame an import that a published package has skipped, if it then uses a name that it does not have."""
    return Reading("api-removed", {"if_skipped": ""} | caller_values(scene, "")) if scene.caller else None


def by_import(hit: Hit, scene: Scene) -> Reading | None:
    """Suspect the versions when one installed package fails in its import, in itself or inside another."""
    inner, importer = scene.caller, scene.importer
    # At a module's top level, nothing that the importer passed can be at fault.
    if inner and scene.frames[0].is_import and (owner := owner_of_module(inner)) and owner.is_extension:
        return Reading("import-failed")
    if not inner or not importer or inner in (importer, *FRAMEWORKS):
        return None
    package = package_of_module(inner)
    values = {"provider": package or inner} | ({"provider_on_pypi": package} if package else {})
    return Reading("package-too-new", values | caller_values(scene, inner))


def by_identifier(hit: Hit, scene: Scene) -> Reading | None:
    """Blame the headers that should have declared a name which a compiler does not know."""
    name = hit.values["identifier"]
    row = next((row for row in interfaces_table()["identifiers"] if re.match(row["matches"], name)), None)
    return Reading(row["cause"], {"summary": row["summary"], "fix": row["fix"]}) if row else None


def by_syntax(hit: Hit, scene: Scene) -> Reading | None:
    """Blame the release of Python for a syntax error in a published package, or for syntax of another release."""
    line = "\n".join(hit.before.splitlines()[-3:])
    if re.search(r"\basync\b(?! +(?:def|for|with))", line):
        return Reading("other-python", {"if_async": ""})
    if "missing parentheses in call" in scene.message:
        return Reading("other-python", {"if_python2": ""})
    is_published = re.search(r'-packages[/\\][^\n]*", line \d+$', line, re.MULTILINE)
    return Reading("other-python", {"if_too_old": ""}) if is_published or "future feature" in scene.message else None
