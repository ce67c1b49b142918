"""Changing one request by another, and joining those of two branches."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, replace
from typing import Any, TypeVar

from gpuenv.credentials import redact
from gpuenv.errors import InputError
from gpuenv.model.brief import Brief
from gpuenv.model.names import spec_name
from gpuenv.model.request import Request, altered, name_of

T = TypeVar("T")
Value = TypeVar("Value", bound=Brief | Request)
_NOTHING = Request()


def changed_by(base: Brief, changes: Brief, *, unpin: bool = False) -> Brief:
    """`base` with all that `changes` names: its packages replace those of the same name, and its options win.

    A bare name, such as that after `--build`, leaves the package's version as it is, unless `unpin` is set.
    """
    old, new = base.given, changes.given
    named = [r for r in new.requirements if unpin or str(r) != r.name or name_of(r) not in old.names()]
    requirements = [altered(r, extras=r.extras | old.extras(name_of(r))) for r in named]
    united = _united(base, changes, Brief())
    given = replace(
        united.given,
        requirements=_replacing(old.requirements, requirements, name_of),
        conda=_replacing(old.conda, new.conda, spec_name),
        from_specs=(*(name for name in old.from_specs if not getattr(new, name)), *new.from_specs),
        # The same channel may be named again with its login, which a lock does not hold.
        channels=_replacing(old.channels, new.channels, redact),
    )
    return replace(united, given=given, digests={})


def joined(sides: Sequence[Brief], changes: Brief) -> Brief:
    """All that the sides of a merge ask for. Where they set an option differently, `changes` must set it too."""
    united = sides[0]
    for side in sides[1:]:
        for name in (field.name for field in fields(Request)):
            ours, theirs, unset = getattr(united.given, name), getattr(side.given, name), getattr(_NOTHING, name)
            single = not isinstance(unset, tuple | dict)
            if single and len({ours, theirs} - {unset}) > 1 and getattr(changes.given, name) == unset:
                first, second = (shlex.join(replace(_NOTHING, **{name: value}).args()) for value in (ours, theirs))
                raise InputError(f"One side of the merge has {first}, and the other {second}. Pass the one to keep.")
        united = _united(united, side, Brief())
    return united


def dropped(old: Brief, new: Brief) -> list[str]:
    """The arguments for what `old` asks for and `new` does not. A changed version or value is not among them."""
    names, conda = set(new.given.names()), set(map(spec_name, new.given.conda))
    lost: dict[str, Any] = {
        field.name: getattr(old.given, field.name)
        for field in fields(Request)
        if getattr(new.given, field.name) == getattr(_NOTHING, field.name)
    }
    lost["requirements"] = tuple(r for r in old.given.requirements if name_of(r) not in names)
    lost["conda"] = tuple(spec for spec in old.given.conda if spec_name(spec) not in conda)
    paths = tuple(path for path in old.paths if path.resolve() not in {path.resolve() for path in new.paths})
    return Brief(paths=paths, given=Request(**lost)).args()


def _united(first: Value, second: Value, nothing: Value) -> Value:
    """Field by field: lists are joined, and a single value is the second's unless that is unset, as in `nothing`."""
    values: dict[str, Any] = {}
    for field in fields(nothing):
        old, new, unset = (getattr(value, field.name) for value in (first, second, nothing))
        if unset == ():
            values[field.name] = tuple(dict.fromkeys((*old, *new)))
        elif unset == {}:
            values[field.name] = old | new
        elif isinstance(unset, Request):
            values[field.name] = _united(old, new, unset)
        else:
            values[field.name] = old if new == unset else new
    return replace(nothing, **values)


def _replacing(old: Iterable[T], new: Sequence[T], key: Callable[[T], str]) -> tuple[T, ...]:
    """A new item takes the place of the old ones with its key, or else goes to the end."""
    placed = (item for kept in old for item in [item for item in new if key(item) == key(kept)] or [kept])
    return tuple(dict.fromkeys((*placed, *new)))
