"""From a stream of any size, the lines that are worth matching, without colours and prefixes.

A log stays bytes throughout, in UTF-8 or any other encoding that keeps ASCII as it is.
"""

from __future__ import annotations

import codecs
import os
import re
import string
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, compress, pairwise
from typing import BinaryIO

BLOCK = 1 << 18
"""Small enough that a block of one-word lines, which takes 200 times its size, fits in memory."""
_OVERLAP = 1 << 13
_CONTEXT = 10
"""How many lines are kept on each side of a new one."""
_MOST_SHAPES = 200_000
_MOST_READ_TWICE = 2000
_MARGIN = 140
"""How much of a line is quoted on each side of a match."""

_FRAMES, _WIDTH = 80, 600
"""How many lines before a match may hold its traceback, and how much of each is read."""

_WORDS = f"{string.ascii_letters} ".encode()
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")
_RETURN_AS_NEWLINE = bytes.maketrans(b"\r", b"\n")
# A line's shape is what is left of it without numbers, hashes, padding and progress bars.
_VARYING = b"0123456789abcdef \t#=>|+-" + bytes(range(128, 256))
# Here the number is the message: `exit code 0` says nothing of `exit code 137`.
_STATUS = re.compile(rb"exit|Exit|code|Code|signal|Signal")
_ESCAPES = re.compile(
    rb"(?:\x1b|\\(?:u001b|x1b|033)|\^\[|#033|\xe2\x90\x9b|\xef\xbf\xbd)(?:\[[0-9;?]{0,40}[A-Za-z]|\(B)"
)
# In UTF-8 and in JSON.
_CURLY_QUOTE = re.compile(rb"\xe2\x80[\x98\x99]|\\u201[89]")
# A newline in a JSON string, with the rest of Docker's record. Windows' `bin\nvcc` and `x64\native\` have none.
_QUOTED_NEWLINE = re.compile(rb'\\n(?<!\\\\n)(?!v[cijr]|ccl|umpy|[a-z]{1,20}\\[^nrtu"\\])(?:", ?"stream".{0,80})?')
_PREFIX = re.compile(
    rb"""(?x)(?:[ \t|>\x00-\x1f\x80-\xff]{0,200}(?:
        (?:[A-Z][a-z][a-z][ ]+\d\d?[ ][\d:]{8}[ ]\S{1,64}[ ]\S{1,64}:)          # syslog
      | (?:\d{2,4}[-/][\d/-]{2,8}[T _]|[IWEF]\d{4}[ ])?\d\d:\d\d:\d\d[\d.,:+Z-]{0,20}  # a time
      | \[(?!'|\w{1,30}\(|WinError|Errno)[^\]]{0,80}\](?:<std(?:out|err)>)?:?   # [rank0]:, and no list or error
      | \([^()]{0,60}pid[= ][^()]{1,40}\)                                       # Ray, vLLM
      | \#\d{1,4}[ ]\d{1,6}\.\d{1,3}[ ]                                         # BuildKit
      | [\w.-]{1,64}[ ]{1,40}\|                                                 # Compose
      | (?:[a-z][a-z-]{0,30}(?:\d[a-z\d-]{0,20})|\d{1,5}):[ ]                   # a host, or srun's task
      | (?:std(?:out|err)[ ][FP]|INFO|WARNING|ERROR|DEBUG|E|-)[ ]
      | \{"\w{1,20}":[ ]?"                                                      # a JSON object
    )){0,8}[ \t|]*"""
)


class Excerpt:
    """Lines of a log, in their order, with the number of each."""

    def __init__(self, lines: Sequence[bytes], numbers: Sequence[int], *, is_repeat: bool = False) -> None:
        self.is_repeat = is_repeat
        """Whether it is a second reading of the lines before it."""
        text = _ESCAPES.sub(b"", b"\n".join(lines)).replace("│".encode(), b"|")
        text = text.replace("\N{NO-BREAK SPACE}".encode(), b" ")
        text = _CURLY_QUOTE.sub(b"'", text)
        self._lines = [_PREFIX.sub(b"", line, 1).rstrip(b" \t|") for line in text.split(b"\n")]
        self._numbers = numbers
        self.text = b"\n".join(self._lines).lower()

    @cached_property
    def unwrapped(self) -> bytes:
        """The text without line breaks, for a terminal that broke its lines in the middle of words."""
        return self.text.replace(b"\n", b"")

    @cached_property
    def _starts(self) -> tuple[list[int], list[int]]:
        lengths = [len(line) for line in self._lines]
        return list(accumulate((length + 1 for length in lengths), initial=0)), list(accumulate(lengths, initial=0))

    def original(self, match: re.Match[bytes], group: str | int = 0) -> str:
        """Return a group of a match as the log spells it."""
        _, text, start = self._around(match, group)
        return _readable(text[start : start + len(match[group])])

    def line(self, match: re.Match[bytes]) -> str:
        """Return the start of the line that holds a match, as the log spells it."""
        return self._around(match, 0)[1][:_WIDTH].decode(errors="ignore")

    def quote(self, match: re.Match[bytes]) -> tuple[int, str]:
        """Return the number of the line where a match starts, and the lines that hold it, cut to a readable length."""
        first, text, start = self._around(match, 0)
        end = start + len(match[0])
        before, after = text[max(start - _MARGIN, 0) : start], text[end : end + _MARGIN]
        # Cuts fall between words, because half a URL would hide its password from `redact`.
        if start > _MARGIN:
            before = b"... " + before.partition(b" ")[2]
        if len(text) > end + _MARGIN:
            after = after.rpartition(b" ")[0] + b" ..."
        return self._numbers[first], _readable(before + text[start:end] + after)

    def surroundings(self, match: re.Match[bytes]) -> tuple[str, str, str]:
        """Return the lines before a match, those that hold it, and a few after it."""
        first, text, start = self._around(match, 0)
        after = bisect_right(self._starts[match.string is not self.text], match.end() - 1)
        whole = text[max(start - _WIDTH, 0) : start + len(match[0]) + _WIDTH]
        parts = self._lines[max(first - _FRAMES, 0) : first], self._lines[after : after + _CONTEXT]
        earlier, later = (b"\n".join(line[:_WIDTH] for line in part).decode(errors="ignore") for part in parts)
        return earlier, whole.decode(errors="ignore"), later

    def _around(self, match: re.Match[bytes], group: str | int) -> tuple[int, bytes, int]:
        """Return the index of a group's first line, the text of all its lines, and its offset in that text."""
        unwrapped = match.string is not self.text
        starts = self._starts[unwrapped]
        first, last = (bisect_right(starts, at) - 1 for at in (match.start(group), match.end(group) - 1))
        return (
            first,
            (b"" if unwrapped else b" ").join(self._lines[first : last + 1]),
            match.start(group) - starts[first],
        )


