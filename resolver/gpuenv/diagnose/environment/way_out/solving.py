"""Solving the command that doctor ends with."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

import requests

from gpuenv.backends.index.history import Histories
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import PipConfig
from gpuenv.backends.uv.families import plain_name
from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.finding import DoctorFinding
from gpuenv.diagnose.environment.fixes import with_specs
from gpuenv.diagnose.environment.report import WayOut
from gpuenv.diagnose.environment.way_out.mismatches import is_mended, mending_specs, moves_framework
from gpuenv.diagnose.environment.way_out.remedies import Remedies
from gpuenv.diagnose.environment.way_out.wanted import Wanted, strayed_dependencies
from gpuenv.errors import ExternalError, GpuenvError, InputError
from gpuenv.host.detect import this_glibc
from gpuenv.install.environment import DEFAULT_PREFIX
from gpuenv.lock.lock import Lock
from gpuenv.model.brief import Brief
from gpuenv.model.machine.target import PORTABLE_GLIBC
from gpuenv.model.names import pypi_name
from gpuenv.model.request import Request, name_of
from gpuenv.progress import Progress
from gpuenv.project.specs import consent
from gpuenv.project.specs.parsing import is_framework_part
from gpuenv.resolve.project import solve_project
from gpuenv.resolve.refusals.refusal import Refusal
from gpuenv.rules.recipes import is_addon
from gpuenv.tables import settings
from gpuenv.user_settings import user_settings

_FOLDER = "gpuenv-fixed"
_SECONDS_TO_ANSWER = 5


def _new_folder(context: Context) -> Path:
    """Return a folder outside the examined environment that is not there yet, so that nothing is replaced."""
    parent = Path()
    if context.contains(parent):
        parent = context.locked.link.parent if context.locked and context.locked.link else context.prefix.parent
        parent = Path.home() if parent == parent.parent else parent
    names = (_FOLDER + f"-{number}" * (number > 1) for number in count(1))
    return next(parent / name for name in names if not os.path.lexists(parent / name))


def _newer_glibc(context: Context) -> str | None:
    """Return the glibc that the installed wheels are for, if this machine has it and a solve would assume an older."""
    if {"--host", "--glibc"}.intersection(context.machine_flags or ()):
        return None
    here = this_glibc() or PORTABLE_GLIBC
    floors = (floor for package in context.in_use if (floor := package.glibc) and PORTABLE_GLIBC < floor <= here)
    return str(needed) if (needed := max(floors, default=None)) else None


def _versions(lock: Lock) -> dict[str, str]:
    return {pypi_name(package.name): package.version.partition("+")[0] for package in lock.packages}


class _Solver:
    def __init__(self, context: Context, remedies: Remedies, glibc: str | None, progress: Progress) -> None:
        self._context, self._remedies, self._glibc, self._progress = context, remedies, glibc, progress
        self._http = Http(PipConfig.load())
        self._histories = Histories(self._http)

    def reach_index(self) -> None:
        """Raise at once if there is no network, which a solve would wait and try again for."""
        arguments = self._http.request_for(self._http.config.index_url)
        arguments["timeout"] = _SECONDS_TO_ANSWER
        try:
            self._http.session.head(**arguments)
        except requests.RequestException as error:
            raise ExternalError("the package index does not answer") from error

    def unpublished(self, request: Request) -> list[str]:
        """Return the packages whose installed release the index lacks. Its package of that name may be a stranger's."""
        installed, lock = self._context.dependencies.installed, self._context.lock
        names = [name for name in request.names() if name in installed and not (lock and name in lock.request.names())]
        names = [
            n for n in names if not (is_framework_part(n) or is_addon(n) or self._context.came_with_conda(installed[n]))
        ]
        self._histories.fetch(names)
        return [name for name in names if not self._histories.of(name).get(installed[name].version.partition("+")[0])]

    def _lock_for(self, asked: Request) -> Lock:
        own, fleet = user_settings(), self._context.fleet().with_flags(glibc=self._glibc)
        channels, index = asked.channels or tuple(own.channels), asked.torch_index or own.torch_index
        brief = Brief(given=replace(asked, channels=channels, torch_index=index), relax=True)
        return solve_project(brief, fleet, progress=self._progress).lock

    def keep_series(self, request: Request, lock: Lock) -> tuple[Request, Lock]:
        """Pin the dependencies that would end up in another series, unless that moves what was asked for."""
        versions = _versions(lock)
        if pins := strayed_dependencies(self._context, self._remedies, request, versions):
            with suppress(Refusal):
                closer = self._lock_for(pinned := with_specs(request, pins))
                after = _versions(closer)
                if all(after.get(name) == versions.get(name) for name in request.names()):
                    return pinned, closer
        return request, lock

    def solve(self, request: Request) -> tuple[Request, Lock]:
        """Solve with the first spec that would end each mismatch, and again with the next where --relax undid it."""
        installed, mismatches = self._context.dependencies.installed, self._remedies.mismatches
        untried = {each: mending_specs(each, installed.get(each.provider), self._histories) for each in mismatches}
        while not (stuck := [mismatch for mismatch, specs in untried.items() if not specs]):
            chosen = [specs[0] for specs in untried.values()]
            free = filter(is_framework_part, request.names()) if any(map(moves_framework, chosen)) else ()
            asked = with_specs(request.with_specifiers(dict.fromkeys(free, "")), chosen)
            lock = self._lock_for(asked)
            solved = _versions(lock)
            rest = {each: specs[1:] for each, specs in untried.items() if not is_mended(each, specs[0], solved)}
            if not rest:
                return asked, lock
            untried |= rest
        raise Refusal(
            f"no releases of {stuck[0].user.name} and {stuck[0].provider} were found that go together and with the rest"
        )


