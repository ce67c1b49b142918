"""The conditions of a shell script, as far as they can be decided without running it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from tree_sitter import Node

from gpuenv.project.shell.words import value_of

Status = bool | None
"""Whether a command succeeds. None if only running it would tell."""


def evaluate_expression(node: Node, variables: Mapping[str, str]) -> Status:
    """Return whether the expression within `[ ]` or `[[ ]]` is true."""
    parts = node.children
    if node.type == "binary_expression" and parts[1].type in ("&&", "||"):
        sides = evaluate_expression(parts[0], variables), evaluate_expression(parts[-1], variables)
        decisive = parts[1].type == "||"
        return decisive if decisive in sides else None if None in sides else not decisive
    if node.type == "unary_expression" and parts[0].type == "!":
        return negated(evaluate_expression(parts[-1], variables))
    operands = parts if node.type.endswith("_expression") else [node]
    if any(operand.type.endswith("_expression") for operand in operands):
        return None
    return evaluate_test([value_of(operand, variables) for operand in operands])


def matches(subject: Node, item: Node, variables: Mapping[str, str]) -> Status:
    """Return whether a pattern of one item of a `case` matches its subject."""
    value = value_of(subject, variables)
    tests = [evaluate_test([value, "=", value_of(p, variables)]) for p in item.children_by_field_name("value")]
    return True if True in tests else None if None in tests else False


def negated(status: Status) -> Status:
    return None if status is None else not status


def evaluate_test(words: list[str]) -> Status:
    """Return what `test` answers, where that does not depend on the machine. A variable that is not set is empty."""
    match [re.sub(r"\$\w+", "", word) for word in words]:
        case [_, "=" | "==", "*"]:
            return True
        case known if any("$" in word for word in known):
            return None
        case [word] | ["-n", word]:
            return bool(word)
        case ["-z", word]:
            return not word
        case [left, "=" | "==" | "-eq" | "!=" | "-ne" as operator, right]:
            return fnmatchcase(left, right) != (operator in ("!=", "-ne"))
    return None
