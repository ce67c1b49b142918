"""pyproject.toml, with the standard tables and those of uv; and the other TOML manifests, pixi.toml and Pipfile."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuenv.graphs import reachable
from gpuenv.model.machine.tags import marker_environment
from gpuenv.model.names import spec_name
from gpuenv.model.origin import Origin
from gpuenv.model.release import Release
from gpuenv.project.formats.entries import add_pip
from gpuenv.project.formats.pixi import read_pixi
from gpuenv.project.formats.poetry import read_poetry
from gpuenv.project.formats.requirements_txt import read_requirements
from gpuenv.project.formats.toml_document import Document, Keys
from gpuenv.project.formats.toml_entries import add_entry, add_from_source, as_table
from gpuenv.project.formats.uv_workspace import members_of, sources_for
from gpuenv.project.interpret.or_ranges import span_of
from gpuenv.project.scan import MAX_DEPTH, OPTIONAL, Kind, Scan, beside
from gpuenv.tables import settings, tomllib
from gpuenv.wording import listing

_LISTS: tuple[Keys, ...] = (("project", "dependencies"), ("tool", "flit", "metadata", "requires"))
_EXTRAS: Keys = ("project", "optional-dependencies")
_GROUPS: Keys = ("dependency-groups",)
_EXTRAS_IN_FILES: Keys = ("tool", "setuptools", "dynamic", "optional-dependencies")
_PDM_GROUPS: Keys = ("tool", "pdm", "dev-dependencies")
_FILES = (
    ("tool", "setuptools", "dynamic", "dependencies", "file"),
    ("tool", "hatch", "metadata", "hooks", "requirements_txt", "files"),
)


def read_toml(scan: Scan, text: str, path: Path) -> None:
    try:
        _read(Document(scan, path, text, tomllib.loads(text)))
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        where = Origin(path, int(line[1]) if line else len(text.splitlines()))
        raise where.error(f"this is not valid TOML: {str(error).partition(' (at ')[0]}.") from None
    except RecursionError:
        raise Origin(path).error(f"it is nested far more than {MAX_DEPTH} deep, which is gpuenv's limit.") from None
    except (TypeError, AttributeError, KeyError, IndexError, ValueError):
        raise Origin(path).error("a table that lists dependencies has a value of the wrong type.") from None


def _read(document: Document) -> None:
    name = document.path.name.lower()
    if name == "pipfile":
        _read_pipfile(document)
    elif name == "pixi.toml" or any(document.get(table, "channels") for table in ("workspace", "project")):
        read_pixi(document, ())
    elif name == "pyproject.toml" or document.get("project") or document.get("tool"):
        _read_pyproject(document)
    else:
        raise Origin(document.path).error("this is neither a pyproject.toml nor pixi's manifest.")
    for keys in list(document.unread()):
        is_optional = re.search("dev|optional|extra|test|envs", ".".join(keys))
        document.leave_out(keys, OPTIONAL if is_optional else "gpuenv does not read this table")


def _read_pyproject(document: Document) -> None:
    scan = document.scan
    if python := document.get("project", "requires-python"):
        # The standard asks for an operator, and people leave it out or use Poetry's.
        versions = f"=={python}" if python.strip()[:1].isdigit() else span_of(python)[0] if "^" in python else python
        add_pip(scan, f"python{versions}", document.origin("requires-python"))
    for keys in _LISTS:
        _add_list(document, keys)
    for keys in _FILES:
        _add_files(document, keys)
    _read_uv(document)
    read_poetry(document)
    # To pixi, an extra or a group is a feature.
    features = set(map(canonicalize_name, read_pixi(document, ("tool", "pixi"))))
    offered = [name for keys in (_EXTRAS, _GROUPS, _EXTRAS_IN_FILES) for name in document.get(*keys)]
    named = features | {canonicalize_name(name) for name in offered if scan.wants(name, document.path)}
    always = _own_extras(document, document.get(*_LISTS[0]))
    wanted = reachable([*map(str, named), *always], partial(_included_by, document))
    _check_includes(document, wanted)
    for keys in (_EXTRAS, _GROUPS, _EXTRAS_IN_FILES):
        for group in document.get(*keys):
            if canonicalize_name(group) not in wanted:
                document.leave_out_group((*keys, group), group)
            elif keys == _EXTRAS_IN_FILES:
                _add_files(document, (*keys, group, "file"))
            else:
                _add_list(document, (*keys, group))
    of_pdm = [((*_PDM_GROUPS, name), name) for name in document.get(*_PDM_GROUPS)]
    for keys, group in (*of_pdm, (("tool", "uv", "dev-dependencies"), "dev")):
        if document.takes_group(keys, group):
            _add_list(document, keys)


def _add_files(document: Document, keys: Keys) -> None:
    files = document.take(*keys)
    for name in [files] if isinstance(files, str) else files:
        document.scan.read(read_requirements, beside(document.origin(name), name), document.origin(name))


def _name_in(text: str) -> str:
    return canonicalize_name(spec_name(text.strip()))


def _is_itself(document: Document, text: str) -> bool:
    return _name_in(text) == canonicalize_name(document.get("project", "name") or "")


def _included_by(document: Document, name: str) -> Iterator[str]:
    """Yield the groups and extras that one includes. An extra is included by requiring the project itself with it."""
    yield from _included_groups(document, name)
    for keys in (_EXTRAS, _GROUPS):
        yield from _own_extras(document, _entries_of(document, keys, name))


def _entries_of(document: Document, keys: Keys, name: str) -> list[Any]:
    return [entry for group, its in document.get(*keys).items() if canonicalize_name(group) == name for entry in its]


def _included_groups(document: Document, name: str) -> list[str]:
    entries = _entries_of(document, _GROUPS, name)
    return [canonicalize_name(entry["include-group"]) for entry in entries if not isinstance(entry, str)]


def _own_extras(document: Document, entries: Iterable[Any]) -> Iterator[str]:
    for entry in entries:
        if isinstance(entry, str) and _is_itself(document, entry):
            yield from map(canonicalize_name, Requirement(entry).extras)


def _check_includes(document: Document, wanted: set[str]) -> None:
    """Raise for a group that includes itself, or one that is not there. PEP 735 makes both an error."""
    groups = {str(canonicalize_name(group)): group for group in document.get(*_GROUPS)}
    for name in sorted(wanted & groups.keys()):
        included, origin = _included_groups(document, name), document.origin(groups[name], *_GROUPS)
        if missing := sorted(set(included) - groups.keys()):
            known = listing(sorted(groups), len(groups))
            raise origin.error(f"the group {name} includes {missing[0]}, but the groups are {known}.")
        if name in reachable(included, partial(_included_groups, document)):
            raise origin.error(f"the group {name} includes itself.")


def _add_list(document: Document, keys: Keys) -> None:
    entries = document.take_list(*keys)
    sources = sources_for(document.path.parent) if entries else {}
    for text in entries:
        includes_another = keys[:1] == _GROUPS and not isinstance(text, str)
        if not includes_another and not _is_itself(document, text):
            source = _source_for_linux(sources.get(_name_in(text), []))
            add_from_source(document.scan, text, source, document.origin(text, *keys))


def _source_for_linux(choices: list[dict[str, Any]]) -> dict[str, Any]:
    """Pick the source that applies on Linux. uv takes several for a package, each under a marker or an extra."""
    machine = marker_environment(Release.parse(settings("python")["ceiling"]), "linux-64")
    plain = (choice for choice in choices if not choice.keys() & {"extra", "group"})
    applying = (choice for choice in plain if "marker" not in choice or Marker(choice["marker"]).evaluate(machine))
    return next(applying, {})


def _read_uv(document: Document) -> None:
    for key, kind in (("constraint-dependencies", Kind.CONSTRAINT), ("override-dependencies", Kind.OVERRIDE)):
        for text in document.take_list("tool", "uv", key):
            if isinstance(text, str):
                add_pip(document.scan, text, document.origin(text, "tool", "uv"), kind)
            else:
                document.leave_out(("tool", "uv", key), "one of its entries holds for a single package's needs")
    uv = document.get("tool", "uv")
    # A root that is no project stands for all its members.
    for name, member in () if document.get("project") else members_of(document.path.parent).items():
        path = os.path.relpath(member, document.path.parent.resolve())
        add_from_source(document.scan, name, {"path": path}, document.origin("members", "tool", "uv", "workspace"))
    indexes = (index.get("url") for index in uv.get("index", ()))
    document.add_urls(Kind.INDEX, filter(None, (*indexes, uv.get("index-url"), *uv.get("extra-index-url", ()))))
    document.add_urls(Kind.LINKS, uv.get("find-links", ()))


def _read_pipfile(document: Document) -> None:
    for key, version in document.take("requires").items():
        if key in ("python_version", "python_full_version"):
            add_pip(document.scan, f"python=={version}", document.origin(key))
    for key in ("packages", *["dev-packages"] * document.takes_group(("dev-packages",), "dev")):
        for name, value in document.take(key).items():
            add_entry(document.scan, name, as_table(value), document.origin(name, key))
    document.add_urls(Kind.INDEX, (index["url"] for index in document.get("source") if index.get("name") != "pypi"))
