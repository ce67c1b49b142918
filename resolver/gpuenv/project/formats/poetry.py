"""Poetry's tables in pyproject.toml."""

from __future__ import annotations

from typing import Any

from gpuenv.model.origin import Origin
from gpuenv.project.formats.toml_document import OPTIONAL, Document
from gpuenv.project.formats.toml_entries import add_entry
from gpuenv.project.interpret.or_ranges import span_of
from gpuenv.project.reading import Kind, Reading


def read_poetry(document: Document) -> None:
    for keys in (("tool", "poetry", "dependencies"), ("tool", "poetry", "group", "main", "dependencies")):
        for name, value in document.take(*keys).items():
            for choice in value if isinstance(value, list) else [value]:
                table = {"version": choice} if isinstance(choice, str) else choice
                _add(document.reading, name, table, document.origin(name, *keys))
    for index in document.get("tool", "poetry", "source"):
        if "url" in index:
            document.reading.add(Kind.INDEX, index["url"], document.origin(index["url"]))
    for group in document.get("tool", "poetry", "group"):
        if group != "main":
            document.leave_out(("tool", "poetry", "group", group), OPTIONAL)


def _add(reading: Reading, name: str, table: dict[str, Any], origin: Origin) -> None:
    from poetry.core.constraints.version import parse_constraint
    from poetry.core.packages.utils.utils import create_nested_marker

    if table.get("optional"):
        reading.add(Kind.UNUSED, name, origin, OPTIONAL)
        return
    try:
        span, alternatives = span_of(table.get("version", "*"))
        marker = create_nested_marker("python_version", parse_constraint(table.get("python", "*")))
    except (ValueError, AssertionError) as error:
        raise origin.error(f"Poetry cannot read the versions of {name}: {error}.") from None
    with reading.marking(alternatives=alternatives):
        add_entry(reading, name, span, table, origin, marker)
