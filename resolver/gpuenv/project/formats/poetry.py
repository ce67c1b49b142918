"""Poetry's tables in pyproject.toml."""

from __future__ import annotations

from typing import Any

from gpuenv.model.origin import Origin
from gpuenv.project.formats.toml_document import OPTIONAL, Document
from gpuenv.project.formats.toml_entries import add_entry, as_table
from gpuenv.project.interpret.or_ranges import span_of
from gpuenv.project.scan import Kind, Scan


def read_poetry(document: Document) -> None:
    for keys in (("tool", "poetry", "dependencies"), ("tool", "poetry", "group", "main", "dependencies")):
        for name, value in document.take(*keys).items():
            for choice in value if isinstance(value, list) else [value]:
                _add(document.scan, name, as_table(choice), document.origin(name, *keys))
    indexes = document.get("tool", "poetry", "source")
    document.add_urls(Kind.INDEX, (index["url"] for index in indexes if "url" in index))
    for group in document.get("tool", "poetry", "group"):
        if group != "main":
            document.leave_out(("tool", "poetry", "group", group), OPTIONAL)


def _add(scan: Scan, name: str, table: dict[str, Any], origin: Origin) -> None:
    from poetry.core.constraints.version import parse_constraint
    from poetry.core.packages.utils.utils import create_nested_marker

    if table.get("optional"):
        scan.add(Kind.UNUSED, name, origin, OPTIONAL)
        return
    try:
        span, alternatives = span_of(table.get("version", "*"))
        marker = create_nested_marker("python_version", parse_constraint(table.get("python", "*")))
    except (ValueError, AssertionError) as error:
        raise origin.error(f"Poetry cannot read the versions of {name}: {error}.") from None
    with scan.with_fields(alternatives=alternatives):
        add_entry(scan, name, table | {"version": span}, origin, marker)
