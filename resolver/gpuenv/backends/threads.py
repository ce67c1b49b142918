"""Work on other threads. Unlike an executor's, these do not hold up Ctrl-C while a server is silent."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from threading import Lock, Thread
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
AT_ONCE = 8


def in_background(work: Callable[[], T]) -> Callable[[], T]:
    """Start the work, and return a function that waits for its result."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future.result


def side_by_side(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return the result of the work for each item, with a few items under way at a time."""
    waiting = list(enumerate(items))
    count, results = len(waiting), dict[int, R]()
    upcoming = iter(waiting)

    def worker() -> None:
        for place, item in upcoming:
            results[place] = work(item)

    try:
        for wait in [in_background(worker) for _ in range(min(count, AT_ONCE))]:
            wait()
    finally:
        # After a failure, the workers that are left start nothing more.
        waiting.clear()
    return [results[place] for place in range(count)]


class SharedExitStack:
    """Blocks that any thread may enter, and that are all left at once. After that, none is entered."""

    def __init__(self) -> None:
        self._blocks, self._turn, self._is_closed = ExitStack(), Lock(), False

    def enter(self, block: AbstractContextManager[object]) -> None:
        with self._turn:
            if not self._is_closed:
                self._blocks.enter_context(block)

    def close(self) -> None:
        with self._turn:
            self._is_closed = True
            self._blocks.close()
