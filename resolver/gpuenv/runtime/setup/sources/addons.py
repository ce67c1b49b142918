"""Building a lock's add-ons in an environment, through a cache of built wheels."""

import json
import re
import tarfile
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any, Callable, Dict, Mapping, Tuple

from ...errors import Exit, SetupError
from ...launch import active_variables, output_of, runtime_script
from ...location import BUILT, EDITABLE, UNBUILT, read_record, short_digest, write_record
from ...turns import taking_turns
from .build import has_library, source_digest
from .checkout import build_digest
from .project_metadata import refresh_metadata


def run_step(prefix: Path, module: str, settings: Dict[str, Any], show: Callable[[str], None]) -> str:
    """Run a runtime script in the active environment, and show its output. Return why it failed, or nothing."""
    script = runtime_script(prefix / "bin/python", module, settings)
    with script as (command, folder), (folder / "errors").open("wb") as errors:
        variables = active_variables(prefix)
        code, _ = output_of(command, lambda line: show(line.strip()), cwd=str(folder), env=variables, stderr=errors)
        last = (folder / "errors").read_bytes().decode(errors="replace").strip().rpartition("\n")[2]
    return (last or f"Python ended with status {code}") if code else ""


def _check_archive(path: Path) -> None:
    """Raise for a member that leads outside the folder. Before Python 3.14, unpacking would follow it."""
    if not path.is_file() or not tarfile.is_tarfile(str(path)):
        return
    try:
        with tarfile.open(str(path)) as tar:
            members = tar.getmembers()
    except (tarfile.TarError, EOFError) as error:
        raise SetupError(Exit.BAD_INPUT, f"{path} is a damaged archive: {error}.") from error
    links = {PurePosixPath(member.name) for member in members if member.issym()}
    for member in members:
        for name in map(PurePosixPath, [member.name, member.linkname][: 1 + member.islnk()]):
            through_link = links & {*name.parents, *([] if member.issym() else [name])}
            if name.is_absolute() or ".." in name.parts or through_link:
                raise SetupError(
                    Exit.BAD_INPUT,
                    f"{path.name} would unpack {member.name} outside its own folder, so it was not built.",
                )


