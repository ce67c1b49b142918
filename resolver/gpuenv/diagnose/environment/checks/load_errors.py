"""Finding the cause of an error that the loader gave for a framework or an extension."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from gpuenv.binaries.loading import Fault, LoaderError
from gpuenv.credentials import redact
from gpuenv.diagnose.environment.checks.libraries import Libraries, loader_evidence
from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.finding import DoctorFinding, libraries_in
from gpuenv.diagnose.environment.library_families import family_of
from gpuenv.diagnose.environment.probes import without_file
from gpuenv.host.detect import this_glibc

_SYSTEM_VERSION = re.compile(r"(GLIBC|GLIBCXX|CXXABI|GCC)_")
_STANDARD_CXX = re.compile(r"_Z[A-Z]*St|__cxa_")


def import_failed(
    context: Context, module: str, errors: Sequence[str], owner: str | None = None, *, on_demand: bool = False
) -> DoctorFinding:
    """Return the finding for a module that does not import, or that fails to load one of its names `on_demand`.

    `owner` is the package at fault, unless the module is a framework.
    """
    # Masking comes before the cuts, because half a URL would hide its password from `redact`.
    lines = [" ".join(redact(error).split()) for error in errors]
    statement = f"from {module} import *" if on_demand else f"import {module}"
    return DoctorFinding(
        id="import-failed",
        summary=f"`{statement}` fails: {without_file(lines[0])[:200].rstrip('.')}.",
        evidence=tuple(line if len(line) < 600 else f"{line[:300]} ... {line[-300:]}" for line in lines),
        fix=context.fixes.recreate(f"with a whole {owner or module}", owner),
        libraries=libraries_in(*errors),
    )


def _from_error(error: LoaderError, cause: str, summary: str, fix: str, *evidence: str) -> DoctorFinding:
    evidence = (loader_evidence(error), *evidence)
    return DoctorFinding(id=cause, summary=summary, evidence=evidence, fix=fix, libraries=libraries_in(error.line))


def _system_too_old(context: Context, who: object, error: LoaderError, owner: str | None) -> DoctorFinding:
    fixes, entry = context.fixes, None
    if error.name.startswith("GLIBC_"):
        summary = f"{who} needs glibc {error.name.removeprefix('GLIBC_')}, and this machine has {this_glibc()}."
        fix = fixes.recreate("with one built here", owner) if owner else fixes.for_glibc(this_glibc())
    else:
        summary = f"{who} needs a newer libstdc++, and the one that is loaded is too old for that."
        fix = fixes.recreate("that loads a recent libstdc++ of its own", owner)
        if error.fault == Fault.VERSION:
            summary = f"{who} needs {error.name}, and {error.file} is too old for that."
            entry = context.users_entry(error.file)
    return _from_error(error, "glibc-glibcxx-too-old", summary, fix).blaming(entry)


def loader_finding(
    libraries: Libraries, who: object, error: LoaderError, owner: str | None = None
) -> DoctorFinding | None:
    """Return the cause of an error that a framework or an extension may have. `owner` is the extension's package."""
    if error.fault == Fault.NOT_FOUND and family_of(error.name):
        return libraries.missing(who, [Path(error.name).name], error, owner)
    return file_finding(libraries.context, who, error, owner)


def file_finding(context: Context, who: object, error: LoaderError, owner: str | None) -> DoctorFinding | None:
    """Return the cause of an error about a library that the loader did find."""
    match error.fault:
        case Fault.VERSION if _SYSTEM_VERSION.match(error.name):
            return _system_too_old(context, who, error, owner)
        case Fault.SYMBOL | Fault.SYMBOL_VERSION if _STANDARD_CXX.match(error.name):
            return _system_too_old(context, who, error, owner)
        case Fault.SYMBOL if error.name.startswith("iJIT_"):
            summary = f"{who} needs {error.name}, which {context.packages.get('mkl') or 'this MKL'} no longer has."
            return _from_error(error, "mkl-too-new", summary, context.fixes.change_version("mkl", "<2024.1"))
        case Fault.STACK:
            summary = f"A library of {who} asks for an executable stack, which this system refuses."
            fix = context.fixes.recreate("in which that request is cleared", owner)
            glibc = f"This machine has glibc {this_glibc()}; from 2.41 it refuses every such request"
            return _from_error(error, "executable-stack-refused", summary, fix, glibc)
        case Fault.DAMAGED:
            summary = f"{who} needs {Path(error.file).name}, and that file is not a whole library for this machine."
            fix = context.fixes.recreate("with whole files", owner)
            return _from_error(error, "library-damaged", summary, fix).blaming(context.users_entry(error.file))
    return None
