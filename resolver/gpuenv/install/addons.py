"""Building a lock's add-ons in an environment, through a cache of built wheels."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from gpuenv.backends.index.downloads import fetch_archive, intact_archive, is_whole_archive
from gpuenv.backends.index.files import on_mirror
from gpuenv.backends.index.http import Http
from gpuenv.errors import ExternalError, InputError
from gpuenv.files import cache_dir, short_digest, write_atomically
from gpuenv.install.environment import Environment
from gpuenv.lock.build_settings import build_settings
from gpuenv.lock.lock import Lock
from gpuenv.lock.probe_settings import addon_settings, coverage_settings
from gpuenv.lock.untrusted import check_archive, check_recipe
from gpuenv.model.machine.target import Target
from gpuenv.model.package import SourceBuild
from gpuenv.model.urls import is_url
from gpuenv.progress import Progress
from gpuenv.runtime.setup.sources.build import source_digest

BUILT = Path("share/gpuenv/built.json")
"""From the name of each add-on that was built to the name of its wheel."""


@dataclass(frozen=True)
class Job:
    recipe: SourceBuild
    source: Path
    key: str
    """Stands for all that the built wheel depends on."""


def plan_jobs(lock: Lock, archs: str, overrides: Mapping[str, Path], http: Http) -> list[Job]:
    """Find or fetch every source. It comes first, so that a missing one does not waste a long install."""
    names = [recipe.name for recipe in lock.source_builds]
    for name in overrides.keys() - names:
        built = f"It builds {', '.join(names)}." if names else f"Solve with --build {name} first."
        raise InputError(f"--build-from names {name}, which the lock does not build from source. {built}")
    parts = ("torch", "pytorch", "cuda-nvcc", f"gxx_{lock.platform}", "numpy")
    stack = [str(lock.python), archs, *(package.sha256 for package in lock.packages if package.name in parts)]
    stack += [str(lock.machine_nvcc)] if lock.machine_nvcc else []
    jobs = []
    for recipe in lock.source_builds:
        check_recipe(recipe)
        source = overrides.get(recipe.name) or _locate(recipe, http)
        if not source.exists():
            raise InputError(
                f"The source of {recipe.name} is not at {source}. Name it with --build-from {recipe.name}=DIR."
            )
        facts = [source_digest(source), recipe.arguments, recipe.variables, stack]
        jobs.append(Job(recipe, source.resolve(), short_digest(json.dumps(facts, sort_keys=True))))
    return jobs


def _locate(recipe: SourceBuild, http: Http) -> Path:
    url = recipe.location
    if not is_url(url):
        return Path(url)
    try:
        return intact_archive(url, recipe.sha256) or fetch_archive(
            on_mirror(url, recipe.name, http), recipe.sha256, http
        )
    except ExternalError as error:
        raise ExternalError(f"{error}\nWith a copy at hand, pass --build-from {recipe.name}=DIR_OR_ARCHIVE.") from error


def _run(environment: Environment, script: str, settings: dict[str, Any], progress: Progress, label: str) -> str:
    """Run one of the scripts in the active environment. Returns its complaint, or nothing."""
    with environment.script(script) as (command, folder), (folder / "errors").open("w+", errors="replace") as errors:
        (folder / "settings.json").write_text(json.dumps(settings))
        with subprocess.Popen(
            [*command, "settings.json"],
            cwd=folder,
            env=environment.variables(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                progress.step(f"{label}: {line.strip()}") if label else progress.detail(line.strip())
        errors.seek(0)
        last = errors.read().strip().rpartition("\n")[2]
    return (last or f"Python ended with status {process.returncode}") if process.returncode else ""


def build_addons(
    jobs: Sequence[Job], lock: Lock, targets: Sequence[Target], environment: Environment, progress: Progress
) -> None:
    built = {}
    for job in jobs:
        recipe, wheels = job.recipe, cache_dir("built", f"{job.recipe.name}-{job.key}")
        log = wheels / "build.log"
        settings = build_settings(recipe) | {"source": str(job.source), "wheels": str(wheels), "log": str(log)}
        with FileLock(wheels / "lock"):
            for wheel in wheels.glob("*.whl"):
                if not is_whole_archive(wheel):
                    wheel.unlink()
            if not (cached := any(wheels.glob("*.whl"))):
                check_archive(job.source)
            progress.step(
                f"Installing {recipe.name}, built earlier" if cached else f"Building {recipe.name} (log: {log})"
            )
            if not (fault := _run(environment, "setup.sources.build", settings, progress, recipe.name)):
                wheel = next(wheels.glob("*.whl"))
                built[recipe.name] = wheel.name.partition("-")[0]
                if fault := _fault(environment, {recipe.name: built[recipe.name]}, lock, targets, progress):
                    wheel.unlink()
        if fault:
            raise ExternalError(f"Building {recipe.name} failed: {fault}\nLog: {log}")
    write_atomically(environment.prefix / BUILT, json.dumps(built))


def built_addons(environment: Environment) -> dict[str, str]:
    path = environment.prefix / BUILT
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _fault(
    environment: Environment, built: Mapping[str, str], lock: Lock, targets: Sequence[Target], progress: Progress
) -> str:
    addons = [addon_settings(name, distribution) for name, distribution in built.items()]
    return _run(environment, "probe.addons", coverage_settings(targets, lock) | {"addons": addons}, progress, "")


def addons_load(environment: Environment, lock: Lock, targets: Sequence[Target], progress: Progress) -> bool:
    built = built_addons(environment)
    return not built or not _fault(environment, built, lock, targets, progress)
