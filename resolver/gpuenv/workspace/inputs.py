"""What `gpuenv solve` is asked: the command line, and for the rest, the files in the output folder."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gpuenv.credentials import redact
from gpuenv.errors import InputError
from gpuenv.export.outputs import check_folder, is_untouched, outputs_in, why_irreplaceable
from gpuenv.files import ENVIRONMENT_NAME, LOCK_NAME, has_conflict, is_generated, read_text
from gpuenv.host.fleet import Fleet, fleet_beside, select_fleet
from gpuenv.lock.file import NewerLockError, read_lock
from gpuenv.lock.lock import Lock
from gpuenv.lock.recovery import Recovered, recover
from gpuenv.model.brief import Brief
from gpuenv.model.machine.target import with_gpu
from gpuenv.model.request import Request
from gpuenv.progress import SILENT, Progress
from gpuenv.project.specs import consent
from gpuenv.project.specs.combining import changed_by, dropped, joined
from gpuenv.project.specs.parsing import or_torch, parse_request
from gpuenv.project.specs.settings import MachineFlags, ProjectSettings, read_settings, settings_of
from gpuenv.user_settings import user_settings

if TYPE_CHECKING:
    from gpuenv.resolve.context import SolverName
    from gpuenv.resolve.parts.solution import Solution


@dataclass(frozen=True, kw_only=True)
class CommandLine:
    """The arguments that say what to solve, and where."""

    brief: Brief
    new_request: bool
    """Whether there are specs or `--from`, which state the whole request. Other flags change the lock's."""
    any_source: bool = False
    """Whether `--source auto` was given, which in `brief` looks the same as no flag."""
    machines: MachineFlags = field(default_factory=MachineFlags)
    folder: Path
    force: bool = False
    drop_edits: bool = False
    drop_targets: Sequence[str] = ()
    words: Sequence[str]
    """All that follows `solve`, as it was typed."""

    @classmethod
    def beside_lock(cls, folder: Path, changes: Request | None = None) -> CommandLine:
        """Return the arguments that solve again in a folder, with nothing changed but what `changes` names."""
        words = [] if folder == Path() else ["-o", str(folder)]
        return cls(brief=Brief(given=changes or Request()), new_request=False, folder=folder, words=words)


@dataclass(frozen=True)
class Inputs:
    brief: Brief
    fleet: Fleet
    previous: Lock | None
    overwrite: bool
    """Whether the files may be replaced though they are not as gpuenv wrote them."""
    notes: tuple[str, ...]
    has_edits: bool
    """Whether the request holds lines that somebody put into environment.yml."""

    def solve(
        self,
        *,
        solver: SolverName = "rattler",
        offline: bool = False,
        upgrade: Iterable[str] = (),
        progress: Progress = SILENT,
        dated: bool = True,
        old_listings: bool = False,
    ) -> Solution:
        from gpuenv.resolve.solver import solve

        solving = partial(solve, self.brief.given)
        if self.brief.paths or self.brief.relax:
            from gpuenv.resolve.project import solve_project

            solving = partial(solve_project, self.brief, dated=dated)
        return solving(
            self.fleet,
            solver=solver,
            offline=offline,
            previous=self.previous,
            upgrade=upgrade,
            progress=progress,
            old_listings=old_listings,
        )


def gather(asked: CommandLine) -> Inputs:
    """Raises if solving would lose something in the folder, or use a source that only its files name."""
    inputs = read_inputs(asked)
    check_sources(asked, inputs.brief)
    return inputs


