"""conda's environment files."""

from __future__ import annotations

import re
from contextlib import AbstractContextManager
from pathlib import Path

import yaml

from gpuenv.model.origin import Origin
from gpuenv.project.formats.entries import add_conda
from gpuenv.project.formats.requirements_txt import add_line, add_lines
from gpuenv.project.machines import EVERY_PLATFORM, platforms_selected
from gpuenv.project.scan import MAX_DEPTH, Kind, Scan

_OTHER_SECTIONS = ("channels", "dependencies", "platforms", "variables")


def read_environment(scan: Scan, text: str, path: Path) -> None:
    sections, lines = _sections(compose(text, path)), text.splitlines()
    if not sections.keys() & {"dependencies", "pip"}:
        raise Origin(path, 1).error("this is not a conda environment file: it has no `dependencies`.")

    def selected(node: yaml.Node) -> AbstractContextManager[None]:
        """Limit a node's lines to the platforms of a comment such as `# [linux]`, as conda-lock does."""
        comment = re.search(r"#\s*\[(.*)\]\s*$", "".join(lines[node.start_mark.line :][:1]))
        platforms = platforms_selected(comment[1]) if comment else None
        return scan.with_fields(platforms=EVERY_PLATFORM if platforms is None else platforms)

    def add_section(key: str, value: yaml.Node) -> None:
        if key == "pip":
            for entry in _items(value, key, path):
                with selected(entry):
                    add_lines(scan, [(entry.start_mark.line + 1, _text(entry, path))], path)
        elif (selector := re.fullmatch(r"sel\((.*)\)", key)) and (on := platforms_selected(selector[1])) is not None:
            with scan.with_fields(platforms=on):
                add_dependency(value)
        else:
            scan.add(Kind.UNUSED, key, _origin(value, path), "gpuenv does not read this section")

    def add_dependency(node: yaml.Node) -> None:
        for key, value in _sections(node).items():
            add_section(key, value)
        if not _sections(node) and (entry := _text(node, path)):
            with selected(node):
                # An option can only be pip's, in a section that has lost its indentation.
                (add_line if entry.startswith("-") else add_conda)(scan, entry, _origin(node, path))

    for node in _items(sections.get("channels"), "channels", path):
        scan.add(Kind.CHANNEL, _text(node, path), _origin(node, path))
    for node in _items(sections.get("dependencies"), "dependencies", path):
        add_dependency(node)
    # A `pip` section is often left unindented.
    for key, value in sections.items():
        if key not in _OTHER_SECTIONS and not isinstance(value, yaml.ScalarNode):
            add_section(key, value)


def compose(text: str, path: Path) -> yaml.Node | None:
    """Parse YAML into nodes, which keep their line numbers and their text, so that 3.10 does not become 3.1."""
    try:
        depth = 0
        for event in yaml.parse(text, yaml.CBaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                line = event.start_mark.line + 1 if event.start_mark else None
                raise Origin(path, line).error(f"it is nested more than {MAX_DEPTH} deep, which is gpuenv's limit.")
        node: yaml.Node | None = yaml.compose(text, yaml.CBaseLoader)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        line = mark.line + 1 if mark else text.encode().count(b"\n", 0, getattr(error, "position", 0)) + 1
        raise Origin(path, line).error(f"this is not valid YAML: {problem or getattr(error, 'reason', '')}.") from None
    return node


def _origin(node: yaml.Node, path: Path) -> Origin:
    return Origin(path, node.start_mark.line + 1)


def _sections(node: yaml.Node | None) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return {key.value.lower(): value for key, value in pairs if isinstance(key, yaml.ScalarNode)}


def _items(node: yaml.Node | None, key: str, path: Path) -> list[yaml.Node]:
    if node is None or node.value == "":
        return []
    if not isinstance(node, yaml.SequenceNode):
        raise _origin(node, path).error(f"`{key}` must be a list, with `- ` before each entry.")
    return list(node.value)


def _text(node: yaml.Node, path: Path) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise _origin(node, path).error("a name was expected here, not a list or a mapping.")
    return str(node.value).strip()
