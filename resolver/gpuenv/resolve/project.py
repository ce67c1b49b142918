"""The way in for `--from` and `--relax`."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from datetime import date

from packaging.requirements import Requirement

from gpuenv.errors import InputError
from gpuenv.host.fleet import Fleet
from gpuenv.lock.lock import Lock
from gpuenv.model.brief import Brief, Fix
from gpuenv.model.machine.target import CpuTarget
from gpuenv.model.names import spec_name
from gpuenv.model.origin import shown
from gpuenv.model.release import Release
from gpuenv.model.request import CONDA_PREFIX, Request
from gpuenv.progress import SILENT, Progress
from gpuenv.project.code.reader import read_code
from gpuenv.project.code.values import Code
from gpuenv.project.interpret.draft import Draft
from gpuenv.project.interpret.lines import drafts_of
from gpuenv.project.interpret.sources import SOURCES_FLAG
from gpuenv.project.last_change import last_change
from gpuenv.project.project import Project, project_of
from gpuenv.project.remarks import Change, ProjectReport, Remark
from gpuenv.project.specs.markers import about_markers
from gpuenv.project.specs.settings import with_settings
from gpuenv.resolve.code.bounds import refusal_for_uses
from gpuenv.resolve.code.joining import join_code
from gpuenv.resolve.code.own_packages import OwnPackages
from gpuenv.resolve.code.wanted import prepare
from gpuenv.resolve.context import Context, ProjectHints, SolverName
from gpuenv.resolve.parts.each_part import solve_each_part
from gpuenv.resolve.parts.projects import adapt_draft
from gpuenv.resolve.parts.solution import Solution
from gpuenv.resolve.previous import PreviousLock, builds_of
from gpuenv.resolve.project_lines import check_against_sources
from gpuenv.resolve.refusals.alternatives import untried
from gpuenv.resolve.refusals.forward_compat import with_forward_compat
from gpuenv.resolve.refusals.packages import refusal_for_package
from gpuenv.resolve.refusals.refusal import Alternative, Refusal
from gpuenv.resolve.relax.changes import changes, joined_changes
from gpuenv.resolve.relax.least_change import loosened, relax
from gpuenv.resolve.relax.names import keep_tensorflow_on_the_cpu, mend_given_names
from gpuenv.resolve.repair.loop import solve_and_repair
from gpuenv.resolve.repair.outcome import Outcome
from gpuenv.resolve.search import Search
from gpuenv.resolve.solve.stack import Solved
from gpuenv.resolve.solve.suiting.suited import suited
from gpuenv.resolve.solver import refusal_of, solution_of
from gpuenv.tables import settings

_MOST_RELAXATIONS = 4


def solve_project(
    brief: Brief,
    fleet: Fleet,
    *,
    solver: SolverName = "rattler",
    offline: bool = False,
    previous: Lock | None = None,
    upgrade: Iterable[str] = (),
    progress: Progress = SILENT,
    dated: bool = True,
    old_listings: bool = False,
) -> Solution:
    """Solve for a project's files. Without `brief.relax`, a refusal lists every change that would be needed.

    If it is `dated`, what the project does not pin is taken from the time of its last change.
    """
    project = project_of(brief)
    code = read_code(brief.paths[0], project.files) if brief.revive else None
    if code and not (code.files or project.files):
        raise InputError(f"{shown(brief.paths[0])} has no Python code and no requirements.")

    def solve_part(as_given: Brief, cpu: CpuTarget | None, kept: PreviousLock, first: Solution | None) -> Solution:
        brief = with_settings(as_given, project.settings)
        platform = cpu.platform if cpu else fleet.platforms[0]
        sources = brief.project_sources
        drafts = list(drafts_of(project, brief.given, platform, project_sources=sources, preferred=kept.python))
        for draft in drafts if cpu else ():
            adapt_draft(draft, first)
        context = Context(drafts[0].request, fleet, solver, offline, progress, kept, cpu, old_listings=old_listings)
        with closing(context.head_start):
            return _solve_part(as_given, project, code, drafts, context, dated=dated)

    return solve_each_part(solve_part, brief, fleet, previous, upgrade)


def _solve_part(
    as_given: Brief, project: Project, code: Code | None, drafts: list[Draft], context: Context, *, dated: bool
) -> Solution:
    brief = with_settings(as_given, project.settings)
    fleet, day = context.fleet, _last_day(brief, project) if dated else None
    context.progress.step("Reading the package indexes")
    failed = []
    for draft in drafts:
        hint = Release.parse(draft.cuda_hint.text) if draft.cuda_hint and not draft.request.cuda else None
        context.project = ProjectHints(brief, day, hint)
        if brief.relax and not brief.paths:
            mend_given_names(draft, context)
        if code:
            own = OwnPackages.joining(draft, code, brief.paths[0], context.http)
        else:
            own = OwnPackages.declared(draft, project, context)
        _add_fixes(draft, brief.fixes)
        keep_tensorflow_on_the_cpu(draft)
        check_against_sources(draft, context)
        if code:
            prepare(draft, code, context)
        outcome = solve_and_repair(replace(draft.request, origins=draft.origins), context)
        if not outcome.lock and own.free_build_tools(draft):
            outcome = solve_and_repair(replace(draft.request, origins=draft.origins), context)
        if outcome.lock:
            break
        failed.append((draft, own, outcome, context.project))
    else:
        draft, own, outcome, context.project = failed[0]
        # The pins may run as they are, so none of them can be called a blocker.
        if not brief.relax and (gave_up := next(filter(None, (each.gave_up for _, _, each, _ in failed)), None)):
            gave_up.account = _account(project, draft, list(draft.changes))
            raise gave_up
    needed, first_search = list(draft.changes), outcome.search
    try:
        search, solved, lock = _with_least_change(outcome, _firm(brief, draft.given), needed)
    except Refusal as refusal:
        refusal.account = _account(project, draft, needed)
        raise
    joined = join_code(code, draft, (search, solved, lock), needed) if code else None
    if joined:
        search, solved, lock, needed = joined.search, joined.solved, joined.lock, joined.changes
    own = own.suiting(lock, project)
    lock = own.put_into(lock)
    draft.left_out += own.left_out
    account = replace(_account(project, draft, needed, lock), code=joined.report if joined else None)
    if joined and joined.fatal:
        raise refusal_for_uses(joined.fatal, lock, brief, fleet, account)
    if needed and not brief.relax:
        raise _refusal(brief, account, lock, first_search)
    notes = about_markers(brief.given, draft.given, lock.python, lock.platform, fleet.platforms)
    solution = solution_of(replace(lock, brief=replace(as_given, digests=project.digests())), solved, search, notes)
    unnamed = {tool.name for tool in own.build_tools}
    solution = replace(solution, held_back=tuple(each for each in solution.held_back if each.name not in unnamed))
    return replace(solution, account=account, why_not_newer=None if needed else solution.why_not_newer)


def _with_least_change(outcome: Outcome, firm: set[str], needed: list[Change]) -> tuple[Search, Solved, Lock]:
    """Relax a request until it has a lock, and add the changes to `needed`. Raises Refusal if no change helps.

    A change may bring in a package that cannot run, so all that is then learnt goes into another try.
    """
    asked, found = outcome.search, list[Change]()
    for _ in range(_MOST_RELAXATIONS):
        if outcome.solved and outcome.lock:
            break
        context = outcome.search.context
        context.progress.step("Looking for the least change that runs")
        unfit = outcome.unfit
        is_final = unfit and not (unfit.others and unfit.package.name not in firm)
        if is_final or not (relaxed := relax(Search(asked.asked, context, choice=asked.choice), firm)):
            break
        found, search = changes(relaxed), relaxed.search
        solved = suited(relaxed.stack, search.request, context)
        # If the pins have moved for their own sake, there is only now a request that a default torch can join.
        outcome = solve_and_repair(
            search.as_asked(solved.attempt.request), context, (search, solved) if solved.builds else None
        )
    if outcome.solved and outcome.lock:
        needed[:] = joined_changes(found, needed)
        return outcome.search, outcome.solved, outcome.lock
    if outcome.unfit:
        raise refusal_for_package(outcome.unfit, outcome.search)
    if outcome.gave_up:
        raise outcome.gave_up
    loose = Search(loosened(asked.asked, firm), asked.context, choice=asked.choice)
    loose.run()
    raise refusal_of(loose)


def _add_fixes(draft: Draft, fixes: Iterable[Fix]) -> None:
    """Add to a draft what made its imports work, unless the project has since come to ask for something else."""
    for fix in fixes:
        wanted, request = Requirement(fix.spec.removeprefix(CONDA_PREFIX)), draft.request
        if fix.leaves_out:
            draft.unwanted[fix.spec] = fix.reason
        elif fix.spec.startswith(CONDA_PREFIX):
            draft.extend("conda", f"{wanted.name} {wanted.specifier}".strip())
        elif not (request.specifier(wanted.name) & wanted.specifier).is_unsatisfiable():
            draft.request = replace(request, requirements=(*request.requirements, wanted))


def _last_day(brief: Brief, project: Project) -> date | None:
    """Return the day of the project's last change, unless it is today, or the project is kept up with gpuenv."""
    if project.settings and not brief.revive:
        return None
    day = last_change(brief.paths, project.files)
    return day if day and day < date.today() else None


