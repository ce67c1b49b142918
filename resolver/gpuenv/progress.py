"""How the library tells its caller what it is doing."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext


class Progress:
    """Says nothing. Subclass it to listen."""

    bars = False
    """Whether installers may draw their own progress bars on standard error."""

    def step(self, text: str) -> None:
        """Something that takes a while has begun."""

    def notice(self, text: str) -> None:
        """Something is about to happen that the user should know of, even where steps are not shown."""
        self.step(text)

    def advance(self, text: str, part: float) -> None:
        """So much of a download or build is done, from 0 to 1. This is said many times, and ends with the next step."""

    def setback(self) -> None:
        """A solver has said no, so the search goes on. In a long search this is said many times."""

    def detail(self, text: str) -> None:
        """What only `-v` shows, such as a solver's own words."""

    def transient(self) -> AbstractContextManager[Progress]:
        """Return the listener for a stretch of small steps, which need not stay on the screen."""
        return nullcontext(self)

    def ongoing(self) -> AbstractContextManager[Progress]:
        """Return the listener for a stretch of long steps, during which nothing else writes to the screen."""
        return nullcontext(self)

    def make_way(self) -> None:
        """An installer is about to draw its own `bars`, and does so until the next step."""


SILENT = Progress()