def read_inputs(asked: CommandLine) -> Inputs:
    """Do as `gather` does, for a caller that will not solve, and so needs no consent to the sources."""
    _refuse_projects_own_files(asked.brief, asked.folder)
    check_folder(asked.folder, force=True)
    earlier, lock_problem = _earlier_lock(asked)
    for locked in earlier.briefs if earlier and not asked.new_request else ():
        _refuse_projects_own_files(locked, asked.folder)
    added, environment_problem = _added_by_hand(asked, earlier)
    if not asked.force and (problems := [text for text in (lock_problem, environment_problem) if text]):
        raise InputError("\n".join(problems))
    brief, settings = _brief(asked, earlier, added)
    if brief.given.groups and not brief.paths:
        raise InputError("--group goes with --from: it selects among a project's dependency groups and extras.")
    of_project = settings.machines if settings and not brief.revive else MachineFlags()
    # Settings that name the machines say all there is to say of them.
    ignores_lock = of_project.names_machines and not asked.machines.names_gpus
    fleet = _fleet(asked, asked.machines.over(of_project), None if ignores_lock else earlier)
    notes = []
    if added:
        notes.append(f"The edits of {asked.folder / ENVIRONMENT_NAME} join the request: {redact(shlex.join(added))}.")
    if earlier and asked.new_request:
        if lost := max((dropped(old, brief) for old in earlier.briefs), key=len, default=None):
            notes.append(f"In the earlier lock, and no longer asked for: {shlex.join(lost)}.")
    elif earlier and len(earlier.briefs) > 1:
        notes.append(f"The sides of the merge together ask for: {shlex.join(brief.args())}.")
    changed = any(path.is_file() and not is_untouched(path) for path in outputs_in(asked.folder))
    return Inputs(brief, fleet, earlier.lock if earlier else None, asked.force or changed, tuple(notes), bool(added))


def _refuse_projects_own_files(brief: Brief, folder: Path) -> None:
    paths = brief.paths
    sources = {source.resolve() for source in paths}
    at_home = folder.resolve() in sources | {source.parent.resolve() for source in paths if source.is_file()}
    for theirs in outputs_in(folder):
        if theirs.is_file() and not is_generated(theirs) and (at_home or theirs.resolve() in sources):
            raise InputError(
                f"{theirs} is the project's own, and gpuenv never changes that. "
                "Choose another output folder, as in: -o gpuenv-lock"
            )


def _foreign(path: Path) -> str:
    return f"{why_irreplaceable(path)} Choose another folder with -o, or replace it with --force."


def _earlier_lock(asked: CommandLine) -> tuple[Recovered | None, str | None]:
    """What the folder's lock says if it is gpuenv's, and why only --force may replace it."""
    environment, path = outputs_in(asked.folder)
    was_solved = environment.is_file() and is_generated(environment)
    if not path.is_file():
        if asked.new_request or not was_solved:
            return None, None
        return None, (
            f"{environment} is from an earlier solve, but {path}, which held the request, is gone. "
            "Restore the lock, or name the packages, as in: gpuenv solve torch"
        )
    untouched = is_untouched(path)
    try:
        lock = read_lock(path)
        if untouched:
            return Recovered.of(lock), None
    except NewerLockError as error:
        return recover(path), str(error)
    except InputError:
        # What is wrong with the rest of the file does not matter to the request in it.
        pass
    found = recover(path)
    if not (found.briefs or is_generated(path) or was_solved):
        return None, _foreign(path)
    if untouched or (found.briefs and has_conflict(read_text(path, "lock"))):
        return found, None
    cure = "makes it anew from the request that it holds" if found.briefs else "replaces it"
    return found, f"{path} has been edited or damaged since gpuenv wrote it. --force {cure}."


def _added_by_hand(asked: CommandLine, earlier: Recovered | None) -> tuple[list[str], str | None]:
    """The packages that somebody put into environment.yml, and what else only --force may drop from it."""
    path = asked.folder / ENVIRONMENT_NAME
    if not path.is_file() or is_untouched(path):
        return [], None
    if not is_generated(path):
        return [], _foreign(path)
    if asked.drop_edits:
        return [], None
    from gpuenv.export.hand_edits import hand_edits

    edits = hand_edits(path, earlier.locks if earlier else ())
    specs = [entry.spec for entry in edits.added if entry.spec]
    if edits.fault:
        return specs, f"{path} {edits.fault}. Mend it, or replace it with --force."
    lost = [f"  the comment {comment}" for comment in edits.comments]
    lost += [f"  the removal of {entry}" for entry in edits.removed]
    for entry in edits.added:
        if entry.section != "channels" and not entry.spec:
            lost.append(f"  {entry}")
        elif entry.section == "channels" and entry.text not in asked.brief.given.channels:
            lost.append(f"  {entry}, unless you pass --channel {entry.text}")
    head = f"{path} has been edited since gpuenv wrote it. Solving would lose:"
    tail = "Undo that, or drop it with --force." + f" Either way, the request gains {shlex.join(specs)}." * bool(specs)
    return specs, "\n".join([head, *lost, tail]) if lost else None


