"""The last line of a terminal during a long step: a spinner, the time so far, and a bar where the end is known."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

_DELAY_SECONDS = 0.5
"""A step that ends sooner shows nothing, and does not wait for rich to be imported."""


def bar_row(text: str, part: float) -> RenderableType:
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    row = Table.grid(padding=(0, 1))
    row.add_row(Text(text, no_wrap=True), ProgressBar(total=1, completed=part, width=30), f"{part:.0%}")
    return row


class StatusLine:
    """Appears by itself after a moment, and leaves no trace once it is closed."""

    def __init__(self) -> None:
        self.done: tuple[str, float] | None = None
        """What is being worked on, and the part of the whole that is done."""
        self._started = time.monotonic()
        self._live: Live | None = None
        self._timer = threading.Timer(_DELAY_SECONDS, self._appear)
        self._timer.daemon = True
        self._timer.start()

    def _appear(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.table import Table

        spinner = Spinner("dots")

        def line() -> Table:
            minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
            row = Table.grid(padding=(0, 1))
            row.add_row(spinner, f"{minutes}:{seconds:02}", bar_row(*self.done) if self.done else "")
            return row

        self._live = Live(console=Console(stderr=True), get_renderable=line, transient=True, redirect_stdout=False)
        self._live.start(refresh=True)

    def close(self) -> None:
        self._timer.cancel()
        self._timer.join()
        if self._live:
            self._live.stop()
