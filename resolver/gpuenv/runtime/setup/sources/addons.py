"""Building a lock's add-ons in an environment, through a cache of built wheels."""

import json
import tarfile
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any, Callable, Dict, Mapping

from ...errors import Exit, SetupError
from ...launch import active_variables, output_of, runtime_script
from ...location import BUILT, read_record, short_digest, write_record
from ...turns import taking_turns
from .build import source_digest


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
    ) -> None:
        self._plan, self._sources, self._cache, self._step, self._detail = plan, sources, cache, step, detail
        self.keys = {recipe["name"]: self._key(recipe) for recipe in plan["source_builds"]}
        """For each add-on, a digest of all that its built wheel depends on."""

    def _key(self, recipe: Dict[str, Any]) -> str:
        stack = [self._plan["python"], self._plan["arch_list"], *self._plan["toolchain"]]
        facts = [source_digest(self._sources[recipe["name"]]), recipe["arguments"], recipe["variables"], stack]
        return short_digest(json.dumps(facts, sort_keys=True))

    def build(self, prefix: Path) -> None:
        """Install each add-on, and record the names of their wheels."""
        built = {recipe["name"]: self._build_one(prefix, recipe) for recipe in self._plan["source_builds"]}
        if built:
            write_record(prefix / BUILT, json.dumps(built))

    def all_load(self, prefix: Path) -> bool:
        """Return whether each add-on that was built in the environment still loads, and holds code for the targets."""
        built = read_record(prefix / BUILT)
        return all(name in built and not self._fault(prefix, name, built[name]) for name in self.keys)

    def _build_one(self, prefix: Path, recipe: Dict[str, Any]) -> str:
        """Install the cached wheel, or build one and keep it if it loads. Return the wheel's name."""
        name = recipe["name"]
        source, wheels = self._sources[name].resolve(), self._cache / "built" / f"{name}-{self.keys[name]}"
        wheels.mkdir(parents=True, exist_ok=True)
        log = wheels / "build.log"
        settings = dict(recipe, source=str(source), wheels=str(wheels), log=str(log))
        with taking_turns(wheels / "lock", f"Waiting for another build of {name}", self._step):
            for wheel in wheels.glob("*.whl"):
                if not zipfile.is_zipfile(str(wheel)):
                    wheel.unlink()
            if any(wheels.glob("*.whl")):
                self._step(f"Installing {name}, built earlier")
            else:
                _check_archive(source)
                self._step(f"Building {name} (log: {log})")
            fault = run_step(prefix, "setup.sources.build", settings, lambda line: self._step(f"{name}: {line}"))
            if not fault:
                wheel = next(wheels.glob("*.whl"))
                distribution = wheel.name.partition("-")[0]
                fault = self._fault(prefix, name, distribution)
                if not fault:
                    return distribution
                wheel.unlink()
        raise SetupError(Exit.EXTERNAL, f"Building {name} failed: {fault}\nLog: {log}")

    def _fault(self, prefix: Path, name: str, distribution: str) -> str:
        probe = self._plan["probe"]
        addons = [dict(addon, distribution=distribution) for addon in probe["addons"] if addon["name"] == name]
        return run_step(prefix, "probe.addons", dict(probe, addons=addons), self._detail)
