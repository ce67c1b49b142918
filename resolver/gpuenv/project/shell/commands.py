"""The commands that a shell script would run on Linux, given no arguments. Nothing is run."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from tree_sitter import Node

from gpuenv.model.origin import Origin
from gpuenv.project.machines import is_for_another_machine
from gpuenv.project.scan import MAX_DEPTH, Kind, Scan, clipped
from gpuenv.project.shell.conditions import Status, evaluate_expression, evaluate_test, matches, negated
from gpuenv.project.shell.words import BREAK, expand, parse, source_of, value_of, words_of

INSTALLS = re.compile(
    r"""(?i)(pip|conda|mamba|\bmim|\buv|poetry|pixi)[\w.}"']{0,20}\s(?:[^|;&\n]|(?<=\\)\n){0,200}?"""
    r"\b(install|create|sync|env update)\b|pip_install|setup\.py"
)
"""Matches the text of a command that may install a package."""
_ALL_BUT_OPEN_QUOTES = re.compile(r"""\\.|'[^']*'|"(?:[^"\\]|\\[\s\S])*"|(?<!\S)#.*|[^'"]""")
_MAX_STEPS = 100_000


@dataclass(frozen=True)
class Heredoc:
    """What a heredoc holds, and where it begins."""

    text: str
    origin: Origin


@dataclass(frozen=True)
class Command:
    words: list[str]
    origin: Origin
    input: Heredoc | None = None
    output: str | None = None
    """The file to which it writes."""


