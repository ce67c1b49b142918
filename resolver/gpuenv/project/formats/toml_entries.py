"""One requirement as a TOML table gives it. uv, Poetry, pixi and Pipenv use the same keys."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from gpuenv.model.origin import Origin
from gpuenv.project.formats.entries import add_pip
from gpuenv.project.scan import Kind, Scan

_PARTS = re.compile(r"\s*([\w.-]*\s*(?:\[[^\]]*\])?)[^;]*(;.*)?", re.DOTALL)


def add_from_source(scan: Scan, text: str, source: Mapping[str, Any], origin: Origin) -> None:
    """Add the requirement `text`. `source` may name a repository, a file or a folder in place of its versions."""
    parts = _PARTS.fullmatch(text)
    assert parts
    name, marker = parts[1].strip(), f" {parts[2]}" if parts[2] else ""
    if "git" in source:
        revision = next((f"@{source[key]}" for key in ("rev", "tag", "branch", "ref") if key in source), "")
        folder = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
        text = f"{name} @ git+{source['git'].removeprefix('git+')}{revision}{folder}{marker}"
    elif url := source.get("url") or source.get("file"):
        text = f"{name} @ {url}{marker}"
    elif "path" in source:
        path = source["path"] if source["path"].startswith((".", "/")) else f"./{source['path']}"
        text = path + "".join(name.partition("[")[1:]) + marker
    elif source.get("workspace"):
        scan.add(Kind.UNUSED, name, origin, "no member of the project's workspace has that name")
        return
    add_pip(scan, text, origin)


def as_table(entry: Any) -> Any:
    """Return an entry as a table. A plain string is short for a table with only a version."""
    return {"version": entry} if isinstance(entry, str) else entry


def add_entry(scan: Scan, name: str, table: Mapping[str, Any], origin: Origin, marker: str = "") -> None:
    """Add the requirement that a table describes. Its version is a pip range, a bare version or `*`."""
    versions = table.get("version", "*")
    markers = [marker, table.get("markers", ""), table.get("env-markers", "")]
    markers += [f"sys_platform == '{table['platform']}'"] if "platform" in table else []
    markers += [
        f"{key} {table[key]}" for key in ("sys_platform", "platform_system", "platform_machine") if key in table
    ]
    markers = list(filter(None, markers))
    condition = " and ".join(f"({marker})" if " or " in marker and markers[1:] else marker for marker in markers)
    extras = f"[{','.join(table['extras'])}]" if "extras" in table else ""
    versions = "" if versions.strip() == "*" else f"=={versions}" if versions[:1].isdigit() else versions
    add_from_source(scan, f"{name}{extras}{versions}" + (condition and f" ; {condition}"), table, origin)
