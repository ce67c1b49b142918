"""From what the loader said of a framework or an extension, to the cause."""

from __future__ import annotations

import re
from pathlib import Path

from gpuenv.binaries.loading import Fault, LoaderError
from gpuenv.diagnose.environment.checks.libraries import Libraries, family_of
from gpuenv.diagnose.environment.probes import Answer
from gpuenv.diagnose.environment.subject import Subject
from gpuenv.diagnose.finding import Finding
from gpuenv.host.detect import this_glibc

_SYSTEM_VERSION = re.compile(r"(GLIBC|GLIBCXX|CXXABI|GCC)_")
_STANDARD_CXX = re.compile(r"_Z[A-Z]*St|__cxa_")


def last_signs(answer: Answer) -> list[str]:
    last = [f"The last library to be loaded was {answer.loaded[-1]}"] if answer.loaded else []
    return last + [f"Its last words were: {answer.last_words}"] * bool(answer.last_words)


def import_errors(answer: Answer) -> list[str]:
    """Why the framework did not import, outermost error first. Empty if it did."""
    return list(answer.facts.get("errors", [f"Python {answer.ending}", *last_signs(answer)]))


def import_failed(subject: Subject, name: str, errors: list[str]) -> Finding:
    lines = [" ".join(error.split()) for error in errors]
    brief = re.sub(r" \(in /.*\)$", "", lines[0])
    return Finding(
        id="import-failed",
        summary=f"`import {name}` fails: {brief[:200].rstrip('.')}.",
        evidence=tuple(line if len(line) < 600 else f"{line[:300]} ... {line[-300:]}" for line in lines),
        fix=subject.remedies.fresh(f"with a whole {name}"),
    )


def _system_too_old(subject: Subject, who: object, error: LoaderError, owner: tuple[str, ...]) -> Finding:
    if error.name.startswith("GLIBC_"):
        what, have = f"glibc {error.name.removeprefix('GLIBC_')}", f"this machine has {this_glibc()}"
        fix = (
            subject.remedies.fresh("with one built here", *owner) if owner else subject.remedies.for_glibc(this_glibc())
        )
    else:
        what = error.name if error.fault == Fault.VERSION else "a newer libstdc++"
        have = f"{error.file if error.fault == Fault.VERSION else 'the one that is loaded'} is too old for that"
        own = subject.way_round(error.file) if error.fault == Fault.VERSION else None
        fix = own or subject.remedies.fresh("that loads a recent libstdc++ of its own", *owner)
    summary = f"{who} needs {what}, and {have}."
    return Finding(id="glibc-glibcxx-too-old", summary=summary, evidence=(f"The loader says: {error.line}",), fix=fix)


def loader_finding(libraries: Libraries, who: object, error: LoaderError, *owner: str) -> Finding | None:
    """The causes that a framework and an extension share. `owner` is an extension's package."""
    subject, said = libraries.subject, f"The loader says: {error.line}"
    match error.fault:
        case Fault.NOT_FOUND if family_of(error.name):
            return libraries.missing(who, [Path(error.name).name], said, owner=owner)
        case Fault.VERSION if _SYSTEM_VERSION.match(error.name):
            return _system_too_old(subject, who, error, owner)
        case Fault.SYMBOL | Fault.SYMBOL_VERSION if _STANDARD_CXX.match(error.name):
            return _system_too_old(subject, who, error, owner)
        case Fault.SYMBOL if error.name.startswith("iJIT_"):
            mkl = subject.packages.get("mkl")
            summary = f"{who} needs {error.name}, which {mkl or 'this MKL'} no longer has."
            return Finding(
                id="mkl-too-new", summary=summary, evidence=(said,), fix=subject.remedies.put("mkl", "<2024.1")
            )
        case Fault.STACK:
            return Finding(
                id="executable-stack-refused",
                summary=f"A library of {who} asks for an executable stack, which this system refuses.",
                evidence=(said, f"This machine has glibc {this_glibc()}; from 2.41 it refuses every such request"),
                fix=subject.remedies.fresh("in which that request is cleared", *owner),
            )
        case Fault.DAMAGED:
            fix = subject.way_round(error.file) or subject.remedies.fresh("with whole files", *owner)
            summary = f"{who} needs {Path(error.file).name}, and that file is not a whole library for this machine."
            return Finding(id="library-damaged", summary=summary, evidence=(said,), fix=fix)
    return None
