"""gpuenv why"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gpuenv.cli.common import completions
from gpuenv.cli.common.options import Json
from gpuenv.cli.common.output import print_json, print_rows
from gpuenv.cli.listing.parts import LockOption, NoGpu, PartPlatform, chosen_part, part_json
from gpuenv.wording import shortened
from gpuenv.workspace.finding import nearest_lock

if TYPE_CHECKING:
    from gpuenv.listing.reasons import Reason
    from gpuenv.listing.why import Why

_PATHS_SHOWN = 8


def command(
    name: Annotated[
        str,
        Argument(
            metavar="NAME",
            autocompletion=completions.locked_packages,
            help="A package of the lock, by its PyPI or conda name.",
        ),
    ],
    lock_file: LockOption = None,
    gpu: NoGpu = None,
    platform: PartPlatform = None,
    as_json: Json = False,
    verbose: Annotated[bool, Option("-v", "--verbose", help="Show every path that was found.")] = False,
) -> None:
    """Say why a package is in the lock. Offline."""
    from gpuenv.listing.why import why
    from gpuenv.lock.file import read_lock

    lock = read_lock(lock_file or nearest_lock())
    part = chosen_part(lock, gpu, platform, [name])
    answers = why(part, name)
    if as_json:
        print_json({**part_json(part, lock), "packages": list(map(_json, answers))})
        return
    for place, answer in enumerate(answers):
        print("\n" * bool(place) + f"{answer.name} {answer.version}".rstrip() + f" ({answer.manager})")
        _print(answer, verbose=verbose)


def _print(answer: Why, *, verbose: bool) -> None:
    for text in (*(reason.text for reason in answer.reasons), *answer.limits):
        print(f"  {text}")
    chains = [" -> ".join(path.names) for path in answer.paths]
    lines = shortened(chains, _PATHS_SHOWN, verbose=verbose)
    starts = {
        path.names[0]: path.reason.text for path, chain in zip(answer.paths, chains, strict=True) if chain in lines
    }
    if lines:
        print("Needed through", *(f"  {line}" for line in lines), "where", sep="\n")
        print_rows(starts.items(), "  ")


def _json(answer: Why) -> dict[str, object]:
    return {
        "name": answer.name,
        "version": answer.version,
        "manager": answer.manager,
        "reasons": list(map(_reason_json, answer.reasons)),
        "limits": answer.limits,
        "needed_by": answer.needed_by,
        "paths": [{"names": path.names, "reason": _reason_json(path.reason)} for path in answer.paths],
    }


def _reason_json(reason: Reason) -> dict[str, object]:
    from gpuenv.model.origin import shown

    origin = reason.origin
    return {
        "kind": reason.kind,
        "text": reason.text,
        "file": origin and shown(origin.path),
        "line": origin and origin.line,
    }
