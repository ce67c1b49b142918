"""Poetry's tables in pyproject.toml."""

from __future__ import annotations

from typing import Any

from packaging.utils import canonicalize_name

from gpuenv.graphs import reachable
from gpuenv.model.origin import Origin
from gpuenv.project.formats.toml_document import Document, Keys
from gpuenv.project.formats.toml_entries import add_entry, as_table
from gpuenv.project.interpret.or_ranges import span_of
from gpuenv.project.scan import OPTIONAL, Kind, Scan


def read_poetry(document: Document) -> None:
    root, scan = ("tool", "poetry"), document.scan
    tables: list[Keys] = [(*root, "dependencies"), (*root, "group", "main", "dependencies")]
    groups = {str(canonicalize_name(name)): table for name, table in document.get(*root, "group").items()}
    named = [name for name in groups if name != "main" and scan.wants(name, document.path)]
    taken = reachable(named, lambda name: map(canonicalize_name, groups.get(name, {}).get("include-groups", ())))
    for group, table in document.get(*root, "group").items():
        if canonicalize_name(group) in taken:
            tables.append((*root, "group", group, "dependencies"))
        elif group != "main" and table.keys() - {"optional"}:
            document.leave_out_group((*root, "group", group), group)
    if document.takes_group((*root, "dev-dependencies"), "dev"):
        tables.append((*root, "dev-dependencies"))
    extras = {extra: set(map(canonicalize_name, names)) for extra, names in document.get(*root, "extras").items()}
    wanted = [extra for extra in extras if scan.wants(extra, document.path)]
    for keys in tables:
        for name, value in document.take(*keys).items():
            origin, within = document.origin(name, *keys), [e for e in extras if canonicalize_name(name) in extras[e]]
            for table in map(as_table, value if isinstance(value, list) else [value]):
                if not table.get("optional") or set(within) & set(wanted):
                    _add(scan, name, table, origin)
                elif within:
                    scan.leave_out_group(name, within[0], origin)
                else:
                    scan.add(Kind.UNUSED, name, origin, OPTIONAL)
    document.add_urls(Kind.INDEX, (index["url"] for index in document.get(*root, "source") if "url" in index))


def _add(scan: Scan, name: str, table: dict[str, Any], origin: Origin) -> None:
    from poetry.core.constraints.version import parse_constraint
    from poetry.core.packages.utils.utils import create_nested_marker

    try:
        span, alternatives = span_of(table.get("version", "*"))
        marker = create_nested_marker("python_version", parse_constraint(table.get("python", "*")))
    except (ValueError, AssertionError) as error:
        raise origin.error(f"Poetry cannot read the versions of {name}: {error}.") from None
    with scan.with_fields(alternatives=alternatives):
        add_entry(scan, name, table | {"version": span}, origin, marker)