def _readable(text: bytes) -> str:
    words = text.decode(errors="ignore").split()
    return " ".join("".join(filter(str.isprintable, word)) for word in words)


def excerpts(log: BinaryIO) -> Iterator[Excerpt]:
    """Yield the lines of each new shape and those around them. A long log repeats itself with other numbers."""
    known: set[int] = set()
    for number, block, carried in _blocks(log):
        shapes = list(map(hash, block.translate(_RETURN_AS_NEWLINE, _VARYING).split(b"\n")))
        if known.issuperset(shapes):
            continue
        lines = block.translate(_RETURN_AS_NEWLINE).split(b"\n")
        keep = bytearray(len(lines) + 2 * _CONTEXT + 1)
        wanted, statuses = b"\1" * (2 * _CONTEXT + 1), set()
        if len(known) > _MOST_SHAPES:
            known.clear()
        # The lines at the end come again with the next block, and are to be new there too.
        settled = len(lines) - carried
        for index, (shape, line) in enumerate(zip(shapes, lines, strict=True)):
            if shape in known or line in statuses:
                continue
            keep[index : index + len(wanted)] = wanted
            if _STATUS.search(line):
                statuses.add(line)
            elif index < settled:
                known.add(shape)
        # A carriage return starts a line to match, but not one to count.
        numbers = accumulate((byte == b"\n" for byte in re.findall(rb"[\r\n]", block)), initial=number)
        chosen = keep[_CONTEXT:]
        kept, kept_numbers = list(compress(lines, chosen)), list(compress(numbers, chosen))
        yield Excerpt(kept, kept_numbers)
        if len(kept) <= _MOST_READ_TWICE and (bare := list(_without_shared_prefixes(kept))) != kept:
            yield Excerpt(bare, kept_numbers, is_repeat=True)


def _without_shared_prefixes(lines: Sequence[bytes]) -> Iterator[bytes]:
    """Strip a prefix of no known form: the words that also start the line before, if there is a number in them.

    That may take a message's own words too, so it is a second reading and not the only one.
    """
    starts = [line[:200].translate(_DIGITS_AS_ZERO) for line in lines]
    for line, pair in zip(lines, pairwise([b"", *starts]), strict=True):
        # A prefix's last word has a number or a mark. Two lines may well begin with the same word after it.
        common: bytes = os.path.commonprefix(list(pair)) or b""  # noqa: RUF071
        shared = common.rpartition(b" ")[0].rstrip(_WORDS)
        yield line[line.find(b" ", len(shared)) :] if b"0" in shared else line


def _utf_16_of(data: bytes) -> str | None:
    """Return the kind of UTF-16 that a mark shows, or that the zero in every other byte does, up to the end."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" not in data[-8:]:
        return None
    even, odd = (data[start::2].count(0) for start in (0, 1))
    is_text = abs(even - odd) > len(data) // 3
    return ("utf-16-be" if even > odd else "utf-16-le") if is_text else None


def _chunks(log: BinaryIO) -> Iterator[bytes]:
    """Yield a log in pieces that end with a line. One in UTF-16 is turned into UTF-8."""
    pieces = (data + log.readline(_OVERLAP) for data in iter(lambda: log.read(BLOCK), b""))
    first = next(pieces, b"")
    if encoding := _utf_16_of(first):
        return (text.encode() for text in codecs.iterdecode(chain([first], pieces), encoding, "ignore"))
    return chain([first], pieces)


def _blocks(log: BinaryIO) -> Iterator[tuple[int, bytes, int]]:
    """Yield overlapping blocks, each with the number of its first line and how many lines the next one repeats."""
    number, tail = 1, b""
    for data in _chunks(log):
        block = (tail + data).replace(b"\0", b"")
        block = _QUOTED_NEWLINE.sub(b"\r", block).replace(b"\r\n", b"\n")
        cut = max(len(block) - 2 * _OVERLAP, 0)
        cut = block.find(b"\n", cut, cut + _OVERLAP) + 1 or cut
        tail = block[cut:]
        yield number, block, tail.count(b"\n") + tail.count(b"\r") + 1
        number += block.count(b"\n", 0, cut)
