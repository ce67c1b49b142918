"""The last messages of a log, which are those that may say why it ends."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from gpuenv.diagnose.log.excerpts import Excerpt
from gpuenv.diagnose.log.patterns import Hit, hit_of

_LAST_BYTES, _MOST_ERRORS, _MOST_OTHERS, _MOST_LINES, _LONGEST = 40_000, 8, 12, 6, 900
_LINE = re.compile(rb"(?m)^[^\n]{8,600}")
_ERROR = re.compile(
    r"(?i)(?:error|exception|\bfatal|\bfailed|\bcritical|\babort\w*|notfound)\b[^:\n]{0,60}:|^(?:raise|error|fatal)\b|#error"
)
_EXCEPTION = re.compile(r"(?:^|\W)[\w.]*(?:[a-z]Error|Exception)(?::|$)")
# A frame, and the numbered source that IPython and rich print around one.
_SOURCE = re.compile(
    r'File "|\d+ {2}|Traceback |During handling|The above exception|(?:if|elif|except|return|def) .*[:)]$'
)
_NEW_MESSAGE = re.compile(r"(?i)warn|\binfo\b|^note:|^hint: see|^\[end of|^error:|^\W*$(?<=.)")


class Message(NamedTuple):
    hit: Hit
    text: str
    """The line, with those that continue it."""
    is_error: bool


def whole_message(hit: Hit) -> str:
    """Return the lines of a hit together with those that continue them."""
    lines = takewhile(lambda line: not (_SOURCE.match(line) or _NEW_MESSAGE.search(line)), hit.after.splitlines())
    return " ".join([hit.whole, *list(filter(None, lines))[:_MOST_LINES]])[:_LONGEST]


def last_messages(excerpt: Excerpt) -> Iterator[Message]:
    """Yield the last errors, latest first. In a log without an exception, its last other lines follow."""
    matches = list(_LINE.finditer(excerpt.text, max(len(excerpt.text) - _LAST_BYTES, 0)))
    lines = [(match, line) for match in reversed(matches) if not _SOURCE.match(line := excerpt.line(match))]
    errors = [match for match, line in lines if _ERROR.search(line) and not re.search(r"(?i)warn|^info\b", line)]
    has_exception = any(_EXCEPTION.search(line) for _, line in lines)
    others = [] if has_exception else [match for match, _ in lines[:_MOST_OTHERS] if match not in errors]
    for match in (*errors[:_MOST_ERRORS], *others):
        hit = hit_of(excerpt, match)
        yield Message(hit, whole_message(hit), match in errors)
