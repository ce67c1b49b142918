"""How much the code depends on each of its statements, going by the blocks that hold it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from gpuenv.project.code.values import Need

_TESTS_WHAT_IS_INSTALLED = re.compile(
    r"version|major|minor|hasattr|available|installed|find_spec|^_*has_|^_*(is_?)?(py|tf|torch)_?\d|^type_checking$"
    r"|^platform$",
    re.IGNORECASE,
)
_CAUGHT = {"ImportError", "ModuleNotFoundError", "AttributeError", "Exception", "BaseException"}
_EXITS = {"exit", "quit"}


def statements(
    body: list[ast.stmt], need: Need, *, is_guarded: bool = False, flags: frozenset[str] = frozenset()
) -> Iterator[tuple[ast.stmt, Need, bool]]:
    """Yield each statement, however deep, with its need and whether it is chosen by what is installed.

    `flags` are the variables that hold the answer of a test of what is installed.
    """
    deferred = min(need, Need.DEFERRED)
    for statement in body:
        yield statement, need, is_guarded
        match statement:
            case ast.Assign([ast.Name(name)], ast.Compare() | ast.BoolOp() as test) if tests_what_is_installed(test):
                flags |= {name}
        if not hasattr(statement, "body") and not isinstance(statement, ast.Match):
            continue
        for block, its_need, guards in _blocks(statement, need, deferred, flags):
            yield from statements(block, its_need, is_guarded=is_guarded or guards, flags=flags)
        # After `if new_version: return ...`, the rest of the block is the other branch.
        if isinstance(statement, ast.If) and isinstance(statement.body[-1], ast.Return):
            is_guarded = is_guarded or tests_what_is_installed(statement.test)


def _blocks(
    statement: ast.stmt, need: Need, deferred: Need, flags: frozenset[str]
) -> Iterator[tuple[list[ast.stmt], Need, bool]]:
    match statement:
        case ast.If(test, body, orelse):
            is_never = isinstance(test, ast.Constant) and not test.value
            guards = is_never or tests_what_is_installed(test) or not flags.isdisjoint(_names(test))
            yield body, Need.OPTIONAL if guards else deferred, guards
            yield orelse, Need.OPTIONAL if guards else deferred, guards
        case ast.Try(body, handlers, orelse, finalbody):
            is_handled = any(map(_handles_failure, handlers))
            yield body, Need.OPTIONAL if is_handled else need, is_handled
            yield orelse, Need.OPTIONAL if is_handled else need, is_handled
            yield from ((handler.body, deferred, True) for handler in handlers)
            yield finalbody, need, False
        case ast.With(items, body):
            names = {name for item in items for name in _names(item.context_expr)}
            is_handled = "suppress" in names and not names.isdisjoint(_CAUGHT)
            yield body, Need.OPTIONAL if is_handled else need, is_handled
        case ast.ClassDef(body=body):
            yield body, need, False
        case ast.Match(cases=cases):
            yield from ((case.body, deferred, False) for case in cases)
        case _:
            yield [*getattr(statement, "body", ()), *getattr(statement, "orelse", ())], deferred, False


def _handles_failure(handler: ast.ExceptHandler) -> bool:
    """Return whether a handler catches a missing module or attribute, and lets the program go on."""
    last = handler.body[-1]
    gives_up = isinstance(last, ast.Raise) or (isinstance(last, ast.Expr) and not _EXITS.isdisjoint(_names(last)))
    return not gives_up and (not handler.type or not _CAUGHT.isdisjoint(_names(handler.type)))


def tests_what_is_installed(test: ast.expr) -> bool:
    """Return whether a condition asks for a version, an attribute, a package or the system."""
    names = list(_names(test))
    # torch.cuda.is_available() is true on the machines that an environment is made for.
    return "cuda" not in names and any(map(_TESTS_WHAT_IS_INSTALLED.search, names))


def _names(node: ast.AST) -> Iterator[str]:
    for each in ast.walk(node):
        if isinstance(each, ast.Name | ast.Attribute):
            yield each.id if isinstance(each, ast.Name) else each.attr
