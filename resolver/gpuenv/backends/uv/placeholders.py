"""Wheels that hold a name on the index without being the package."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from typing import Any

from gpuenv.backends.archives import members
from gpuenv.backends.cache import Entry
from gpuenv.backends.index.http import Http
from gpuenv.backends.problems import Unsatisfiable
from gpuenv.backends.threads import side_by_side
from gpuenv.backends.uv.resolving import Resolved
from gpuenv.backends.uv.source_traits import raises_on_import
from gpuenv.model.outcome import Conflict, Failure, Placeholder
from gpuenv.model.urls import is_url

_LARGEST = 8000
"""The size in bytes up to which a wheel is read to see whether it is a placeholder."""


def placeholder(name: str, version: str | None, kind: Placeholder, index: str = "") -> Unsatisfiable:
    """Return the failure for a release that is not the real package."""
    conflict = Conflict(failure=Failure.PLACEHOLDER, package=name, version=version, placeholder=kind, index=index)
    return Unsatisfiable(conflict)


def check_wheels(resolved: Mapping[str, Resolved], named: Container[str], http: Http) -> None:
    """Raise Unsatisfiable if an answer has a tiny wheel that cannot be imported.

    Where the index gives no sizes, the wheels for any platform that are `named` are read.
    """
    tiny = {
        name: wheel
        for name, found in resolved.items()
        for wheel in found.entry.get("wheels", ())[:1]
        if is_url(wheel.get("url", ""))
        and (wheel["size"] < _LARGEST if "size" in wheel else name in named and not found.has_compiled_wheel)
    }
    for name, raises in zip(tiny, side_by_side(lambda wheel: _raises(wheel, http), tiny.values()), strict=True):
        if raises:
            raise placeholder(name, resolved[name].version, Placeholder.RAISES)


def _is_top_module(name: str) -> bool:
    return bool(re.fullmatch(r"[^/]+/__init__\.py", name))


def _raises(wheel: Mapping[str, Any], http: Http) -> bool:
    """Return whether a wheel, given by its table in pylock.toml, does nothing but raise when it is imported."""
    cached = Entry("metadata", f"raises on import {wheel['url']}")
    if not (text := cached.read()):
        scripts = members(http.with_login(wheel["url"]), _is_top_module, http, size=wheel.get("size"))
        cached.write(text := str(raises_on_import({name: path.read_bytes() for name, path in scripts})))
    return text == "True"
