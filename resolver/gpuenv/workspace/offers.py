"""Stating a refusal's offers as `gpuenv add` commands, where they change no more than that command can."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuenv.model.names import spec_name
from gpuenv.model.request import Request
from gpuenv.resolve.refusals.refusal import Alternative

_SWITCHES = {
    "--allow-ptx-jit",
    "--strict-driver",
    "--forward-compat",
    "--no-torch",
    "--project-sources",
    "--relax",
    "--wsl",
}
_FLAGS_OF_ADD = ("--build", "--no-gpu-check")


def as_offers_to_add(
    offers: Sequence[Alternative], asked: Sequence[str], new: Request, group: str | None
) -> tuple[Alternative, ...]:
    """`asked` has the arguments of `gpuenv solve` for the request as it was, before `new` was to join it."""
    before, added = list(_arguments(asked)), list(_arguments(new.args()))

    def restated(offer: Alternative) -> Alternative | None:
        after = list(_arguments(offer.args))
        stated = [each for each in after if each not in before or each in added]
        # A spec replaces the one for the same package, but a bare name leaves its version as it is.
        bounded = {spec_name(each[0]) for each in stated if spec_name(each[0]) != each[0]}
        lost = [each for each in before if each not in (*after, *added)]
        if any(each[0].startswith("--") or spec_name(each[0]) not in bounded for each in lost):
            return offer
        if any(each[0].startswith("--") and each[0] not in _FLAGS_OF_ADD for each in stated):
            return offer
        words = [word for each in stated for word in each]
        # To do without all that was to be added is no offer.
        return replace(offer, command="add", args=(*words, *(("--group", group) if group else ()))) if words else None

    return tuple(filter(None, map(restated, offers)))


def as_offers_for_project(
    offers: Sequence[Alternative], locked: Sequence[str], project: Sequence[str], new: Request
) -> tuple[Alternative, ...]:
    """Return the offers with the arguments that name a `project` in place of the `locked` request that it gave.

    One that changes another part of that request is left out, since it would take an edit of the project's files.
    """
    request = [each for each in _arguments(locked) if spec_name(each[0]) not in new.names()]

    def restated(offer: Alternative) -> Alternative | None:
        if offer.command == "add":
            return offer
        after = list(_arguments(offer.args))
        words = (word for each in after if each not in request for word in each)
        return replace(offer, args=(*project, *words)) if set(request) <= set(after) else None

    return tuple(filter(None, map(restated, offers)))


def _arguments(words: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Yield each spec and each switch by itself, and each other flag with its value."""
    rest = iter(words)
    for word in rest:
        yield (word, next(rest, "")) if word.startswith("--") and word not in _SWITCHES else (word,)
