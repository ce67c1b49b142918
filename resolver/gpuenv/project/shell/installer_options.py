"""The command lines of pip, uv and conda, split into options and arguments."""

from __future__ import annotations

import optparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NoReturn

from gpuenv.tables import settings


@dataclass
class Arguments:
    options: list[tuple[str, str]] = field(default_factory=list)
    """Each option under its first long name, with its value if it takes one."""
    others: list[str] = field(default_factory=list)
    ambiguous: list[tuple[str, str]] = field(default_factory=list)
    """Each unknown option with the word after it, which may be its value or a package."""

    def values(self, *options: str) -> list[str]:
        return [value for name, value in self.options if name in options]


class _Parser(optparse.OptionParser):
    def error(self, msg: str) -> NoReturn:
        raise ValueError(msg)


def parse_arguments(installer: str, words: Sequence[str]) -> Arguments:
    """Split the arguments of `pip`, `uv` or `conda`. Raises ValueError if an option lacks its value."""
    parser, rest, found = _parser(installer), list(words), Arguments()
    while True:
        try:
            found.others += parser.parse_args(rest, optparse.Values({"found": found.options}))[1]
        except ValueError as error:
            if not isinstance(error.__context__, optparse.BadOptionError):
                raise
            unread = parser.rargs or []
            # Of `--unknown=value`, the parser has put the value back.
            has_value = bool(unread) and f"{error.__context__.opt_str}={unread[0]}" in rest
            found.others += parser.largs or []
            rest = unread[has_value:]
            # A word with a version in it is a requirement, whatever comes before it.
            if rest and not has_value and not rest[0].startswith("-") and not set(rest[0]) & set("<=>"):
                found.ambiguous.append((error.__context__.opt_str, rest.pop(0)))
        else:
            return found


@cache
def _parser(installer: str) -> optparse.OptionParser:
    """Make a parser that only records the options, since some of pip's print, exit or read its configuration."""

    def record(option: optparse.Option, _: str, value: str | None, parser: optparse.OptionParser) -> None:
        assert parser.values
        parser.values.found.append((option.get_opt_string(), value or ""))

    parser = _Parser(add_help_option=False, conflict_handler="resolve")
    for definition in _option_definitions(installer):
        kind = "string" if definition.endswith("=") else None
        parser.add_option(*definition.rstrip("=").split("/"), action="callback", callback=record, type=kind)
    return parser


def _option_definitions(installer: str) -> Iterator[str]:
    """Yield options such as `-r/--requirement=`, where `=` means that it takes a value. The later of a name wins."""
    if installer != "conda":
        from pip._internal.commands import create_command

        options = create_command("install", isolated=True).parser.option_list_all
        yield from (f"{option}{'=' * option.takes_value()}" for option in options)
    yield from settings("projects")["options"][installer]
