"""The steps of `gpuenv revive`: solve, install, prove the imports, and verify."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import PipConfig
from gpuenv.errors import Exit
from gpuenv.export.outputs import check_folder, write_outputs
from gpuenv.host.fleet import Fleet
from gpuenv.install.environment import DEFAULT_PREFIX, Environment
from gpuenv.install.installer import Installation
from gpuenv.install.installer import install as install_lock
from gpuenv.lock.lock import Lock
from gpuenv.model.brief import Brief, Fix
from gpuenv.model.origin import shown
from gpuenv.model.request import Request
from gpuenv.progress import SILENT, Progress
from gpuenv.resolve.parts.solution import Solution
from gpuenv.resolve.project import solve_project
from gpuenv.revive.folders import check_repository, output_folder
from gpuenv.revive.mending import Mender, Step, Trial
from gpuenv.revive.proof import ImportResult, prove_imports
from gpuenv.runtime.location import UNBUILT, read_record
from gpuenv.runtime.probe.report import Report
from gpuenv.verify.verifier import verify
from gpuenv.wording import listing


@dataclass(frozen=True)
class Revival:
    solution: Solution
    folder: Path
    """Where the lock is."""
    installation: Installation | None = None
    """This and what follows are empty if nothing was to be installed."""
    imports: tuple[ImportResult, ...] = ()
    steps: tuple[Step, ...] = ()
    """The fixes that were tried."""
    unbuilt: dict[str, str] = field(default_factory=dict)
    """The repository's packages that were not built, or were built without their extension, each with the reason."""
    report: Report | None = None

    @property
    def exit_code(self) -> Exit:
        if any(result.has_failed for result in self.imports):
            return Exit.NO
        if not self.report:
            return Exit.YES
        is_unchecked = any(result.machine_lacks for result in self.imports) and not self.report.compile_only
        return self.report.exit_code or (Exit.GPU_UNCHECKED if is_unchecked else Exit.YES)


def revive(
    repository: Path | str,
    fleet: Fleet,
    *,
    folder: Path | str | None = None,
    given: Request | None = None,
    project_sources: bool = False,
    previous: Lock | None = None,
    install: bool = True,
    compile_only: bool = False,
    build_from: Mapping[str, Path] | None = None,
    offline: bool = False,
    force: bool = False,
    progress: Progress = SILENT,
    on_solved: Callable[[Solution], None] = lambda solution: None,
) -> Revival:
    """Make an environment in which a repository's imports work, or raise Refusal.

    `given` is asked for beside what the repository says, and has the last word. The versions and fixes of `previous`
    are kept. `on_solved` gets the first solution, before any of the repository's code has run.
    """
    check_repository(repository := Path(repository))
    output = Path(folder) if folder else output_folder(repository)
    check_folder(output, force=force)
    brief = Brief(
        paths=(repository,),
        given=given or Request(),
        relax=True,
        project_sources=project_sources,
        revive=True,
        fixes=_fixes_for(repository, previous),
    )

    # The first part is the one that is proved and mended.
    cpu = None if fleet.members else fleet

    def solve(brief: Brief, previous: Lock | None) -> Solution:
        with progress.transient() as steps:
            return solve_project(brief, fleet, offline=offline, previous=previous, progress=steps)

    def install_and_prove(solution: Solution) -> Trial:
        assert solution.account
        assert solution.account.code
        prefix = output / DEFAULT_PREFIX
        done = install_lock(
            solution.lock.parts[0], prefix, fleet=cpu, build_from=build_from, offline=offline, progress=progress
        )
        write_outputs(solution.lock, output)
        progress.step("Importing what the repository imports")
        return Trial(solution, done, prove_imports(solution.account.code.code, Environment.at(prefix)))

    solution = solve(brief, previous)
    write_outputs(solution.lock, output, force=force)
    on_solved(solution)
    if not install:
        return Revival(solution, output)
    if own := [shown(each.folder) for each in solution.lock.editables if each.builds]:
        progress.notice(f"Installing runs the build code in {listing(own)}. --no-install stops short of that.")
    http = Http(PipConfig.load(), offline=offline)
    mender = Mender(lambda brief, best: solve(brief, best.lock), install_and_prove, http, progress)
    trial = mender.install_and_mend(brief, solution)
    prefix = trial.installation.prefix
    with progress.transient() as steps:
        report = verify(prefix, fleet=cpu, compile_only=compile_only, progress=steps)
    return Revival(
        trial.solution,
        output,
        trial.installation,
        trial.imports,
        tuple(mender.steps),
        read_record(prefix / UNBUILT),
        report,
    )


def _fixes_for(repository: Path, previous: Lock | None) -> tuple[Fix, ...]:
    """Return the fixes of an earlier lock, if it is of this repository."""
    brief = previous.brief if previous else None
    return brief.fixes if brief and [path.resolve() for path in brief.paths] == [repository.resolve()] else ()
