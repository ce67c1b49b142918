"""The arguments that a setup.py gives to `setup`, worked out from its syntax tree. Nothing is run.

Strings, lists and dictionaries are followed through variables and the file's own functions. Any other value is
`Unknown`, and remembers the strings that it was made from, among which may be the name of a file.
"""

from __future__ import annotations

import ast
import operator
import re
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from gpuenv.model.names import spec_name
from gpuenv.project.scan import MAX_DEPTH
from gpuenv.project.shell.conditions import Status, negated

_MOST_STEPS, _LONGEST_TEXT = 200_000, 20_000
_LIST_FILE = re.compile(r"\S+\.(txt|in|pip)")
_ON_LINUX = {"sys.platform": "linux", "platform.system()": "Linux", "os.name": "posix", "__name__": "__main__"}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.In: lambda a, b: a in b,
}


@dataclass(frozen=True)
class Text:
    text: str
    line: int
    is_conditional: bool = False
    """Whether it is added in a branch of which only running would tell that it is taken."""


@dataclass(frozen=True)
class Unknown:
    made_from: tuple[Text, ...] = ()

    @property
    def file_names(self) -> list[Text]:
        return [part for part in self.made_from if _LIST_FILE.fullmatch(part.text)]


Value = Text | Unknown | list["Value"] | dict[str, "Value"] | ast.FunctionDef
Scope = ChainMap[str, Value]


def setup_arguments(source: str) -> dict[str, Value]:
    """Return the keyword arguments of the call of `setup`. Raises ValueError if the file cannot be followed."""
    reader = _Reader()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
        reader.follow(tree.body, ChainMap())
    except SyntaxError:
        raise ValueError("it is not valid Python 3") from None
    except (RecursionError, MemoryError):
        raise ValueError("it is nested too deeply") from None
    return reader.arguments


