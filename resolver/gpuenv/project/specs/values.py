"""The single values of a request, as people type them."""

from __future__ import annotations

import re
import shlex
from datetime import date

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuenv.errors import InputError
from gpuenv.model.release import Release
from gpuenv.model.request import name_of
from gpuenv.model.urls import is_url
from gpuenv.rules.declared import conda_cuda
from gpuenv.rules.recipes import recipe_for

# `name=1.2`, `name=1.2.*` or `name=1.2=build`.
CONDA_STYLE = re.compile(r"(?P<name>[\w.-]+)\s*=\s*(?P<version>[\w.*+]+)(?:=(?P<build>[\w.*]+))?")
LOCAL = re.compile(r"\+([\w.]+)")


def parse_requirement(text: str, spec: str) -> Requirement:
    if conda_style := CONDA_STYLE.fullmatch(text):
        version = conda_style["version"].rstrip(".*")
        exact = version.count(".") >= 2 and not conda_style["version"].endswith("*")
        text = conda_style["name"] + (f"=={version}{'' if exact else '.*'}" if version else "")
    if re.search(r"\.(txt|ya?ml|toml)$", text):
        raise InputError(f"{spec!r} looks like a file. Read it with --from {shlex.quote(spec)}.")
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise InputError(f"{spec!r} is not a requirement such as numpy, 'numpy<2' or conda:ffmpeg.\n{error}") from None
    try:
        if requirement.marker:
            requirement.marker.evaluate()
    except (ValueError, KeyError) as error:
        raise InputError(f"{spec!r} has a marker that cannot be evaluated: {error}") from None
    if not text.isprintable():
        raise InputError(f"{spec!r} holds a line break or another control character.")
    if requirement.url and not is_url(requirement.url):
        raise InputError(f"{spec!r} cannot be locked by hash. Give the http or https URL of a wheel or source archive.")
    return requirement


def parse_addon(text: str, spec: str) -> Requirement:
    requirement = parse_requirement(text if "@" in text else LOCAL.sub("", text), spec)
    if revisions := recipe_for(name_of(requirement)).revisions:
        # Built from source, every revision of apex calls itself 0.1.
        if "0.1" in requirement.specifier:
            requirement.specifier = SpecifierSet()
        known = {extra for revision in revisions for extra in revision.extras}
        if unknown := requirement.extras - known:
            raise InputError(
                f"{spec!r}: {requirement.name} has no extra {min(unknown)!r}, only {', '.join(sorted(known))}."
            )
    return requirement


def parse_match_spec(text: str) -> str:
    from rattler import MatchSpec
    from rattler.exceptions import InvalidMatchSpecError

    try:
        if "/" in text or not text.isprintable():
            raise InputError(f"{'conda:' + text!r} is not a conda package's name and version.")
        return str(MatchSpec(text))
    except InvalidMatchSpecError as error:
        raise InputError(f"'conda:{text}' is not a conda match spec: {error}") from error


def parse_python(text: str) -> str:
    """A version becomes a prefix, as in conda; a range stays a range."""
    if version := re.fullmatch(r"=*\s*(\d+(?:\.\d+){0,2})(?:\.\*|=\w+)?", text.strip()):
        return version[1]
    try:
        if specifier := str(SpecifierSet(text)):
            return specifier
    except InvalidSpecifier:
        pass
    raise InputError(f"{text!r} is not a Python version such as 3.11 or '>=3.10'.")


def narrows(version: str, other: str) -> bool:
    """Return whether a version is the other one or lies within it, as 12.4 does in 12."""
    return f"{version}.".startswith(f"{other}.")


def parse_date(text: str) -> date:
    try:
        return date.fromisoformat(text.strip().partition("T")[0])
    except ValueError:
        raise InputError(f"--exclude-newer takes a date such as 2021-06-30, not {text!r}.") from None


def parse_cuda(text: str) -> str:
    text = text.strip().lower().removesuffix(".*").removesuffix(".x")
    if re.fullmatch(r"\d{1,2}", text):
        return text
    try:
        return str(conda_cuda(text) or Release.parse(text))
    except ValueError:
        raise InputError(f"{text!r} is not a CUDA version such as 12 or 12.4.") from None
