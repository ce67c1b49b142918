"""The words by which a project says which machine a file, a table or a line is for."""

from __future__ import annotations

import ast
import re
from fnmatch import fnmatchcase

from gpuenv.model.machine.tags import MACHINES
from gpuenv.model.machine.target import PLATFORMS
from gpuenv.tables import settings

EVERY_PLATFORM = frozenset(MACHINES)
EVERY_LINUX = frozenset(PLATFORMS)


def _has_any(words: list[str], text: str) -> bool:
    return bool(re.search(rf"(?<![a-z])({'|'.join(words)})(?![a-z])", text.lower()))


def is_for_another_machine(text: str) -> bool:
    """Return whether a name, or a branch of a script, is for a machine that is not Linux with an NVIDIA card."""
    return _has_any(settings("projects")["other_machines"], text)


def reason_to_set_aside(name: str, *keys: str) -> str | None:
    """Return the reason for which data/projects.toml lists a package as part of a machine, if it does."""
    for group in settings("projects")["accidents"]:
        if any(fnmatchcase(name, pattern) for key in ("names", *keys) for pattern in group.get(key, ())):
            return str(group["reason"])
    return None


def platforms_in_name(name: str) -> frozenset[str]:
    """Return the platforms whose processor a file's name mentions, or all if it mentions none."""
    named = {platform for platform, words in settings("projects")["processors"].items() if _has_any(words, name)}
    return frozenset(named) or EVERY_PLATFORM


def platforms_selected(selector: str) -> frozenset[str] | None:
    """Return the platforms that a selector such as `linux-64` or `not win` selects, or None if it is no selector."""
    table = settings("projects")["selectors"]

    def evaluate(node: ast.expr) -> frozenset[str]:
        match node:
            case ast.Name(name):
                return frozenset(table[name])
            case ast.UnaryOp(ast.Not(), operand):
                return EVERY_PLATFORM - evaluate(operand)
            case ast.BoolOp(operator, operands):
                combine = frozenset.union if isinstance(operator, ast.Or) else frozenset.intersection
                return combine(*map(evaluate, operands))
        raise KeyError(node)

    if re.fullmatch(r"\w+-\w+", selector):
        return EVERY_PLATFORM & {selector}
    try:
        return evaluate(ast.parse(selector.strip()[:200], mode="eval").body)
    except (SyntaxError, ValueError, KeyError):
        return None