def _brief(asked: CommandLine, earlier: Recovered | None, added: Sequence[str]) -> tuple[Brief, ProjectSettings | None]:
    """Return all that is asked for, and the settings that apply. A flag overrules a setting, and that the lock."""
    changes, of_folder = asked.brief, read_settings(asked.folder)
    if earlier and not asked.new_request:
        if not earlier.briefs:
            raise InputError(
                f"The request in {asked.folder / LOCK_NAME} cannot be read. "
                "Name the packages, or the project with --from, or restore the file."
            )
        base = joined(earlier.briefs, changes)
    else:
        own = user_settings()
        sources = parse_request(channels=own.channels, torch_index=own.torch_index, partial=True)
        base = Brief(paths=(asked.folder,) if of_folder and not asked.new_request else (), given=sources)
        if changes.project_sources and not (changes.paths or base.paths or added):
            raise InputError("--project-sources goes with --from, or with a lock that names sources.")
    of_project = settings_of((*base.paths, *changes.paths))
    if of_project:
        # A project's settings are read with its files, so the lock holds only what was given beside them.
        base = replace(base, given=_without_choices_of(of_project.request, base.given))
    elif of_folder:
        base = changed_by(base, Brief(given=replace(of_folder.request, groups=())))
    edited = changed_by(base, Brief(given=parse_request(added, partial=True)), unpin=True)
    brief = changed_by(edited, changes)
    given = replace(brief.given, source="auto") if asked.any_source and changes.given.source == "auto" else brief.given
    given = given if brief.paths else or_torch(given)
    brief = replace(brief, given=given, project_sources=brief.project_sources and bool(brief.paths))
    return brief, of_project or of_folder


def _without_choices_of(settings: Request, given: Request) -> Request:
    """Return `given` without the single values, such as the Python, that the settings have one for."""
    unset = {field.name: getattr(Request(), field.name) for field in fields(Request)}
    single = {name: value for name, value in unset.items() if not isinstance(value, tuple | dict)}
    return replace(given, **{name: value for name, value in single.items() if getattr(settings, name) != value})


def _fleet(asked: CommandLine, flags: MachineFlags, earlier: Recovered | None) -> Fleet:
    locked = earlier.targets if earlier else ()
    if earlier and not (flags.gpus or flags.hosts):
        if not locked:
            raise InputError(
                f"The machines in {asked.folder / LOCK_NAME} cannot be read. Name them with --gpu or --host."
            )
        if len({target.platform for target in with_gpu(locked)}) > 1 and not flags.platforms:
            raise InputError("The sides of the merge are for different platforms. Name the machines to keep.")
    select = partial(fleet_beside, locked, complete=not asked.new_request) if locked else select_fleet
    fleet = select(
        flags.gpus, driver=flags.drivers, hosts=flags.hosts, platform=flags.platforms, glibc=flags.glibc, wsl=flags.wsl
    )
    return fleet.dropping(asked.drop_targets)


def check_sources(asked: CommandLine, brief: Brief) -> None:
    """Raise for a source that only the folder's files name, and note those that the user has named."""
    sources = consent.other_sources(brief)
    named = sources if asked.brief.project_sources else consent.other_sources(asked.brief)
    unasked = {
        source: flag
        for source, flag in sources.items()
        if source not in named and not consent.is_allowed(source, asked.folder)
    }
    if unasked:
        flags = [word for flag in dict.fromkeys(unasked.values()) for word in flag]
        raise InputError(
            "The files here name sources that you have not allowed, and solving may run code from them:\n"
            + "".join(f"  {source}\n" for source in unasked)
            + f"If you trust them, run this once: gpuenv solve {shlex.join([*asked.words, *flags])}"
        )
    consent.allow(named, asked.folder)