class Addons:
    """The source builds of a plan. `sources` has the folder or archive of each, by its name."""

    def __init__(
        self,
        plan: Dict[str, Any],
        sources: Mapping[str, Path],
        cache: Path,
        step: Callable[[str], None],
        detail: Callable[[str], None],
        advance: Callable[[str, float], None],
    ) -> None:
        self._advance = advance
        self._plan, self._sources, self._cache, self._step, self._detail = plan, sources, cache, step, detail
        self.keys = {recipe["name"]: self._key(recipe) for recipe in plan["source_builds"]}
        """For each add-on, a digest of all that its built wheel depends on."""

    def _key(self, recipe: Dict[str, Any]) -> str:
        if "key" in recipe:
            # A bundle brings the wheel, and not its source.
            return str(recipe["key"])
        stack = [self._plan["python"], self._plan["arch_list"], *self._plan["toolchain"]]
        source = self._sources[recipe["name"]]
        if recipe["editable"]:
            return short_digest(json.dumps([build_digest(source.resolve(), stack), stack[0], recipe["kernels"]]))
        digest = source_digest(source)
        return short_digest(json.dumps([digest, recipe["arguments"], recipe["variables"], stack], sort_keys=True))

    def build(self, prefix: Path) -> None:
        """Install each add-on and each of the project's own packages, and record the names of their wheels."""
        records: Dict[Path, Dict[str, str]] = {BUILT: {}, EDITABLE: {}, UNBUILT: {}}
        for recipe in self._plan["source_builds"]:
            name = recipe["name"]
            distribution, fault, is_checked = self._build_one(prefix, recipe, self.keys[name])
            if recipe["kernels"] and not (fault or is_checked):
                records[UNBUILT][name] = "its setup.py leaves its CUDA extension out by default"
            if fault and recipe["may_fail"]:
                self._step(f"{name} did not build, so its folder is only put on Python's path: {fault}")
                records[UNBUILT][name] = fault
                unbuilt = dict(recipe, builds=False, kernels=False, replaces=distribution)
                distribution, fault, is_checked = self._build_one(prefix, unbuilt, f"{self.keys[name]}-unbuilt")
            if fault:
                raise SetupError(Exit.EXTERNAL, f"Building {name} failed: {fault}")
            records[BUILT if is_checked else EDITABLE][name] = distribution
        for path in filter(records.get, records):
            write_record(prefix / path, json.dumps(records[path]))

    def refresh_projects(self, prefix: Path) -> None:
        """Give the project's own packages the requirements that their files now state, which needs no build."""
        installed = {**read_record(prefix / BUILT), **read_record(prefix / EDITABLE)}
        for name in (recipe["name"] for recipe in self._plan["source_builds"] if recipe["editable"]):
            if name in installed:
                refresh_metadata(prefix, installed[name], self._sources[name].resolve())

    def all_load(self, prefix: Path) -> bool:
        """Return whether each add-on that was built in the environment still loads, and holds code for the targets."""
        built, without_kernels = read_record(prefix / BUILT), read_record(prefix / EDITABLE)
        return all(
            recipe["name"] in built and not self._fault(prefix, recipe, built[recipe["name"]])
            for recipe in self._plan["source_builds"]
            if recipe["name"] not in without_kernels
        )

    def _build_one(self, prefix: Path, recipe: Dict[str, Any], key: str) -> Tuple[str, str, bool]:
        """Install the cached wheel, or build one and keep it if it loads.

        Return the wheel's name, any fault, and whether it has kernels that were checked.
        """
        name, distribution, is_checked = recipe["name"], "", False
        source, wheels = self._sources[name].resolve(), self._cache / "built" / f"{name}-{key}"
        wheels.mkdir(parents=True, exist_ok=True)
        log = wheels / "build.log"
        settings = dict(recipe, source=str(source), wheels=str(wheels), log=str(log))
        with taking_turns(wheels / "lock", f"Waiting for another build of {name}", self._step):
            for wheel in wheels.glob("*.whl"):
                if not zipfile.is_zipfile(str(wheel)):
                    wheel.unlink()
            if recipe["builds"] and any(wheels.glob("*.whl")):
                self._step(f"Installing {name}, built earlier")
            elif recipe["builds"]:
                _check_archive(source)
                self._step(f"Building {name} (log: {log})")
            script = "setup.sources.editable" if recipe["editable"] else "setup.sources.build"
            fault = run_step(prefix, script, settings, lambda line: self._show(name, line))
            if not fault:
                wheel = next(wheels.glob("*.whl"))
                distribution = wheel.name.partition("-")[0]
                is_checked = recipe["kernels"] and (not recipe["editable"] or has_library(wheel))
                fault = self._fault(prefix, recipe, distribution) if is_checked else ""
                # One that lacks its extension is not kept either, since the user may set the switch for it.
                if fault or is_checked != recipe["kernels"]:
                    wheel.unlink()
        return distribution, fault and f"{fault}\nLog: {log}", is_checked

    def _show(self, name: str, line: str) -> None:
        """Pass on a line of a build's progress, with the part that is done if the line has ninja's count."""
        count = re.match(r"\[(\d+)/([1-9]\d*)\]", line)
        if count:
            self._advance(f"{name}: {line}", int(count.group(1)) / int(count.group(2)))
        else:
            self._step(f"{name}: {line}")

    def _fault(self, prefix: Path, recipe: Dict[str, Any], distribution: str) -> str:
        addon = dict(recipe["check"], distribution=distribution)
        return run_step(prefix, "probe.addons", dict(self._plan["probe"], addons=[addon]), self._detail)
