"""gpuenv explain"""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

from typer import Argument, Option

from gpuenv.cli.common.findings import print_findings
from gpuenv.cli.common.options import Drivers, Gpus, Json
from gpuenv.cli.common.output import print_json, print_rows
from gpuenv.errors import Exit, InputError

if TYPE_CHECKING:
    from gpuenv.diagnose.log.explanation import Explanation

_UNPACKERS = {".gz": "zcat", ".bz2": "bzcat", ".xz": "xzcat", ".zst": "zstdcat", ".zip": "unzip -p"}
_NAMES = {"gpu": "GPU", "driver": "Driver", "cuda": "CUDA"}
_UNKNOWN = (
    "No known fault is in this log. If the program failed, gpuenv does not know why;\n"
    "`gpuenv doctor -p PREFIX` examines its environment."
)


def command(
    file: Annotated[str | None, Argument(metavar="[FILE|-]", help="The log. Default: standard input.")] = None,
    gpus: Gpus = None,
    drivers: Drivers = None,
    markdown: Annotated[
        bool, Option("--markdown", help="Print a report for a bug tracker, without names, folders or credentials.")
    ] = False,
    as_json: Json = False,
) -> Exit:
    """Name the cause of the errors in a log, and the fix."""
    if markdown and as_json:
        raise InputError("Choose one of --markdown and --json.")
    with _open_log(file) as log:
        from gpuenv.diagnose.log.explanation import explain

        explanation = explain(log, gpus=gpus or (), driver=drivers)
    if as_json:
        print_json(
            {
                "findings": list(map(asdict, explanation.findings)),
                "installation_at_fault": explanation.installation_at_fault,
                "question": explanation.question,
                "facts": [fact._asdict() for fact in explanation.facts],
                "notes": explanation.notes,
            }
        )
    elif markdown:
        from gpuenv.cli.common.bug_report import log_as_markdown

        verdict = "The causes that the log shows, root cause first." if explanation.findings else _UNKNOWN
        print(log_as_markdown(verdict, explanation.findings, _fact_rows(explanation), explanation.notes))
    else:
        _print(explanation)
    return Exit.NO if explanation.findings else Exit.YES


def _open_log(file: str | None) -> AbstractContextManager[BinaryIO]:
    if file is None or file == "-":
        if sys.stdin is None or (file is None and sys.stdin.isatty()):
            raise InputError("Name a log file, or pipe one in, as in: python train.py 2>&1 | gpuenv explain")
        return nullcontext(sys.stdin.buffer)
    if unpacker := _UNPACKERS.get(Path(file).suffix):
        raise InputError(f"{file} is compressed. Pipe it in, as in: {unpacker} FILE | gpuenv explain")
    try:
        return Path(file).open("rb")
    except OSError as error:
        raise InputError(f"Cannot read the log {file}: {error.strerror}.") from error


def _print(explanation: Explanation) -> None:
    print_findings(explanation.findings)
    if not explanation.findings:
        print(_UNKNOWN, end="\n\n")
    for note in explanation.notes:
        print(f"Note: {note}\n")
    if explanation.facts:
        print_rows(_fact_rows(explanation))


def _fact_rows(explanation: Explanation) -> list[tuple[str, str]]:
    sources = {"log": "the log", "machine": "this machine"}
    return [
        (_NAMES.get(name, name), f"{value}, from {sources.get(source, f'--{name}')}")
        for name, value, source in explanation.facts
    ]
