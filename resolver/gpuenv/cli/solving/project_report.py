"""What `gpuenv solve` says of a project's files, and of how the lock has changed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from gpuenv.cli.common.output import format_rows, print_rows
from gpuenv.cli.solving.code_report import code_json, print_code
from gpuenv.model.origin import shown
from gpuenv.wording import shortened

if TYPE_CHECKING:
    from gpuenv.lock.difference import Difference
    from gpuenv.project.remarks import Change, ProjectReport, Remark

_NAMES_SHOWN = 4
_DIFFERENCES_SHOWN = 20


def account_json(account: ProjectReport) -> dict[str, object]:
    def entry(item: Change | Remark) -> dict[str, object]:
        fields = {key: value for key, value in asdict(item).items() if key != "origin"}
        return fields | {"file": item.origin and shown(item.origin.path), "line": item.origin and item.origin.line}

    return {
        "files_read": list(map(shown, account.files)),
        "changes": list(map(entry, account.changes)),
        "left_out": list(map(entry, account.left_out)),
        "set_aside": list(map(entry, account.set_aside)),
        **({"code": code_json(account.code)} if account.code else {}),
    }


def print_files(account: ProjectReport) -> None:
    if account.files:
        print(f"Read {', '.join(map(shown, account.files))}.\n")


def print_changes(changes: Sequence[Change]) -> None:
    if not changes:
        return
    rows = [("Asked for", "Now", "Why")]
    for change in changes:
        where = f" ({change.origin})" if change.origin else ""
        rows.append((change.before, change.after or "removed", change.reason + where))
    width = max(len(now) for _, now, _ in rows)
    print("\nChanged so that it runs:")
    print_rows(((was, f"{now:<{width}}  {why}") for was, now, why in rows), "  ")


def print_remarks(account: ProjectReport, *, verbose: bool, left_out_only: bool = False) -> None:
    if account.code and not left_out_only:
        print_code(account.code, verbose=verbose)
    if account.left_out:
        print("\nLeft out:")
    for remark in account.left_out:
        where = "" if str(remark.origin).endswith(remark.text) else f" ({remark.origin})"
        print(f"  {remark.text}{where}: {remark.reason}{_flag(remark)}")
    if left_out_only or not account.set_aside:
        return
    groups: dict[str, list[Remark]] = {}
    for remark in account.set_aside:
        groups.setdefault(remark.reason + _flag(remark), []).append(remark)
    print("\nNot binding:")
    for reason, group in groups.items():
        full = verbose or len(group) == 1
        named = list(dict.fromkeys(f"{r.text} ({r.origin})" if full else r.text.partition(" @ ")[0] for r in group))
        named = shortened(named, _NAMES_SHOWN, verbose=verbose)
        print(f"  {', '.join(named)}: {reason}")


def _flag(remark: Remark) -> str:
    return f"; {remark.flag} includes it" if remark.flag else ""


def print_differences(differences: Sequence[Difference], *, verbose: bool, lead: str = "\n") -> None:
    if not differences:
        print(f"{lead}The lock's packages are unchanged.")
        return
    print(f"{lead}Changed in the lock:")
    # Where another part only follows the first, one line says it all.
    own = (each for each in differences if not (each.part and replace(each, part="") in differences))
    lines = format_rows((each.name, _in_words(each) + f", for {each.part}" * bool(each.part)) for each in own)
    for line in shortened(lines, _DIFFERENCES_SHOWN, verbose=verbose):
        print(f"  {line}")


def _in_words(difference: Difference) -> str:
    before, after = difference.before, difference.after
    return f"{before} -> {after}" if before and after else f"added {after}" if after else f"removed {before}"