def _changes(context: Context, remedies: Remedies, request: Request, lock: Lock) -> Iterator[str]:
    """Yield how the solved environment differs from the examined one, in the packages that are asked for."""
    versions, python = _versions(lock), request.python
    if str(lock.python) != python:
        yield f"Python {python} -> {lock.python}"
    for name in dict.fromkeys([*map(name_of, request.requirements), *remedies.unpinned]):
        before, after = context.dependencies.installed.get(name), versions.get(name)
        if before and not after:
            yield f"{before} is left out"
        elif after and not (before and before.release and before.release.public == after):
            yield f"{before} -> {after}" if before else f"{name} {after} is added"
    for name in sorted({*remedies.in_place_of, *remedies.any_cuda} - {*versions, *request.names()}):
        sibling = next((other for other in versions if plain_name(other) == plain_name(name)), None)
        yield f"{name} -> {sibling}" if sibling and name not in remedies.in_place_of else f"{name} is left out"


def _outlasts_environment(finding: DoctorFinding) -> bool:
    """Return whether a fault lies in the machine or in a variable, and so would be there in any environment."""
    return finding.id in settings("doctor")["of_the_machine"] or finding.variable == "LD_PRELOAD"


def _refuse_to_solve(context: Context, request: Request, offline: bool) -> None:
    """Raise if doctor cannot or may not solve. A lock that came with a clone cannot send it to another source."""
    folder = (context.locked and context.locked.project) or Path()
    if offline:
        raise ExternalError("--offline was given")
    if context.machine_flags is None:
        raise InputError("no GPU is known. Run it on the GPU machine, or add --gpu")
    for source in consent.other_sources(Brief(given=request)):
        if not consent.is_allowed(source, folder):
            raise InputError(f"the lock names {source}, which you have not allowed here")


def way_out(
    context: Context,
    faults: Sequence[DoctorFinding],
    gpu_packages: set[str],
    remedies: Remedies,
    *,
    offline: bool,
    progress: Progress,
) -> WayOut | None:
    """Return the command that makes a working environment, or None if no fault is one that an environment can mend."""
    # A Python without any GPU package is most likely not the one that was meant.
    if all(_outlasts_environment(each) or (each.id == "framework-missing" and not context.lock) for each in faults):
        return None
    wanted, folder, glibc = Wanted(context, gpu_packages, remedies), _new_folder(context), _newer_glibc(context)
    request = with_specs(wanted.request, remedies.added)
    left_out = [f"{package}, which was not installed from an index" for package in wanted.left_out]
    reason, changes = None, []
    try:
        _refuse_to_solve(context, request, offline)
        solver = _Solver(context, remedies, glibc, progress)
        solver.reach_index()
        unpublished = solver.unpublished(request)
        left_out += [f"{context.dependencies.installed[name]}, which the index does not have" for name in unpublished]
        request = request.without_names(unpublished)
        request, lock = solver.keep_series(*solver.solve(request))
        changes = list(_changes(context, remedies, request, lock))
    except GpuenvError as error:
        reason = " ".join(str(error).split()).rstrip(".")
        request = with_specs(request, [each.bound for each in remedies.mismatches if each.bound])
    words = [
        f"python={request.python}",
        *replace(request, python=None).args(),
        "--relax",
        *(context.machine_flags or ()),
    ]
    words += ["--glibc", glibc] if glibc else []
    return WayOut(
        args=("solve", *words, "-o", str(folder), "--install"),
        prefix=folder / DEFAULT_PREFIX,
        why_not_solved=reason,
        changes=tuple(changes),
        left_out=tuple(left_out),
        remaining=tuple(dict.fromkeys(finding.id for finding in faults if _outlasts_environment(finding))),
    )
