"""The language of signatures, which docs/reference/data.md describes. Every repetition in it has a bound."""

from __future__ import annotations

import re
import string
import sys
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from gpuenv.diagnose.log.excerpts import Excerpt

_MOST_MATCHES = 16
_REACH = 160
"""How far from its subject a complaint may be."""
_TOKEN = re.compile(r"\{\w+\}|\.\.\.|.")
_OPTIONAL = re.compile(r"(?<= )\(([^()]*\|)\) (?!\.\.\.)")
_VARIABLE = re.compile(rb"\([^()]*\)|\{\w+\}|\.\.\.|\*")
_NOT_LETTERS = bytes(set(range(256)) - set(string.ascii_lowercase.encode()))
_EDGES = {"{start}": "(?<![a-z_])", "{end}": "(?![a-z_])"}
_SYNTAX = {
    " ": r"\W{0,80}?",
    "...": r"(?s:.{0,300}?)",
    "*": r"\S{0,160}?",
    "(": "(?:",
    "|": "|",
    ")": ")",
    "^": "(?m:^)",
    "$": "(?m:$)",
}


class Hit(NamedTuple):
    line: int
    quote: str
    values: dict[str, str]
    """The text that each slot matched, and under `match` the whole match."""
    before: str
    whole: str
    after: str
    """The lines before the match, those that hold it and those after it."""


def _letters(text: bytes) -> bytes:
    return text.translate(None, _NOT_LETTERS)


def _phrases(source: str) -> list[bytes]:
    return [_letters(part) for part in _VARIABLE.split(source.lower().encode())]


class Letters:
    """The letters of an excerpt, in which a phrase is found however it was spaced, punctuated or wrapped."""

    def __init__(self, excerpt: Excerpt) -> None:
        self._text = _letters(excerpt.text)
        self._answers: dict[bytes, bool] = {}
        # Any 11 letters hold 8 that start at a multiple of 4. So one look-up rules out most phrases, without a search.
        self._octets: set[int] = set()
        for shifted in (self._text, self._text[4:]):
            self._octets.update(memoryview(shifted)[: len(shifted) // 8 * 8].cast("Q"))

    def __contains__(self, phrase: bytes) -> bool:
        if phrase not in self._answers:
            octets = (int.from_bytes(phrase[start : start + 8], sys.byteorder) for start in range(4))
            possible = len(phrase) < 11 or not self._octets.isdisjoint(octets)
            self._answers[phrase] = possible and phrase in self._text
        return self._answers[phrase]


class Pattern:
    """One pattern of a signature. Compiling is slow, so it waits until an excerpt has the pattern's words."""

    def __init__(self, source: str, slots: Mapping[str, str]) -> None:
        self.source, self._slots = source, slots
        self._subject, _, self._complaint = source.partition(" ~ ")
        self.longest = max(_phrases(self._subject), key=len)

    def may_match(self, letters: Letters) -> bool:
        """Return whether the excerpt has all the phrases of some choice among the pattern's alternatives."""
        if self.longest not in letters:
            return False
        open_phrases = {b""}
        for alternatives in self.parts:
            joined = ([begun + first, *rest] for begun in open_phrases for first, *rest in alternatives)
            open_phrases = {phrases[-1] for phrases in joined if all(map(letters.__contains__, phrases))}
            if not open_phrases:
                return False
        return True

    @cached_property
    def parts(self) -> list[list[list[bytes]]]:
        """For each bracket and each stretch between brackets, the phrases of each alternative."""
        return [list(map(_phrases, part.split("|"))) for part in re.split(r"[()]", self._subject) if part]

    @cached_property
    def regex(self) -> re.Pattern[bytes]:
        def translate(token: str) -> str:
            if token in _EDGES:
                return _EDGES[token]
            if token.startswith("{"):
                return f"(?P<{token[1:-1]}>{self._slots[token[1:-1]]})"
            return _SYNTAX.get(token) or re.escape(token)

        # Beside a gap, or on both sides of a word that is left out, a space would only multiply the ways to fail.
        source = _OPTIONAL.sub(lambda words: f"({words[1].replace('|', ' |')})", self._subject)
        tokens = _TOKEN.findall(source.lower().replace(" ... ", "..."))
        whole_number = r"(?!\d)" if self._subject.rstrip(")")[-1].isdigit() else ""
        return re.compile(("".join(map(translate, tokens)).replace("n't", "n'?t") + whole_number).encode())

    def _matches(self, text: bytes) -> Iterator[re.Match[bytes]]:
        """Yield the matches. With `~`, the complaint must be on the same line, and no harmless message near."""
        if not self._complaint:
            yield from self.regex.finditer(text)
            return
        complaint, harmless = (re.compile(self._slots[name].encode()) for name in (self._complaint[1:-1], "harmless"))
        for match in self.regex.finditer(text):
            start, end = max(match.start() - _REACH, 0), match.end() + _REACH
            before, after = (
                text[start : match.start()].rpartition(b"\n")[2],
                text[match.end() : end].partition(b"\n")[0],
            )
            if complaint.search(before + match[0] + after) and not harmless.search(text, start, end):
                yield match

    def find(self, excerpt: Excerpt) -> list[Hit]:
        matches = list(islice(self._matches(excerpt.text), _MOST_MATCHES))
        if not matches and not self._complaint and not self.source.startswith("^"):
            matches = list(islice(self.regex.finditer(excerpt.unwrapped), _MOST_MATCHES))
        return [hit_of(excerpt, match) for match in matches]


def hit_of(excerpt: Excerpt, match: re.Match[bytes]) -> Hit:
    slots = {name: excerpt.original(match, name) for name, value in match.groupdict().items() if value}
    return Hit(*excerpt.quote(match), {"match": excerpt.original(match)} | slots, *excerpt.surroundings(match))