class _Reader:
    def __init__(self) -> None:
        self.arguments: dict[str, Value] = {}
        self._file_names: list[Text] = []
        """Every name of a list of requirements that has come up so far."""
        self._calls: list[ast.FunctionDef] = []
        self._is_conditional = False
        self._steps = 0

    def follow(self, body: Iterable[ast.stmt], scope: Scope) -> Value | None:
        """Follow statements, and return the value of the `return` that ends them, if one does."""
        for statement in body:
            if (returned := self._statement(statement, scope)) is not None:
                return returned
        return None

    def _statement(self, node: ast.stmt, scope: Scope) -> Value | None:
        self._count(1)
        match node:
            case ast.FunctionDef():
                scope[node.name] = node
            case ast.Return(ast.expr() as value):
                return self._value(value, scope)
            case ast.Expr(value):
                self._value(value, scope)
            case ast.Assign(targets, value):
                assigned = self._value(value, scope)
                for target in targets:
                    self._assign(target, assigned, scope)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self._value(value, scope), scope)
            case ast.AugAssign(target, ast.Add(), value):
                self._append(target, self._value(value, scope), scope)
            case ast.With(items, body):
                for item in items:
                    self._assign(item.optional_vars, self._value(item.context_expr, scope), scope)
                return self.follow(body, scope)
            case ast.For(target, items, body):
                for each in self._items(self._value(items, scope)):
                    self._assign(target, each, scope)
                    self.follow(body, scope)
            case ast.Try():
                return self.follow((*node.body, *node.orelse, *node.finalbody), scope)
            case ast.If(test, body, otherwise):
                if (holds := self._holds(test, scope)) is None:
                    outer, self._is_conditional = self._is_conditional, True
                    self.follow(body, scope)
                    self._is_conditional = outer
                return self.follow(body if holds else otherwise, scope)
        return None

    def _assign(self, target: ast.expr | None, value: Value, scope: Scope) -> None:
        match target:
            case ast.Name(name) if not (self._is_conditional and scope.get(name)):
                scope[name] = value
            case ast.Tuple(targets):
                values = value if isinstance(value, list) else [self._unknown(value)] * len(targets)
                for each, its in zip(targets, values, strict=False):
                    self._assign(each, its, scope)
            case ast.Subscript(owner, index):
                table, key = self._value(owner, scope), self._value(index, scope)
                if isinstance(table, dict) and isinstance(key, Text):
                    table[key.text] = value

    def _append(self, target: ast.expr, value: Value, scope: Scope) -> None:
        items = self._items(value)
        if self._is_conditional:
            items = [replace(item, is_conditional=True) if isinstance(item, Text) else item for item in items]
        if isinstance(old := self._value(target, scope), list):
            old += items
        elif isinstance(old, Unknown) and isinstance(target, ast.Name):
            scope[target.id] = [old, *items]
        else:
            self._assign(target, self._sum(old, value), scope)

    def _holds(self, test: ast.expr, scope: Scope) -> Status:
        """Return whether a condition holds on Linux, in a whole checkout."""
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                return negated(self._holds(operand, scope))
            case ast.Compare(left, [ast.NotIn()], rights):
                return negated(self._holds(ast.Compare(left, [ast.In()], rights), scope))
            case ast.Compare(left, [sign], [right]) if type(sign) in _COMPARISONS:
                sides = [_plain(self._value(side, scope)) for side in (left, right)]
                with suppress(TypeError):
                    return None if None in sides else bool(_COMPARISONS[type(sign)](*sides))
            case ast.Call(ast.Attribute(owner, "startswith"), [ast.Constant(str(start))]):
                text = self._value(owner, scope)
                return text.text.startswith(start) if isinstance(text, Text) else None
            case ast.Call(function) if _last_name(function) in ("exists", "isfile", "is_file"):
                return True
        return None

    def _value(self, node: ast.expr, scope: Scope) -> Value:
        self._count(1)
        value = self._evaluate(node, scope)
        if isinstance(value, Text) and len(value.text) > _LONGEST_TEXT:
            return Unknown()
        if isinstance(value, Text) and _LIST_FILE.fullmatch(value.text):
            self._file_names.append(value)
        return value

    def _evaluate(self, node: ast.expr, scope: Scope) -> Value:
        match node:
            case ast.Constant(str(text)):
                return Text(text, node.lineno)
            case ast.Name(name) if name in scope:
                return scope[name]
            case ast.Name() | ast.Attribute(ast.Name()) | ast.Call(ast.Attribute(ast.Name()), [], []) if (
                text := _ON_LINUX.get(ast.unparse(node), "")
            ):
                return Text(text, node.lineno)
            case ast.List(parts) | ast.Tuple(parts) | ast.Set(parts):
                return self._values(parts, scope)
            case ast.Dict(keys, values):
                return self._table(
                    (self._value(key, scope) if key else None, self._value(value, scope))
                    for key, value in zip(keys, values, strict=True)
                )
            case ast.JoinedStr(parts):
                return self._joined("", self._values(parts, scope))
            case ast.FormattedValue(value):
                return self._value(value, scope)
            case ast.BinOp(left, ast.Add(), right):
                return self._sum(self._value(left, scope), self._value(right, scope))
            case ast.BinOp(ast.Constant(str(form)), ast.Mod(), right) if form.count("%") == form.count("%s") == 1:
                start, end = (Text(part, node.lineno) for part in form.split("%s"))
                return self._joined("", [start, self._value(right, scope), end])
            case ast.BinOp(left, ast.Div(), right):
                return self._path(self._values([left, right], scope))
            case ast.IfExp(test, body, otherwise):
                return self._value(body if self._holds(test, scope) else otherwise, scope)
            case ast.Subscript(owner, index):
                return self._entry(self._value(owner, scope), self._value(index, scope))
            case ast.ListComp(item, loops) | ast.GeneratorExp(item, loops) | ast.SetComp(item, loops):
                return [self._value(item, inner) for inner in self._rounds(loops, scope)]
            case ast.DictComp(key, value, loops):
                pairs = [self._values([key, value], inner) for inner in self._rounds(loops, scope)]
                is_known = all(isinstance(pair[0], Text) for pair in pairs)
                return self._table((key, value) for key, value in pairs) if is_known else self._unknown(*pairs)
            case ast.Call():
                return self._call(node, scope)
        parts = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        return self._unknown(*self._values(parts, scope))

    def _values(self, nodes: Iterable[ast.expr], scope: Scope) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            is_spread = isinstance(node, ast.Starred)
            value = self._value(node.value if isinstance(node, ast.Starred) else node, scope)
            values += self._items(value) if is_spread else [value]
        return values

    def _rounds(self, loops: list[ast.comprehension], scope: Scope) -> Iterator[Scope]:
        """Yield the scope of each round of a comprehension."""
        for item in self._items(self._value(loops[0].iter, scope)):
            self._assign(loops[0].target, item, inner := scope.new_child())
            if all(self._holds(test, inner) is not False for test in loops[0].ifs):
                yield from self._rounds(loops[1:], inner) if loops[1:] else [inner]

    def _call(self, node: ast.Call, scope: Scope) -> Value:
        name, given = _last_name(node.func), self._values(node.args, scope)
        named = self._table(
            (Text(word.arg, node.lineno) if word.arg else None, self._value(word.value, scope))
            for word in node.keywords
        )
        if isinstance(node.func, ast.Name) and isinstance(function := scope.get(name), ast.FunctionDef):
            return self._call_own(function, given, named, scope)
        if name == "setup":
            self.arguments |= named
        owner = self._value(node.func.value, scope) if isinstance(node.func, ast.Attribute) else Unknown()
        match name, owner, given, node.func:
            case "append" | "insert", _, [*_, item], ast.Attribute(target):
                self._append(target, [item], scope)
            case "extend", _, [items], ast.Attribute(target):
                self._append(target, items, scope)
            case "update", dict() as table, _, _:
                table |= self._table((None, other) for other in (*given, named))
            case "dict", _, _, _:
                return self._table((None, other) for other in (*given, named))
            case "list" | "tuple" | "set" | "sorted", _, [items], _:
                return self._items(items)
            case "sum" | "chain", _, [_, *_], _:
                lists = self._items(given[0]) if name == "sum" else given
                return [item for items in lists for item in self._items(items)]
            case "values", dict() as table, _, _:
                return list(table.values())
            case "items", dict() as table, _, _:
                return [[Text(key, node.lineno), value] for key, value in table.items()]
            case ("strip" | "copy", _, [], _) | ("str", _, [_], _):
                return given[0] if given else self._items(owner) if isinstance(owner, list) else owner
            case "split" | "splitlines", Text() as whole, [] | [Text("\n")], _:
                parts = whole.text.split() if name == "split" and not given else whole.text.splitlines()
                return [replace(whole, text=part) for part in parts]
            case "format", Text() as form, [Text(text)], _:
                return replace(form, text=re.sub(r"\{0?\}", lambda _: text, form.text, count=1))
            case "join" | "joinpath" | "Path", _, _, _ if name != "join" or not isinstance(owner, Text):
                return self._path([owner, *given])
        return self._unknown(owner, *given, named)

    def _call_own(self, function: ast.FunctionDef, given: list[Value], named: dict[str, Value], scope: Scope) -> Value:
        if function in self._calls or len(self._calls) == MAX_DEPTH:
            return Unknown()
        start, parameters = len(self._file_names), function.args
        names = [parameter.arg for parameter in (*parameters.posonlyargs, *parameters.args)]
        inner = scope.new_child(dict(zip(names, given, strict=False)) | named)
        for name, default in zip(reversed(names), reversed(parameters.defaults), strict=False):
            if name not in inner.maps[0]:
                inner[name] = self._value(default, scope)
        if parameters.vararg:
            inner[parameters.vararg.arg] = given[len(names) :]
        self._calls.append(function)
        returned = self.follow(function.body, inner)
        self._calls.pop()
        if returned and not isinstance(returned, Unknown) and Unknown() not in self._items(returned):
            return returned
        # It reads a file in a way that is not followed here, so its result stands for the files that it names.
        made_from = self._unknown(returned or [], *given, named)
        return [returned or [], made_from if made_from.file_names else self._unknown(*self._file_names[start:])]

    def _items(self, value: Value) -> list[Value]:
        if not isinstance(value, list):
            return [value if isinstance(value, Text) else self._unknown(value)]
        self._count(len(value))
        return list(value)

    def _table(self, pairs: Iterable[tuple[Value | None, Value]]) -> dict[str, Value]:
        """Make a dictionary. A value without a key is another dictionary, which is spread into it."""
        table: dict[str, Value] = {}
        for key, value in pairs:
            if isinstance(key, Text):
                table[key.text] = value
            elif key is None and isinstance(value, dict):
                table |= value
        return table

    def _entry(self, owner: Value, key: Value) -> Value:
        if isinstance(owner, dict) and isinstance(key, Text):
            return owner.get(key.text, Unknown())
        if isinstance(owner, Unknown) and isinstance(key, Text):
            # Some projects make a table by name from one list of all their requirements.
            matching = [part for part in owner.made_from if spec_name(part.text) == key.text or part.text == key.text]
            return matching[0] if matching else owner
        return self._unknown(owner)

    def _sum(self, left: Value, right: Value) -> Value:
        if isinstance(left, Text) or isinstance(right, Text):
            return self._joined("", [left, right])
        return [*self._items(left), *self._items(right)]

    def _joined(self, separator: str, parts: list[Value]) -> Value:
        texts = [part for part in parts if isinstance(part, Text)]
        if not texts or len(texts) < len(parts):
            return self._unknown(*parts)
        return replace(texts[-1], text=separator.join(part.text for part in texts))

    def _path(self, parts: list[Value]) -> Value:
        """Join the parts of a path. Those that are unknown stand for the folder of setup.py."""
        return self._joined("/", [part for part in parts if isinstance(part, Text)] or parts)

    def _unknown(self, *values: Value) -> Unknown:
        texts: dict[Text, None] = {}
        pending = list(reversed(values))
        while pending:
            self._count(1)
            match pending.pop():
                case Text() as text:
                    texts[text] = None
                case Unknown(parts) | list(parts):
                    pending += reversed(parts)
                case dict() as table:
                    pending += table.values()
        return Unknown(tuple(texts))

    def _count(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise ValueError(f"it takes more than {_MOST_STEPS} steps, which is gpuenv's limit")


def _last_name(function: ast.expr) -> str:
    return function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")


def _plain(value: Value) -> Any:
    """Return a string, or a list of strings, as Python would hold it. Any other value gives None."""
    if isinstance(value, list) and all(isinstance(item, Text) for item in value):
        return list(map(_plain, value))
    return value.text if isinstance(value, Text) else None
