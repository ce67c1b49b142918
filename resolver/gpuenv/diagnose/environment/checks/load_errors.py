"""Finding the cause of an error that the loader gave for a framework or an extension."""

from __future__ import annotations

import re
from pathlib import Path

from gpuenv.binaries.loading import Fault, LoaderError
from gpuenv.credentials import redact
from gpuenv.diagnose.environment.checks.libraries import Libraries, family_of, loader_evidence
from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.finding import Finding
from gpuenv.host.detect import this_glibc

_SYSTEM_VERSION = re.compile(r"(GLIBC|GLIBCXX|CXXABI|GCC)_")
_STANDARD_CXX = re.compile(r"_Z[A-Z]*St|__cxa_")


def import_failed(context: Context, name: str, errors: list[str], *owner: str) -> Finding:
    """Return the finding for a module that does not import. `owner` is the package at fault, if it is no framework."""
    # Masking comes before the cuts, because half a URL would hide its password from `redact`.
    lines = [" ".join(redact(error).split()) for error in errors]
    brief = re.sub(r" \(in /.*\)$", "", lines[0])
    return Finding(
        id="import-failed",
        summary=f"`import {name}` fails: {brief[:200].rstrip('.')}.",
        evidence=tuple(line if len(line) < 600 else f"{line[:300]} ... {line[-300:]}" for line in lines),
        fix=context.fixes.recreate(f"with a whole {owner[0] if owner else name}", *owner),
    )


def _system_too_old(context: Context, who: object, error: LoaderError, owner: tuple[str, ...]) -> Finding:
    if error.name.startswith("GLIBC_"):
        what, have = f"glibc {error.name.removeprefix('GLIBC_')}", f"this machine has {this_glibc()}"
        fixes = context.fixes
        fix = fixes.recreate("with one built here", *owner) if owner else fixes.for_glibc(this_glibc())
    else:
        what = error.name if error.fault == Fault.VERSION else "a newer libstdc++"
        have = f"{error.file if error.fault == Fault.VERSION else 'the one that is loaded'} is too old for that"
        own = context.variable_fix(error.file) if error.fault == Fault.VERSION else None
        fix = own or context.fixes.recreate("that loads a recent libstdc++ of its own", *owner)
    summary = f"{who} needs {what}, and {have}."
    return Finding(id="glibc-glibcxx-too-old", summary=summary, evidence=(loader_evidence(error),), fix=fix)


def loader_finding(libraries: Libraries, who: object, error: LoaderError, *owner: str) -> Finding | None:
    """Return the cause of an error that a framework or an extension may have. `owner` is the extension's package."""
    if error.fault == Fault.NOT_FOUND and family_of(error.name):
        return libraries.missing(who, [Path(error.name).name], loader_evidence(error), owner=owner)
    return file_finding(libraries.context, who, error, *owner)


def file_finding(context: Context, who: object, error: LoaderError, *owner: str) -> Finding | None:
    """Return the cause of an error about a library that the loader did find."""
    evidence = loader_evidence(error)
    match error.fault:
        case Fault.VERSION if _SYSTEM_VERSION.match(error.name):
            return _system_too_old(context, who, error, owner)
        case Fault.SYMBOL | Fault.SYMBOL_VERSION if _STANDARD_CXX.match(error.name):
            return _system_too_old(context, who, error, owner)
        case Fault.SYMBOL if error.name.startswith("iJIT_"):
            mkl = context.packages.get("mkl")
            summary = f"{who} needs {error.name}, which {mkl or 'this MKL'} no longer has."
            fix = context.fixes.change_version("mkl", "<2024.1")
            return Finding(id="mkl-too-new", summary=summary, evidence=(evidence,), fix=fix)
        case Fault.STACK:
            return Finding(
                id="executable-stack-refused",
                summary=f"A library of {who} asks for an executable stack, which this system refuses.",
                evidence=(evidence, f"This machine has glibc {this_glibc()}; from 2.41 it refuses every such request"),
                fix=context.fixes.recreate("in which that request is cleared", *owner),
            )
        case Fault.DAMAGED:
            fix = context.variable_fix(error.file) or context.fixes.recreate("with whole files", *owner)
            summary = f"{who} needs {Path(error.file).name}, and that file is not a whole library for this machine."
            return Finding(id="library-damaged", summary=summary, evidence=(evidence,), fix=fix)
    return None
