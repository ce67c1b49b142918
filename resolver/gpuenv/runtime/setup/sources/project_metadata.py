"""What an installed project says of itself and that can be brought up to date without building it again."""

import base64
import csv
import hashlib
import io
import json
import re
import sys
from pathlib import Path
from typing import Any, Dict, Iterator, List

from ...location import site_packages, write_record

_NOT_FOR_THE_BUILD = (
    ("project", "dependencies"),
    ("project", "optional-dependencies"),
    ("dependency-groups",),
    ("tool", "hatch", "envs"),
    ("tool", "pdm", "dev-dependencies"),
    ("tool", "poetry", "dependencies"),
    ("tool", "poetry", "dev-dependencies"),
    ("tool", "poetry", "group"),
    ("tool", "uv", "dev-dependencies"),
    ("tool", "uv", "sources"),
)


def _tables(pyproject: Path) -> Dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        from pip._vendor import tomli as tomllib
    return tomllib.loads(pyproject.read_bytes().decode("utf-8-sig"))


def _without_dependencies(table: Dict[str, Any], *keys: str) -> Dict[str, Any]:
    kept = {
        key: _without_dependencies(value, *keys, key) if isinstance(value, dict) else value
        for key, value in table.items()
        if (*keys, key) not in _NOT_FOR_THE_BUILD
    }
    return {key: value for key, value in kept.items() if value != {}}


def build_settings_text(pyproject: Path) -> str:
    """Return what a pyproject.toml says to the build. Its comments, layout and dependencies have no part in that.

    Nor has the table of a tool that the build system does not name, such as a linter.
    """
    try:
        tables = _without_dependencies(_tables(pyproject))
        builders = f"setuptools {tables.get('build-system')}".lower()
        tools = tables.get("tool", {}).items()
        tables["tool"] = {name: table for name, table in tools if re.split("[-_]", name)[0] in builders}
    except (ValueError, AttributeError, ImportError):
        return ascii(pyproject.read_bytes())
    return json.dumps(tables, sort_keys=True, default=str)


def _requirement_fields(project: Dict[str, Any]) -> Iterator[str]:
    yield from (f"Requires-Dist: {line}" for line in project.get("dependencies", ()))
    for written, lines in project.get("optional-dependencies", {}).items():
        extra = re.sub(r"[-_.]+", "-", written).lower()
        yield f"Provides-Extra: {extra}"
        for wanted, _, marker in (line.partition(";") for line in lines):
            condition = f"({marker.strip()}) and " if marker else ""
            yield f'Requires-Dist: {wanted.strip()} ; {condition}extra == "{extra}"'


def _needed_everywhere(poetry_table: Dict[str, Any]) -> List[str]:
    """Return the names of Poetry's dependencies that have no condition. Only Poetry can read their ranges."""
    conditions = {"optional", "markers", "platform", "python"}
    return [
        name
        for name, entry in poetry_table.items()
        if name != "python" and (isinstance(entry, str) or (isinstance(entry, dict) and not conditions & set(entry)))
    ]


def _with_current_requirements(metadata: str, folder: Path) -> str:
    """Return the metadata with the requirements that pyproject.toml now has, unless the build works them out."""
    try:
        tables = _tables(folder / "pyproject.toml")
    except (OSError, ValueError, ImportError):
        return metadata
    project, poetry = tables.get("project"), tables.get("tool", {}).get("poetry", {})
    if "dependencies" in poetry and "dependencies" not in (project or {}):
        project = {"dependencies": _needed_everywhere(poetry["dependencies"]), "dynamic": ["optional-dependencies"]}
    if not project or "dependencies" in project.get("dynamic", ()):
        return metadata
    has_dynamic_extras = "optional-dependencies" in project.get("dynamic", ()) or "extras" in poetry
    stated = r"Requires-Dist:(?!.*\bextra ?==)" if has_dynamic_extras else "Requires-Dist:|Provides-Extra:"
    head, _, description = metadata.partition("\n\n")
    fields = [line for line in head.rstrip("\n").split("\n") if not re.match(stated, line)]
    return "\n".join([*fields, *_requirement_fields(project), "", description])


def refresh_metadata(prefix: Path, distribution: str, folder: Path) -> None:
    """Mark an installed project as editable, and give it the requirements that its folder now states."""
    infos = site_packages(prefix).glob("*.dist-info")
    for info in (info for info in infos if info.name.partition("-")[0].lower() == distribution.lower()):
        texts = {
            "METADATA": _with_current_requirements((info / "METADATA").read_text(encoding="utf-8"), folder),
            "direct_url.json": json.dumps({"url": folder.as_uri(), "dir_info": {"editable": True}}),
        }
        if all((info / name).is_file() and (info / name).read_bytes() == texts[name].encode() for name in texts):
            continue
        rows = {row[0]: row for row in csv.reader((info / "RECORD").read_text(encoding="utf-8").splitlines()) if row}
        for name, text in texts.items():
            write_record(info / name, text)
            digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
            rows[f"{info.name}/{name}"] = [f"{info.name}/{name}", f"sha256={digest}", str(len(text.encode()))]
        record = io.StringIO()
        csv.writer(record).writerows(rows.values())
        write_record(info / "RECORD", record.getvalue())