class Shell(ABC):
    """Walks a script's syntax tree, and hands each command that would run to `execute`."""

    def __init__(self, scan: Scan) -> None:
        self.scan = scan
        self.variables: dict[str, str] = {"OSTYPE": "linux-gnu"}
        self._functions: dict[str, tuple[Node, Origin]] = {}
        self._called: set[str] = set()
        self._steps = self._depth = 0

    @abstractmethod
    def execute(self, command: Command) -> Status: ...

    def report_skipped(self, text: str, origin: Origin, why: str) -> None:
        """Report a command that installs something and is not followed."""
        self.scan.add(Kind.UNUSED, clipped(text), origin, why)

    def run(self, script: str, origin: Origin) -> Status:
        """Follow a script whose first line is at `origin`."""
        root = parse(script)
        try:
            self._report_unparsed(root, script.split("\n"), origin)
            return self._nested(root, origin)
        except RecursionError:
            raise origin.error("its commands are nested too deeply to be read.") from None

    def report_uncalled(self) -> None:
        """At the end of a script, report the installs in the functions that it has not called."""
        for function, (body, origin) in self._functions.items():
            if function not in self._called:
                self._skip([body], origin)

    def _report_unparsed(self, node: Node, lines: list[str], origin: Origin) -> None:
        """Report the installs in the parts of a script that the grammar cannot parse."""
        if not (node.is_error or node.is_missing):
            for child in (child for child in node.children if child.has_error or child.is_missing):
                self._report_unparsed(child, lines, origin)
            return
        for row in range(node.start_point[0], min(node.end_point[0] + 1, len(lines))):
            if INSTALLS.search(lines[row]):
                where = Origin(origin.path, (origin.line or 1) + row)
                if _ALL_BUT_OPEN_QUOTES.sub("", "\n".join(lines[node.start_point[0] :])):
                    raise where.error("a quote is left open.")
                self.report_skipped(lines[row].strip(), where, "gpuenv cannot parse all of this command")

    def _nested(self, node: Node, origin: Origin) -> Status:
        if self._depth == MAX_DEPTH:
            raise origin.error(f"scripts and functions call each other more than {MAX_DEPTH} deep, gpuenv's limit.")
        self._depth += 1
        status = self._run(node, origin)
        self._depth -= 1
        return status

    def _run(self, node: Node, origin: Origin, redirects: Sequence[Node] = ()) -> Status:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise origin.error(f"it takes more than {_MAX_STEPS} steps, which is gpuenv's limit.")
        parts = [child for child in node.named_children if child.type != "comment"]
        match node.type:
            case "ERROR":
                return None
            case "command":
                return self._command(node, origin, redirects)
            case "redirected_statement":
                return self._redirected(node, origin)
            case "list":
                return self._list(node, origin, redirects)
            case "variable_assignment":
                self._assign(node)
            case "function_definition":
                self._functions[source_of(parts[0])] = (parts[-1], origin)
            case "test_command":
                return evaluate_expression(parts[0], self.variables) if parts else False
            case "negated_command":
                return negated(self._run(parts[0], origin, redirects))
            case "if_statement":
                self._choose(self._branches_of_if(node, origin), origin)
            case "case_statement":
                cases = [(matches(parts[0], item, self.variables), item, _after(")", item)) for item in parts[1:]]
                self._choose(cases, origin)
            case "for_statement":
                values = node.children_by_field_name("value")
                for item in [word for value in values for word in words_of(value, self.variables)]:
                    self.variables[source_of(parts[0])] = item
                    self._run(parts[-1], origin)
            case "while_statement":
                # Such a loop reads arguments, or retries.
                self._choose([(None, parts[0], parts[-1:])] * bool(INSTALLS.search(source_of(node))), origin)
            case _:
                return self._run_all(parts, origin, redirects)
        return True

    def _run_all(self, nodes: Sequence[Node], origin: Origin, redirects: Sequence[Node] = ()) -> Status:
        statuses = [self._run(node, origin, redirects if node == nodes[-1] else ()) for node in nodes]
        return statuses[-1] if statuses else None

    def _list(self, node: Node, origin: Origin, redirects: Sequence[Node]) -> Status:
        # A long chain of `&&` is a deep tree, so it is walked in a loop.
        links = []
        while node.type == "list":
            links.append((any(child.type == "||" for child in node.children), node.children[-1]))
            node = node.children[0]
        status = self._run(node, origin)
        for is_or, command in reversed(links):
            status = self._then(status, is_or, command, origin, redirects if command == links[0][1] else ())
        return status

    def _then(self, status: Status, is_or: bool, node: Node, origin: Origin, redirects: Sequence[Node] = ()) -> Status:
        """Run or skip the command after `&&` or `||`."""
        if status is is_or:
            self._skip([node], origin)
            return status
        then = self._run(node, origin, redirects)
        return then if status is not None or then is is_or or INSTALLS.search(source_of(node)) else None

    def _redirected(self, node: Node, origin: Origin) -> Status:
        body, redirects = node.child_by_field_name("body"), node.children_by_field_name("redirect")
        status = self._run(body, origin, redirects) if body else None
        # The parser puts the rest of a heredoc's first line inside the heredoc.
        for heredoc in (redirect for redirect in redirects if redirect.type == "heredoc_redirect"):
            if rest := heredoc.child_by_field_name("right"):
                status = self._then(status, any(child.type == "||" for child in heredoc.children), rest, origin)
        return status

    def _command(self, node: Node, origin: Origin, redirects: Sequence[Node]) -> Status:
        arguments = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        heredoc = output = None
        nested = [inner for outer in redirects for inner in outer.children_by_field_name("redirect")]
        for redirect in (*redirects, *nested):
            # The parser takes the arguments after a redirection for further destinations.
            targets = redirect.children_by_field_name("destination")
            arguments += [*targets[1:], *redirect.children_by_field_name("argument")]
            if targets and re.match("1?>[^&]", source_of(redirect)):
                output = value_of(targets[0], self.variables)
            for body in (child for child in redirect.children if child.type == "heredoc_body"):
                heredoc = Heredoc(expand(source_of(body), self.variables), _origin_of(body, origin))
        words = [word for argument in arguments for word in words_of(argument, self.variables)]
        if not words:
            return True
        if words[0] in self._functions:
            return self._call(words[0], words[1:])
        if words[0] == "test":
            return evaluate_test(words[1:])
        if words[0] in ("true", ":", "false"):
            return words[0] != "false"
        return self.execute(Command(words, _origin_of(node, origin), heredoc, output))

    def _call(self, function: str, arguments: list[str]) -> Status:
        # While it runs, a call of its own name is an unknown program's, which ends any recursion.
        body, origin = self._functions.pop(function)
        self._called.add(function)
        outer = {name: self.variables.pop(name) for name in list(self.variables) if name.isdigit() or name == "@"}
        inner = {str(number): word for number, word in enumerate(arguments, 1)} | {"@": BREAK.join(arguments)}
        self.variables |= inner
        status = self._nested(body, origin)
        self._functions[function] = (body, origin)
        self.variables = {name: value for name, value in self.variables.items() if name not in inner} | outer
        return status

    def _assign(self, node: Node) -> None:
        name, given = source_of(node.children[0]), node.child_by_field_name("value")
        value = value_of(given, self.variables) if given else ""
        if node.children[1].type == "+=":
            value = self.variables.get(name, "") + BREAK * bool(given and given.type == "array") + value
        self.variables[name] = value

    def _branches_of_if(self, node: Node, origin: Origin) -> list[tuple[Status, Node, list[Node]]]:
        branches: list[tuple[Status, Node, list[Node]]] = []
        for clause in (node, *(child for child in node.children if child.type in ("elif_clause", "else_clause"))):
            if clause.type == "else_clause":
                branches.append((True, clause.children[0], clause.named_children))
                continue
            body = _after("then", clause)
            condition = [child for child in clause.named_children if child not in body and child.type != "comment"]
            body = [child for child in body if not child.type.endswith("_clause")]
            branches.append((self._run_all(condition, origin), condition[0] if condition else clause, body))
        return branches

    def _choose(self, branches: Sequence[tuple[Status, Node, list[Node]]], origin: Origin) -> None:
        """Run one branch. Of those whose condition may hold, it is one that installs something on a GPU machine."""
        possible = []
        for status, condition, body in branches:
            if status is not False:
                heading, text = source_of(condition).partition(")")[0], "\n".join(map(source_of, body))
                foreign = is_for_another_machine(text if "!" in heading else f"{heading} {text}")
                possible.append((foreign, not INSTALLS.search(text), body, status))
            if status:
                break
        *_, taken, _ = best = min(possible, key=lambda branch: branch[:2], default=(False, False, [], None))
        if best[0] and not any(status for *_, status in possible):
            taken = []
        self._run_all(taken, origin)
        for _, _, body in branches:
            if body is not taken:
                self._skip(body, origin)

    def _skip(self, nodes: Sequence[Node], origin: Origin) -> None:
        pending = list(reversed(nodes))
        while pending:
            node = pending.pop()
            if node.type != "command":
                pending += reversed(node.named_children)
                continue
            words = [word for part in node.named_children for word in words_of(part, self.variables)] or [""]
            function = self._functions.get(words[0])
            text = source_of(function[0]) if function else " ".join(words)
            if words[0] not in ("echo", "printf") and INSTALLS.search(text):
                self.report_skipped(" ".join(words), _origin_of(node, origin), "it is in a branch that is not taken")


def _origin_of(node: Node, origin: Origin) -> Origin:
    return Origin(origin.path, (origin.line or 1) + node.start_point[0])


def _after(keyword: str, node: Node) -> list[Node]:
    kinds = [child.type for child in node.children]
    return [child for child in node.children[kinds.index(keyword) :] if child.is_named] if keyword in kinds else []
