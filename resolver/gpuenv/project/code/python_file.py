"""What one Python file imports, calls and uses."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpuenv.project.code.guards import statements, tests_what_is_installed
from gpuenv.project.code.import_lines import parsed, skeleton
from gpuenv.project.code.values import Need
from gpuenv.project.code.versioned import versioned_name, words_to_watch
from gpuenv.tables import settings

_MOST_PARSED = 2 << 20
"""A syntax tree takes a hundred times the memory of its text, so of a larger file only the import lines are read."""
_STARTS_PROGRAMS = re.compile(r"subprocess|os\.system|os\.popen")
_COMMAND = re.compile(r"\s*([\w-]+) +(-|$|\{|%)")
_ATTRIBUTE = re.compile(r"\.(\w+)")
_PATH_METHODS = ("append", "insert", "extend")


class Statement(NamedTuple):
    """One module of an import statement."""

    module: str
    names: tuple[str, ...]
    level: int
    """The number of leading dots."""
    line: int
    need: Need


@dataclass
class PythonFile:
    imports: list[Statement] = field(default_factory=list)
    programs: list[tuple[str, int]] = field(default_factory=list)
    """The programs that it starts, each with its line."""
    uses: list[tuple[int, str, Need]] = field(default_factory=list)
    """The line of each unguarded use of a name in data/versioned.toml, with that name."""
    defined: list[str] = field(default_factory=list)
    """Those names that it assigns, and so puts back."""
    asserted: list[tuple[int, str, str]] = field(default_factory=list)
    """The line, the module and the version of each `assert module.__version__ == version` at its top level."""
    search_paths: list[list[str]] = field(default_factory=list)
    """The names of the folders in each path that it adds to sys.path."""
    extensions: list[str] = field(default_factory=list)
    """The modules that it compiles."""
    is_script: bool = False
    is_parsed: bool = True


def read_python(text: str) -> PythonFile:
    if len(text) <= _MOST_PARSED and (tree := parsed(text)):
        with suppress(RecursionError):
            return _Reader(text).read(tree)
    return replace(_Reader(text).read(ast.parse(skeleton(text))), is_parsed=False)


class _Reader:
    def __init__(self, text: str) -> None:
        self.file = PythonFile(is_script="__main__" in text)
        self._aliases: dict[str, str] = {}
        """The dotted name that each imported name stands for."""
        self._starts_programs = bool(_STARTS_PROGRAMS.search(text))
        self._attributes = set(_ATTRIBUTE.findall(text))
        # Most files have nothing of interest outside their import statements, and walking the rest is what takes time.
        self._reads_expressions = self._starts_programs or "sys.path" in text or "Extension" in text

    def read(self, tree: ast.Module) -> PythonFile:
        found = list(statements(tree.body, Need.REQUIRED))
        for statement, need, is_guarded in found:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self._read_import(statement, need, is_guarded=is_guarded)
            elif isinstance(statement, ast.Assign):
                self._read_assignment(statement)
            elif isinstance(statement, ast.Assert) and need == Need.REQUIRED:
                self._read_assertion(statement)
        roots = {dotted.partition(".")[0] for dotted in self._aliases.values()}
        if self._reads_expressions or not all(self._attributes.isdisjoint(words_to_watch(root)) for root in roots):
            for statement, need, is_guarded in found:
                self._read_expressions(statement, need, is_guarded=is_guarded)
        return self.file

    def _read_import(self, statement: ast.Import | ast.ImportFrom, need: Need, *, is_guarded: bool) -> None:
        line = statement.lineno
        if isinstance(statement, ast.Import):
            self.file.imports += [Statement(alias.name, (), 0, line, need) for alias in statement.names]
            prefix = ""
        else:
            names = tuple(alias.name for alias in statement.names if alias.name != "*")
            self.file.imports.append(Statement(statement.module or "", names, statement.level, line, need))
            prefix = f"{'.' * statement.level}{statement.module or ''}."
        for alias in statement.names:
            dotted = prefix + alias.name
            local = alias.asname or alias.name.partition(".")[0]
            meaning, listed = dotted if alias.asname or prefix else local, versioned_name(dotted)
            # A name that stands for one thing or another, as the versions have it, tells nothing. What is listed
            # itself counts where it is imported, and not again wherever it is used.
            has_rival = need < Need.REQUIRED and self._aliases.get(local, meaning) != meaning
            self._aliases[local] = "" if has_rival or (listed and meaning == dotted) else meaning
            if listed and not is_guarded:
                self.file.uses.append((line, listed, need))

    def _read_assignment(self, statement: ast.Assign) -> None:
        for target in statement.targets:
            if isinstance(target, ast.Attribute) and (name := versioned_name(self._dotted(target))):
                self.file.defined.append(name)
            elif isinstance(target, ast.Name) and target.id in self._aliases:
                # As in `tf = tf.compat.v1`.
                self._aliases[target.id] = self._dotted(statement.value)

    def _read_assertion(self, statement: ast.Assert) -> None:
        match statement.test:
            case ast.Compare(ast.Attribute(module, "__version__"), [ast.Eq()], [ast.Constant(str(version))]):
                if (name := self._dotted(module)) and re.fullmatch(r"\d+(\.\d+)*", version):
                    self.file.asserted.append((statement.lineno, name, version))

    def _dotted(self, node: ast.expr) -> str:
        """Return the full name of an attribute of something imported, or else nothing."""
        attributes = []
        while isinstance(node, ast.Attribute):
            attributes.append(node.attr)
            node = node.value
        start = self._aliases.get(node.id) if isinstance(node, ast.Name) else None
        return ".".join((start, *reversed(attributes))) if start else ""

    def _read_expressions(self, statement: ast.stmt, need: Need, *, is_guarded: bool) -> None:
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
            return
        pending = [(node, is_guarded) for node in _expressions_in(statement)]
        while pending:
            node, is_guarded = pending.pop()
            match node:
                case ast.Attribute() if dotted := self._dotted(node):
                    if not is_guarded and (name := versioned_name(dotted)):
                        self.file.uses.append((node.lineno, name, need))
                    continue
                case ast.IfExp(test) | ast.BoolOp(values=[test, *_]):
                    is_guarded = is_guarded or tests_what_is_installed(test)
                case ast.Call():
                    self._read_call(node)
                case ast.List([ast.Constant(str(word)), _, *_]) if not is_guarded:
                    self._read_program(word, node.lineno)
                case ast.Constant(str(text)) if not is_guarded and (command := _COMMAND.match(text)):
                    self._read_program(command[1], node.lineno)
            pending += ((child, is_guarded) for child in _expressions_in(node))

    def _read_program(self, name: str, line: int) -> None:
        if self._starts_programs and name in settings("modules")["programs"]:
            self.file.programs.append((name, line))

    def _read_call(self, call: ast.Call) -> None:
        function = call.func
        name = function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")
        if name in _PATH_METHODS and self._dotted(function).startswith("sys.path."):
            self.file.search_paths.append([part for text in _strings(call) for part in re.findall(r"\w[\w.-]*", text)])
        elif name.endswith("Extension"):
            named = [*call.args[:1], *(keyword.value for keyword in call.keywords if keyword.arg == "name")]
            self.file.extensions += [text for node in named for text in _strings(node)]


def _expressions_in(node: ast.AST) -> Iterator[ast.AST]:
    return (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.stmt | ast.expr_context))


def _strings(node: ast.AST) -> list[str]:
    """Return the strings in an expression, in the order in which they are written."""
    constants = [each for each in ast.walk(node) if isinstance(each, ast.Constant)]
    constants.sort(key=lambda each: (each.lineno, each.col_offset))
    return [each.value for each in constants if isinstance(each.value, str)]
