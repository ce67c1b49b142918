"""How many attempts may fail before a search gives up. Time does not count, so a slow network changes no answer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpuenv.backends.timeouts import whole_number
from gpuenv.model.outcome import Conflict
from gpuenv.model.request import Request
from gpuenv.model.versions import pin_of
from gpuenv.resolve.refusals.refusal import Refusal
from gpuenv.wording import listing

VARIABLE = "GPUENV_MAX_ATTEMPTS"
_DEFAULT = 100
_MOST_NAMES = 3


class GaveUp(Refusal):
    """A search has used up its attempts. Unlike other refusals, it does not show that there is no solution."""


class Budget:
    def __init__(self) -> None:
        self.limit = whole_number(VARIABLE, _DEFAULT, 1)
        self.failures: list[Conflict] = []
        """What has ended each attempt that counts."""
        self.ran_out = False
        """Whether an attempt was left untried."""
        self._is_shared = False

    @property
    def attempts(self) -> str:
        return f"{self.limit} failed attempt{'s' * (self.limit > 1)}"

    @contextmanager
    def afresh(self, *, shared: bool = False) -> Iterator[None]:
        """Give a block the whole budget. If that is `shared`, the blocks within it get no more of their own."""
        if self._is_shared:
            yield
            return
        outer = self.failures, self.ran_out
        self.failures, self.ran_out, self._is_shared = [], False, shared
        try:
            yield
        finally:
            (self.failures, self.ran_out), self._is_shared = outer, False

    def begin(self, attempt: object, request: Request) -> str:
        """Return words on an attempt that is about to be made, or raise GaveUp if too many have failed."""
        if len(self.failures) >= self.limit:
            self.ran_out = True
            raise GaveUp(
                f"gpuenv gave up after {self.attempts}, though there may be a solution. Next it would try {attempt}.\n"
                f"{_advice(request, self.failures)}"
            )
        count = f" (attempt {len(self.failures) + 1} of at most {self.limit})" if self.failures else ""
        return f"Solving {attempt}{count}"


def _advice(request: Request, failures: Sequence[Conflict]) -> str:
    """Say what to pin: the frameworks, whose builds are gone through, and the packages that most failures name."""
    counts = {name: sum(bool(each.mentioned([name])) for each in failures) for name in request.names()}
    names = dict.fromkeys((*request.frameworks(), *sorted(filter(counts.get, counts), key=lambda name: -counts[name])))
    loose = [name for name in names if not pin_of(request.specifier(name))][:_MOST_NAMES]
    is_python_open = not (request.python and request.python[0].isdigit())
    loose += ["Python (--python)"] * is_python_open
    more = f"{VARIABLE} to a higher number"
    return f"Pin {listing(loose)} so that less is left to try, or set {more}." if loose else f"Set {more}."
