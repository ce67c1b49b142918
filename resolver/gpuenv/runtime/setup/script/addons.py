"""The source builds of an exported setup.sh, through a cache of built wheels."""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any, Dict

from ..sources.build import source_digest
from .support import EXTERNAL, RECORDS, active_variables, command_for, stop


def _record(name: str) -> Dict[str, str]:
    path = RECORDS / name
    return dict(json.loads(path.read_text())) if path.exists() else {}


def built_addons() -> Dict[str, str]:
    """From the name of each add-on that was built to the name of its wheel."""
    return _record("built.json")


def _run(script: str, settings: Dict[str, Any]) -> str:
    """Run one of the scripts in the active environment. Returns its complaint, or nothing."""
    Path("settings.json").write_text(json.dumps(settings))
    command = [*command_for(script), "settings.json"]
    result = subprocess.run(
        command, env=active_variables(), stdin=subprocess.DEVNULL, stdout=sys.stderr, stderr=subprocess.PIPE
    )
    last = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return (last or f"Python ended with status {result.returncode}") if result.returncode else ""


def _fault(name: str, distribution: str, coverage: Dict[str, Any]) -> str:
    addons = [dict(addon, distribution=distribution) for addon in coverage["addons"] if addon["name"] == name]
    return _run("probe.addons", dict(coverage, addons=addons))


def _build(recipe: Dict[str, Any], source: str, kept: Path, coverage: Dict[str, Any]) -> str:
    """Install the wheel in `kept`, or build one and keep it there if it loads. Returns the wheel's name."""
    kept.mkdir(parents=True, exist_ok=True)
    name, log = recipe["name"], kept / "build.log"
    earlier = [wheel for wheel in kept.glob("*.whl") if zipfile.is_zipfile(str(wheel))]
    print(f"Installing {name}, built earlier" if earlier else f"Building {name} (log: {log})", file=sys.stderr)
    # Other nodes may share the cache, so a wheel enters it only whole and checked.
    with tempfile.TemporaryDirectory(dir=str(kept)) as wheels:
        for wheel in earlier:
            shutil.copy(str(wheel), wheels)
        fault = _run("setup.sources.build", dict(recipe, source=source, wheels=wheels, log=str(log)))
        if not fault:
            wheel = next(Path(wheels).glob("*.whl"))
            fault = _fault(name, wheel.name.partition("-")[0], coverage)
        if fault:
            stop(EXTERNAL, f"Building {name} failed: {fault}\nLog: {log}")
        wheel.replace(kept / wheel.name)
    return wheel.name.partition("-")[0]


def build_addons(
    plan: Dict[str, Any], sources: Dict[str, str], coverage: Dict[str, Any], archs: str, cache: Path
) -> None:
    """An add-on is built again when its source or the architectures have changed, or it no longer loads."""
    built, keys = built_addons(), _record("built-from.json")
    for recipe in plan["source_builds"]:
        name = recipe["name"]
        facts = [source_digest(Path(sources[name])), recipe, archs, plan["packages_digest"]]
        key = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:12]
        if keys.get(name) != key or _fault(name, built[name], coverage):
            built[name], keys[name] = _build(recipe, sources[name], cache / "built" / f"{name}-{key}", coverage), key
            (RECORDS / "built.json").write_text(json.dumps(built))
            (RECORDS / "built-from.json").write_text(json.dumps(keys))
