"""What `gpuenv solve` prints for a no."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from gpuenv.cli.common.output import print_json
from gpuenv.cli.solving.project_report import account_json, print_files, print_remarks
from gpuenv.resolve.refusals.refusal import Alternative, Refusal

_REFUSAL_LINES = 12
_LONGEST_COMMAND = 400


@dataclass(frozen=True)
class Extras:
    """The arguments that do not change what is solved, and so carry over to an alternative."""

    folder: Path
    always: list[str]
    on_this_machine: list[str]
    local_sources: Mapping[str, Path] = field(default_factory=dict)
    """What `--build-from` has named. It also asks for the package, so only an offer that builds that keeps it."""

    def complete(self, alternative: Alternative, refusal: Refusal) -> list[str]:
        folder = self.folder
        if len(refusal.groups) > 1 and alternative in refusal.groups:
            folder /= f"group-{refusal.groups.index(alternative) + 1}"
        built = {value for flag, value in pairwise(alternative.args) if flag == "--build"}
        sources = [f"--build-from={name}={path}" for name, path in self.local_sources.items() if name in built]
        here = [] if alternative.for_other_machine else [*self.on_this_machine, *sources]
        return [*alternative.args, *(["-o", str(folder)] if folder != Path() else []), *here, *self.always]


def show_refusal(refusal: Refusal, extras: Extras, as_json: bool) -> None:
    offers = [(alternative, extras.complete(alternative, refusal)) for alternative in refusal.alternatives]
    if as_json:
        entries = [
            {"description": a.description, "command": a.command, "args": args, "solved": a.solved} for a, args in offers
        ]
        project = account_json(refusal.account) if refusal.account else {}
        print_json({"solved": False, "reason": refusal.reason, "alternatives": entries} | project)
        return
    if refusal.account:
        print_files(refusal.account)
    text = refusal.reason.splitlines() + [""] * bool(offers)
    room = max((_REFUSAL_LINES - 1 - len(text)) // 2, 2 if refusal.account else 0)
    for alternative, args in offers[:room]:
        command = shlex.join(args)
        if len(command) > _LONGEST_COMMAND:
            command = f"... ({len(args)} arguments, which --json lists)"
        text += [alternative.description, f"  gpuenv {alternative.command} {command}"]
    if len(offers) > room:
        text.append(f"--json lists {len(offers) - room} more.")
    print("\n".join(text))
    if refusal.account:
        print_remarks(refusal.account, verbose=False, left_out_only=True)
