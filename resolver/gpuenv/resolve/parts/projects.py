"""A project's lines and its report, where a lock has a part for machines without a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from gpuenv.project.remarks import ProjectReport
from gpuenv.resolve.parts.solution import Solution

if TYPE_CHECKING:
    from gpuenv.project.interpret.draft import Draft


def adapt_draft(draft: Draft, first: Solution | None) -> None:
    """Make a draft one for machines without a GPU. The pins that the `first` part has had to move give way here too."""
    from gpuenv.project.interpret.lines import WITHOUT_CUDA

    draft.cuda_hint = None
    draft.changes[:] = [change for change in draft.changes if not change.reason.endswith(WITHOUT_CUDA)]
    moved = first.account.changes if first and first.account else ()
    request = draft.request.with_specifiers({change.name: "" for change in moved})
    request = request.without_names(change.name for change in moved if change.after is None and change.name != "cuda")
    draft.request = replace(request, python=None) if any(change.name == "python" for change in moved) else request


def joined_report(solutions: Sequence[Solution]) -> ProjectReport | None:
    """Return the first part's report with the changes of all. A line is set aside only if every part has done so."""
    reports = [(solution.lock.label, solution.account) for solution in solutions if solution.account]
    if not reports:
        return None
    changes, set_aside = list(reports[0][1].changes), reports[0][1].set_aside
    for label, report in reports[1:]:
        known = {(change.name, change.before) for change in reports[0][1].changes}
        new = (change for change in report.changes if (change.name, change.before) not in known)
        changes += [replace(change, reason=f"for {label}, {change.reason}") for change in new]
        here = {remark.origin for remark in report.set_aside}
        set_aside = tuple(each for each in set_aside if each.origin in here or each.text.startswith("CUDA "))
    return replace(reports[0][1], changes=tuple(changes), set_aside=set_aside)
