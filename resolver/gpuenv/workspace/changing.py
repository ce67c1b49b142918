"""`gpuenv add` and `gpuenv remove`: the request, the lock and the environment change together, or none does."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gpuenv.backends.uv.sdists import sharing_failed_builds
from gpuenv.errors import IncompatibleError, InputError
from gpuenv.export.outputs import outputs_in, write_outputs
from gpuenv.files import LOCK_NAME, Writing, restoring, short_digest, write_together
from gpuenv.host.fleet import fleet_of
from gpuenv.host.parts import choose_part
from gpuenv.install.environment import DEFAULT_PREFIX
from gpuenv.install.installer import Installation
from gpuenv.install.installer import install as install_lock
from gpuenv.install.packages import conda_channels
from gpuenv.lock.difference import Difference, differences
from gpuenv.lock.lock import Lock
from gpuenv.model.brief import Brief
from gpuenv.model.names import pypi_name, spec_name
from gpuenv.model.request import Request
from gpuenv.progress import SILENT, Progress
from gpuenv.project.specs.combining import changed_by
from gpuenv.project.specs.parsing import parse_request
from gpuenv.project.specs.settings import read_settings
from gpuenv.resolve.notes import about_lock
from gpuenv.resolve.parts.solution import Solution
from gpuenv.resolve.previous import builds_of
from gpuenv.resolve.refusals.refusal import Refusal
from gpuenv.runtime.location import WITHOUT_GPU, is_for_gpu
from gpuenv.runtime.turns import taking_turns
from gpuenv.user_settings import cache_dir
from gpuenv.workspace.edits import has_default_torch, package_name, pyproject_of, why_locked, with_added, with_removed
from gpuenv.workspace.inputs import CommandLine, Inputs, check_sources, read_inputs
from gpuenv.workspace.offers import as_offers_for_project, as_offers_to_add

if TYPE_CHECKING:
    from gpuenv.workspace.pyproject import Pyproject


@dataclass(frozen=True)
class Update:
    solution: Solution
    changes: tuple[Difference, ...]
    files: tuple[Path, ...]
    """Those that were written."""
    installation: Installation | None
    """None if there was no environment to bring up to date."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    """Those of the solution that did not already hold for the earlier lock."""


def add(
    specs: Sequence[str],
    folder: Path | str = ".",
    *,
    group: str | None = None,
    build: Sequence[str] = (),
    no_gpu_check: Sequence[str] = (),
    prefix: Path | str | None = None,
    install: bool = True,
    offline: bool = False,
    progress: Progress = SILENT,
) -> Update:
    """Add packages to the request of the lock in a folder, or change their versions. Raises Refusal if one cannot run.

    The environment at `prefix`, or else the one beside the lock, is brought up to date if there is one.
    """
    new = parse_request(specs, build=build, no_gpu_check=no_gpu_check, partial=True)
    if not (specs or build):
        raise InputError("Name a package to add, as in: gpuenv add tqdm")
    with _changing(Path(folder), new, offline, progress) as change:
        before, file = change.inputs.brief, change.file
        brief = with_added(before, new, specs, file, group)
        change.save_file()
        try:
            # Only a repository that is being revived wants its new packages from the time of its old ones.
            solution = change.solve(brief, dated=before.relax)
            earlier = change.inputs.previous
            if earlier and has_default_torch(earlier) and "torch" not in solution.lock.frameworks:
                change.notes.append("The request now names torch, so that it stays. `gpuenv remove torch` drops it.")
                solution = change.solve(changed_by(brief, Brief(given=parse_request(["torch"]))), dated=before.relax)
        except Refusal as refusal:
            raise change.with_offers(refusal, new, group) from None
        if before.paths and not (file and file.is_changed) and brief.given != before.given:
            change.notes.append("The lock holds the new request. The project's own files were not changed.")
        change.notes.extend(_without_effect(new, solution))
        return change.finish(solution, prefix, install=install)


def remove(
    names: Sequence[str],
    folder: Path | str = ".",
    *,
    group: str | None = None,
    prefix: Path | str | None = None,
    install: bool = True,
    offline: bool = False,
    progress: Progress = SILENT,
) -> Update:
    """Take packages out of the request of the lock in a folder, with all that only they needed. See `add`."""
    with _changing(Path(folder), Request(), offline, progress) as change:
        if not (earlier := change.inputs.previous):
            raise InputError(f"There is no lock in {folder} to remove anything from. `gpuenv solve` writes one.")
        brief = with_removed(change.inputs.brief, names, earlier, change.file, group)
        change.save_file()
        solution = change.solve(brief)
        for name in map(package_name, names):
            if reason := why_locked(name, brief, solution.lock):
                change.notes.append(f"{name} stays in the lock: {reason}.")
        return change.finish(solution, prefix, install=install)


@contextmanager
def _changing(folder: Path, new: Request, offline: bool, progress: Progress) -> Iterator[_Change]:
    """Keep other changes out of the folder, and put its files back if the block fails."""
    if not ((folder / LOCK_NAME).exists() or read_settings(folder)):
        start = "--from ." if (folder / "pyproject.toml").exists() else "torch"
        raise InputError(f"There is no lock at {folder / LOCK_NAME}. Make one first, as in: gpuenv solve {start}")
    turn = cache_dir("turns") / short_digest(ascii(folder.resolve()))
    with taking_turns(turn, f"Waiting for another change to {folder / LOCK_NAME}", progress.step):
        inputs = read_inputs(CommandLine.beside_lock(folder))
        check_sources(CommandLine.beside_lock(folder, new), inputs.brief)
        file = pyproject_of(inputs.brief)
        paths = [*outputs_in(folder), *([file.path] if file else [])]
        with restoring(paths, progress.notice) as writing, sharing_failed_builds():
            yield _Change(folder, inputs, file, offline, progress, list(inputs.notes), writing)


def _without_effect(new: Request, solution: Solution) -> Iterator[str]:
    """Yield a sentence for each new line of a project that the solve did not take as it stands."""
    account = solution.account
    for remarks, fate in ((account.left_out, "is left out"), (account.set_aside, "does not bind")) if account else ():
        for remark in remarks:
            if pypi_name(spec_name(remark.text).lower()) in new.names():
                yield f"{remark.text} ({remark.origin}) {fate}: {remark.reason}."


def _is_for_other_gpus(lock: Lock, prefix: Path) -> bool:
    """Return whether the lock was installed for GPUs, though those of this machine cannot run it."""
    if not (is_for_gpu(prefix) and lock.for_gpu):
        return False
    here = choose_part(lock, None, keep_gpu=True)
    return any(map(here.lock.problems, here.targets))


def _stack_of(lock: Lock) -> set[str]:
    """Return all of a lock that depends on what conda's channels have: their files, the frameworks and the add-ons."""
    parts = lock.parts
    files = {package.sha256 for part in parts for package in part.managed_by("conda")}
    return files | {str(each) for part in parts for each in (*builds_of(part), *part.source_builds)}


