"""The table of signatures, and looking for all of them in one pass over a log."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum
from functools import cache, cached_property
from typing import BinaryIO

from gpuenv.diagnose.log.excerpts import Excerpt, excerpts
from gpuenv.diagnose.log.patterns import Hit, Letters, Pattern
from gpuenv.tables import settings

_MOST_TEXTS, _END = 3, 20_000


class Weight(IntEnum):
    """How surely a message shows its cause."""

    ERROR = 0
    STATED = 1
    """No signature knows the error, but its own words name a cause."""
    WARNING = 2
    """It names its cause, but the program may have gone on."""
    HINT = 3
    """It has other causes too."""
    GUESS = 4
    """It is only a complaint about the cause's subject."""


class Signature:
    def __init__(self, entry: dict[str, str]) -> None:
        self.cause = entry.get("cause", "")
        """The cause's id, or "" for a message that gets only a note."""
        self.weight = Weight[entry.get("weight", "error").upper()]
        self.says, self.beside, self.unless = (_sources(entry.get(key, "")) for key in ("says", "beside", "unless"))
        self.card, self.note = entry.get("card", ""), entry.get("note", "")
        self.rule = entry.get("rule", "")
        """The rule that finds the cause from what the message names, for a signature without a cause of its own."""
        self.system = entry.get("system", "")
        """The only system on which the message has this cause, if there is one."""
        self.values = {f"if_{entry['case']}": ""} if "case" in entry else {}
        self.values |= {key: entry[key] for key in ("spec", "summary", "fix") if key in entry}


def _lines(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.splitlines())))


def _sources(text: str) -> tuple[str, ...]:
    """Return the patterns in a field of a signature. `@name` stands for the patterns of that fact."""
    return fact_patterns()[text[1:]] if text.startswith("@") else _lines(text)


@cache
def signatures() -> tuple[Signature, ...]:
    tables = (settings(f"signatures/{part}") for part in settings("signatures")["parts"])
    return tuple(Signature(entry) for table in tables for entry in table["signature"])


@cache
def fact_patterns() -> dict[str, tuple[str, ...]]:
    return {name: _lines(text) for name, text in settings("signatures")["facts"].items()}


@cache
def patterns() -> tuple[Pattern, ...]:
    groups = [*fact_patterns().values(), *(entry.says + entry.beside + entry.unless for entry in signatures())]
    sources = dict.fromkeys(source for group in groups for source in group)
    return tuple(Pattern(source, settings("signatures")["slots"]) for source in sources)


class LogMatches:
    """Where each pattern first matches in a log."""

    def __init__(self, log: BinaryIO) -> None:
        self._found: dict[str, list[Hit]] = {}
        self._texts: list[bytes] = []
        self.ending: Excerpt | None = None
        """The last part of the log that speaks of an error, or else its last part."""
        for excerpt in excerpts(log):
            if not excerpt.is_repeat and not (
                self.ending and b"error" in self.ending.text and b"error" not in excerpt.text
            ):
                self.ending = excerpt
            letters, known = Letters(excerpt), len(self._found)
            for pattern in patterns():
                if (
                    pattern.source not in self._found
                    and pattern.may_match(letters)
                    and (found := pattern.find(excerpt))
                ):
                    self._found[pattern.source] = found
            if len(self._found) > known or not self._texts:
                self._texts = [*self._texts[: _MOST_TEXTS - 1], excerpt.text]

    @cached_property
    def text(self) -> str:
        """The start of the log and its parts with a match, in lower case and of a bounded size."""
        ends = (text if len(text) < 2 * _END else text[:_END] + b"\n" + text[-_END:] for text in self._texts)
        return b"\n".join(ends).decode(errors="ignore")

    def of(self, sources: Iterable[str]) -> list[Hit]:
        return [hit for source in sources for hit in self._found.get(source, ())]

    def of_fact(self, name: str) -> list[Hit]:
        return self.of(fact_patterns()[name])

    def of_signature(self, signature: Signature) -> list[Hit]:
        if self.of(signature.unless) or (signature.beside and not self.of(signature.beside)):
            return []
        return self.of(signature.says)
