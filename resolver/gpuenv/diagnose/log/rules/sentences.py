"""The subjects of a message and its complaints about them, by the forms in data/signatures/complaints.toml."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from gpuenv.tables import settings

VERSION = r"\d{1,4}(?:\.\d{1,4}){0,3}(?:\.[x*]|\.?(?:dev|post|rc|a|b)\d{0,9})?(?:\+\w[\w.]{0,20}\w)?(?!\w)"
_LIMIT = rf"(?:[<>]=?|[=~!]=) {VERSION}"
_AFTER_A_SUBJECT = (
    "to|for|in|on|at|and|or|but|with|because|when|if|via|from|is|was|are|which|that|by|as|first|support|installed|extra|"
    "please|you|make|try|run|set|see|check|pip|conda|using|installation|shared|dynamic|since|due|currently|only|backend"
)
_EXCEPTION = re.compile(r"(?<![\w.])[\w.]*\.(\w+(?:Mismatch|NotFound|Missing|Unavailable|TooOld))(?:Error|Exception)\b")
_PARTS = {
    "IT": r"(?<![\w./\\@-])(?P<it>@\d+|[a-z][\w-]{0,40}(?![\w/\\-]|\.\w))",
    "BOUND": rf"(?P<bound>{_LIMIT}(?:(?: ?,| and| but)? {_LIMIT}){{0,3}})",
    "VERSION": VERSION,
    " END": rf"(?= ?(?:[.,:;!?=<>@\d-]|$|(?:{_AFTER_A_SUBJECT})\b))",
    "...": r"(?:[^\s.]\S{0,40}(?<!\.) ){0,4}?",
}


class Complaint(NamedTuple):
    kind: str
    """Such as `absent` or `too_old`."""
    subject: str
    """The words for it."""
    subject_kind: str | None
    """Its name under [subjects], or None for a word that may be a package's name."""
    bound: str
    """The versions that are asked for, as in `>= 2.1, < 3`, if the message gives them."""
    of_software: bool
    """Whether the words are said of nothing but software."""


def complaints_table() -> dict[str, Any]:
    return settings("signatures/complaints")


@cache
def _compiled(source: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"\bIT\b|BOUND|VERSION| END|\.\.\.", lambda part: _PARTS[part[0]], source))


@cache
def _subjects() -> re.Pattern[str]:
    kinds = complaints_table()["subjects"].items()
    groups = (f"(?P<{name}>{kind['matches']})" for name, kind in kinds)
    return re.compile(rf"(?<![\w/\\.-])(?:{'|'.join(groups)})(?![\w/\\+-]|\.\w)")


def simplified(message: str) -> str:
    """Return a message in lower case, without the words and marks that vary between wordings of one complaint."""
    # The name of an exception is often the complaint: TesseractNotFoundError.
    text = _EXCEPTION.sub(lambda name: re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[1]), message).lower()
    for source, replacement in complaints_table()["rewrites"]:
        text = _compiled(source).sub(replacement, text)
    return text


def complaints_in(message: str) -> Iterator[Complaint]:
    """Yield what a message may be complaining of, the most telling form first."""
    named: list[re.Match[str]] = []

    def as_one_word(subject: re.Match[str]) -> str:
        named.append(subject)
        return f"@{len(named) - 1}"

    text = _subjects().sub(as_one_word, simplified(message.replace("@", " ")))
    for form in complaints_table()["forms"]:
        for found in (found for source in form["says"] for found in _overlapping(_compiled(source), text)):
            parts, word = found.groupdict(), found["it"]
            subject = named[int(word[1:])] if word.startswith("@") else None
            limits = (sign + parts[name] for name, sign in (("floor", ">= "), ("exact", "== ")) if parts.get(name))
            yield Complaint(
                form["complaint"],
                subject[0] if subject else word,
                subject.lastgroup if subject else None,
                parts.get("bound") or next(limits, ""),
                form.get("software", False),
            )


def _overlapping(form: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """Yield a form's matches, and those that start inside one. The first word that fits may be no subject."""
    start = 0
    while found := form.search(text, start):
        yield found
        start = found.start() + 1