@dataclass(frozen=True)
class _Change:
    folder: Path
    inputs: Inputs
    """The request and the machines as they were."""
    file: Pyproject | None
    offline: bool
    progress: Progress
    notes: list[str]
    writing: Writing

    def save_file(self) -> None:
        """Save the edited pyproject.toml, which the solve reads."""
        if self.file and self.file.is_changed:
            with self.writing([self.file.path]):
                write_together({self.file.path: self.file.data})

    def solve(self, brief: Brief, *, dated: bool = True) -> Solution:
        """Solve for the changed request.

        Most changes leave the framework and conda's packages as they are, and then conda's index need not be fetched.
        """
        if (earlier := self.inputs.previous) and self._would_fetch_index(earlier):
            with suppress(Refusal):
                solution = self._solve(brief, dated=dated, old_listings=True)
                if _stack_of(solution.lock) <= _stack_of(earlier):
                    return solution
        return self._solve(brief, dated=dated)

    def _would_fetch_index(self, lock: Lock) -> bool:
        channels = conda_channels(lock, offline=self.offline)
        return any(channels.has_expired(part.platform) for part in lock.platforms)

    def _solve(self, brief: Brief, *, dated: bool, old_listings: bool = False) -> Solution:
        inputs = replace(self.inputs, brief=brief)
        with self.progress.transient() as progress:
            return inputs.solve(offline=self.offline, progress=progress, dated=dated, old_listings=old_listings)

    def with_offers(self, refusal: Refusal, new: Request, group: str | None) -> Refusal:
        """Return the refusal with its offers as `gpuenv add` commands, where that command can do what they ask."""
        brief, earlier, machines = self.inputs.brief, self.inputs.previous, self.inputs.fleet.args()
        if not brief.paths:
            refusal.alternatives = as_offers_to_add(refusal.alternatives, [*brief.args(), *machines], new, group)
            return refusal
        # A project's offers would relax its other pins, and count on an edit that is being undone.
        # So the offers are those for the lock's request, stated without the project's files.
        refusal.alternatives = ()
        if earlier:
            try:
                self._solve(changed_by(Brief(given=earlier.request), Brief(given=new)), dated=False)
            except Refusal as plain:
                locked = earlier.request.args()
                offers = as_offers_to_add(plain.alternatives, [*locked, *machines], new, group)
                plain.alternatives = as_offers_for_project(offers, locked, brief.args(), new)
                return plain if plain.alternatives else refusal
        return refusal

    def finish(self, solution: Solution, prefix: Path | str | None, *, install: bool) -> Update:
        lock, earlier = solution.lock, self.inputs.previous
        with self.writing(outputs_in(self.folder)):
            files = write_outputs(lock, self.folder, force=self.inputs.overwrite)
        edited = [self.file.path] if self.file and self.file.is_changed else []
        done = self._install(lock, prefix) if install else None
        changes = tuple(differences(earlier, lock)) if earlier else ()
        known = set(about_lock(earlier.parts[0])) if earlier else set()
        warnings = tuple(text for text in solution.warnings if text not in known)
        return Update(solution, changes, (*edited, *files), done, tuple(self.notes), warnings)

    def _install(self, lock: Lock, prefix: Path | str | None) -> Installation | None:
        if not (prefix or os.path.lexists(self.folder / DEFAULT_PREFIX)):
            return None
        prefix = Path(prefix or self.folder / DEFAULT_PREFIX)
        installing = partial(install_lock, lock, prefix, offline=self.offline, progress=self.progress)
        # The part that is installed stays, whatever this machine has.
        if lock.cpu_targets and (prefix / WITHOUT_GPU).exists():
            return installing(fleet=fleet_of(lock.cpu_targets))
        try:
            return installing()
        except IncompatibleError:
            # On a login node with an older card, the environment was installed with --gpu or --host.
            if not (self.inputs.previous and _is_for_other_gpus(self.inputs.previous, prefix)):
                raise
        return installing(fleet=fleet_of(lock.targets))
