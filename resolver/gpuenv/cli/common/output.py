"""Results go to standard output, and progress to standard error."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from gpuenv.cli.common.status_line import StatusLine, bar_row
from gpuenv.credentials import redact
from gpuenv.progress import Progress

if TYPE_CHECKING:
    from rich.status import Status

JSON_VERSION = 1
_QUIET_SECONDS = 10
"""A log hears of a long search no more often than this."""


def print_json(fields: Mapping[str, object]) -> None:
    print(json.dumps({"version": JSON_VERSION, **fields}, indent=2, default=os.fspath))


def format_rows(rows: Iterable[tuple[str, object]], indent: str = "") -> list[str]:
    """Return a line for each label and value, with the values aligned."""
    rows = list(rows)
    width = max(len(label) for label, _ in rows)
    return [f"{indent}{label:<{width}}  {value}".rstrip() for label, value in rows]


def print_rows(rows: Iterable[tuple[str, object]], indent: str = "") -> None:
    print(*format_rows(rows, indent), sep="\n")


def print_table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print aligned columns, each under its head and a rule."""
    widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    for row in (heads, ["-" * width for width in (*widths[:-1], len(heads[-1]))], *rows):
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)


class _Notices(Progress):
    _downloads: frozenset[str] = frozenset()

    def notice(self, text: str) -> None:
        # In one piece, since several threads may have something to say.
        sys.stderr.write(f"{text}\n")

    def advance(self, text: str, part: float) -> None:
        """A log gets one line for each download or compiled file, in place of a bar."""
        if text not in self._downloads:
            self._downloads |= {text}
            self.notice(text)


class _Log(_Notices):
    """Leaves out the steps, but now and then tells which one a long search is at."""

    def __init__(self) -> None:
        self._step, self._quiet_since = "", time.monotonic()

    def step(self, text: str) -> None:
        self._step = text

    def setback(self) -> None:
        if time.monotonic() - self._quiet_since >= _QUIET_SECONDS:
            self._quiet_since = time.monotonic()
            self.notice(f"Still searching. {self._step}")


class _Lines(_Notices):
    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose
        self.bars = sys.stderr.isatty()

    def step(self, text: str) -> None:
        print(text, file=sys.stderr)

    def detail(self, text: str) -> None:
        if self._verbose and text:
            print(redact(text), file=sys.stderr)

    def transient(self) -> AbstractContextManager[Progress]:
        return transient_progress(self._verbose)

    @contextmanager
    def ongoing(self) -> Iterator[Progress]:
        progress = _LinesWithStatus(self._verbose) if self.bars else self
        try:
            yield progress
        finally:
            progress.make_way()


class _LinesWithStatus(_Lines):
    """On a terminal each step stays as a line, and a status line below it moves until the next."""

    _status: StatusLine | None = None

    def step(self, text: str) -> None:
        self.make_way()
        super().step(text)
        self._status = StatusLine()

    def notice(self, text: str) -> None:
        self.step(text)

    def advance(self, text: str, part: float) -> None:
        self._status = self._status or StatusLine()
        self._status.done = (text, part)

    def make_way(self) -> None:
        if self._status:
            self._status.close()
            self._status = None


class _Spinner(_Notices):
    def __init__(self, status: Status) -> None:
        self._status = status

    def step(self, text: str) -> None:
        from rich.text import Text

        self._status.update(Text(text))

    def advance(self, text: str, part: float) -> None:
        self._status.update(bar_row(text, part))


def line_progress(verbose: bool) -> Progress:
    """Report progress with a line for each step, between which installers may draw their bars."""
    sys.stdout.flush()
    return _Lines(verbose)


@contextmanager
def transient_progress(verbose: bool) -> Iterator[Progress]:
    """Report progress that leaves no trace: with a spinner on a terminal, and with only the notices in a log."""
    if verbose or not sys.stderr.isatty():
        yield line_progress(verbose) if verbose else _Log()
        return
    from rich.console import Console

    with Console(stderr=True).status("Working") as status:
        yield _Spinner(status)
