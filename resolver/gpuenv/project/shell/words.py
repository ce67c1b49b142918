"""The words of a shell command, with quotes removed and variables expanded. Nothing is run.

What cannot be known stays in its word: `$NAME` for a variable that is not set, `$(program)` for a program's output.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

BREAK = "\0"
"""Stands between the words that one expansion gives, and between the items of an array."""

# pip's `>=` is often left unquoted, though the shell takes it for a redirection. The parser is shown other signs.
_COMPARISON = re.compile(r"(?<=[\w\],*])[<>](?==? ?\d)|(?<=[\w\],*])[<>](?==)")
_HIDDEN = {"<": "\ue000", ">": "\ue001"}
_SHOWN = str.maketrans({sign: plain for plain, sign in _HIDDEN.items()})
_EXPANSIONS = ("simple_expansion", "expansion", "command_substitution", "arithmetic_expansion", "process_substitution")
_VARIABLE = re.compile(r"\$(?:(\w+|@)|\{(\w+|@)(?:\[[@*]\])?((?:[^{}]|\{[^{}]*\})*)\})")
_LONGEST_VALUE, _LONGEST_TRIMMED = 100_000, 500


def parse(script: str) -> Node:
    script = _COMPARISON.sub(lambda sign: _HIDDEN[sign[0]], script)
    return Parser(Language(tree_sitter_bash.language())).parse(script.encode(errors="replace")).root_node


def source_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace").translate(_SHOWN)


def words_of(node: Node, variables: Mapping[str, str]) -> list[str]:
    return [word for word in value_of(node, variables, split=True).split(BREAK) if word]


def value_of(node: Node, variables: Mapping[str, str], *, split: bool = False) -> str:
    """Return a node's text, unquoted and expanded. With `split`, white space from outside quotes breaks the word."""
    text = source_of(node)
    if node.type in ("concatenation", "command_name"):
        return "".join(value_of(child, variables, split=split) for child in node.children)
    if node.type == "array":
        return BREAK.join(word for item in node.named_children for word in words_of(item, variables))
    if node.type == "string":
        # A line break belongs to none of the parts.
        parts, row = [], node.start_point[0]
        for part in node.children[1:-1]:
            content = re.sub(r'\\\n|\\([$`"\\])', r"\1", source_of(part))
            parts += [
                "\n" * (part.start_point[0] - row),
                value_of(part, variables) if part.type in _EXPANSIONS else content,
            ]
            row = part.end_point[0]
        return "".join(parts)
    if node.type in ("raw_string", "ansi_c_string"):
        return text[text.index("'") + 1 : -1]
    if node.type == "comment":
        return ""
    if node.type not in _EXPANSIONS:
        return re.sub(r"\\(.)", r"\1", text)
    # Within quotes, the parser counts the spaces before an expansion as part of it.
    lead, text = text[: len(text) - len(text.lstrip())], text.lstrip()
    if node.type.endswith("_substitution") or node.type == "arithmetic_expansion":
        program = text.strip("$<>()` ").split()
        return lead + ("Linux" if program in (["uname"], ["uname", "-s"]) else f"$({''.join(program[:1])})")
    value = expand(text, variables)
    return lead + (re.sub(r"\s+", BREAK, value) if split else value)


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Expand `$NAME` and `${NAME...}`, as in a heredoc or in a Dockerfile's own instructions."""

    def replace(match: re.Match[str]) -> str:
        value = _modified(variables.get(match[1] or match[2]), match[3] or "", variables)
        return f"${match[1] or match[2]}" if value is None or len(value) > _LONGEST_VALUE else value

    return _VARIABLE.sub(replace, text)


def _modified(value: str | None, modifier: str, variables: Mapping[str, str]) -> str | None:
    """Apply what follows the name in `${NAME:-default}`, `${NAME%suffix}` and the like."""
    if default := re.fullmatch(r"(:?)([-=+?])(.*)", modifier, re.DOTALL):
        is_set, word = bool(value) if default[1] else value is not None, expand(default[3].strip("\"'"), variables)
        if default[2] == "+":
            return word if is_set else ""
        return value if is_set or default[2] == "?" else word
    if value is None or not modifier or "$" in value:
        return value
    if len(value) > _LONGEST_TRIMMED:
        return None
    if trim := re.fullmatch(r"(##?|%%?)(.*)", modifier):
        cuts = [(value[:n], value[n:]) for n in range(len(value) + 1)]
        rests = [tail for head, tail in cuts if fnmatchcase(head, trim[2])] if "#" in trim[1] else []
        rests += [head for head, tail in cuts if fnmatchcase(tail, trim[2])] if "%" in trim[1] else []
        return (min if len(trim[1]) == 2 else max)(rests, key=len, default=value)
    if swap := re.fullmatch(r"(//?)([^/*?\[]+)/?(.*)", modifier):
        return value.replace(swap[2].replace("\\", ""), swap[3], -1 if swap[1] == "//" else 1)
    if part := re.fullmatch(r":(\d{1,9})(?::(\d{1,9}))?", modifier):
        return value[int(part[1]) :][: int(part[2]) if part[2] else None]
    return None