def _firm(brief: Brief, given: Request) -> set[str]:
    """Return the names that may not move: what flags set, and the specs that are given to overrule a project."""
    if not brief.paths:
        return {name for name in ("python", "cuda") if getattr(brief.given, name)} - set(brief.given.from_specs)
    names = {*filter(given.specifier, given.names()), *map(spec_name, given.conda)}
    return names | {name for name in ("python", "cuda") if getattr(given, name)}


def _account(project: Project, draft: Draft, needed: list[Change], lock: Lock | None = None) -> ProjectReport:
    set_aside, hint = list(draft.set_aside), draft.cuda_hint
    if lock and lock.builds and hint and hint.text not in (str(lock.builds[0].cuda), draft.request.cuda):
        reason = f"the framework brings its own CUDA, {lock.builds[0].cuda}"
        set_aside.append(Remark(f"CUDA {hint.text}", reason, hint.origin))
    return ProjectReport(project.files, tuple(needed), tuple(draft.left_out), tuple(dict.fromkeys(set_aside)))


def _refusal(brief: Brief, account: ProjectReport, lock: Lock, search: Search) -> Refusal:
    count, relaxing = len(account.changes), replace(brief, relax=True)
    what = f"With {count} change{'s' * (count > 1)}: {', '.join([*map(str, builds_of(lock)), f'Python {lock.python}'])}"
    offers = [Alternative(what, (*relaxing.args(), *search.context.fleet.args()), solved=True)]
    if not search.fits_the_machines and (builds := search.builds.on_torch_index()):
        if any(remark.flag == SOURCES_FLAG for remark in account.set_aside):
            elsewhere, source = replace(relaxing, project_sources=True), "the project's own sources"
        else:
            given = replace(brief.given, torch_index=settings("torch")["index"])
            elsewhere, source = replace(relaxing, given=given), "PyTorch's sources"
        offers.append(untried(str(builds[0]), elsewhere, search, source))
    refusal = with_forward_compat(Refusal("\n".join(_blockers(account.changes)), offers), search, has_all_pins=True)
    refusal.account = account
    return refusal


def _blockers(needed: Iterable[Change]) -> list[str]:
    """Return a line for each cause, with all the pins that have it."""
    by_reason: dict[str, list[Change]] = {}
    for change in needed:
        by_reason.setdefault(change.reason, []).append(change)
    lines = []
    for reason, group in by_reason.items():
        pins = ", ".join(change.before + (f" ({change.origin})" if change.origin else "") for change in group)
        fix = f" Fix: {group[0].after or 'remove it'}." if len(group) == 1 else ""
        lines.append(f"{pins}: {'each' + reason[2:] if group[1:] and reason.startswith('it ') else reason}.{fix}")
    return lines
