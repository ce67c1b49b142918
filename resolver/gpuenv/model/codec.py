"""Values to and from JSON. Reading is strict, so that an edited file is refused before anything uses it.

cattrs does the reading. Writing needs no checks, and every solve writes a lock, so it is spared cattrs' slow start.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from datetime import date
from enum import Enum
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from packaging.requirements import Requirement
from packaging.version import Version

from gpuenv.credentials import redact
from gpuenv.model.brief import Brief
from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.machine.capability import Capability, GpuCode
from gpuenv.model.machine.driver import Driver
from gpuenv.model.release import Release
from gpuenv.model.request import CONDA_PREFIX, Request

if TYPE_CHECKING:
    from cattrs import Converter

T = TypeVar("T")

_PARSERS: dict[type, Callable[[str], Any]] = {
    Capability: Capability.parse,
    Driver: Driver.parse,
    Release: Release.parse,
    Requirement: Requirement,
    Version: Version,
    date: date.fromisoformat,
    str: str,
}
"""The values that are written as text, and how each is read."""
_KEYS: dict[type, dict[str, str | None]] = {
    Request: {"from_source": "build", "origins": None},
    Brief: {"paths": "from", "digests": "files"},
}
"""The fields whose keys are named after the arguments of `gpuenv solve`. Those with None are not written."""
_ONLY_IF_SET = ("from_specs", "cuda_compat")
"""These fields of a request and of a target come last, and are left out if they are empty."""


def to_json(value: object, folder: Path = Path()) -> Any:
    """Return a value as lists and dictionaries, without credentials and with its paths relative to `folder`."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, tuple(_PARSERS)):
        return redact(str(value))
    if isinstance(value, Path):
        return os.path.relpath(value.resolve(), folder.resolve())
    if isinstance(value, GpuCode):
        return value.names
    if isinstance(value, Mapping):
        return {to_json(key, folder): to_json(item, folder) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item, folder) for item in value]
    return to_json(_entries(value), folder) if is_dataclass(value) else value


def _entries(value: Any) -> dict[str, object]:
    """Return the fields of a dataclass that are written, by their keys."""
    entries = {
        key: getattr(value, field.name)
        for field in sorted(fields(value), key=lambda field: field.name in _ONLY_IF_SET)
        if (key := _KEYS.get(type(value), {}).get(field.name, field.name))
        if getattr(value, field.name) or field.name not in _ONLY_IF_SET
    }
    if isinstance(value, Request):
        del entries["requirements"], entries["conda"]
        return {"specs": list(value.specs), **entries}
    return entries


def from_json(data: Any, kind: type[T], folder: Path = Path()) -> T:
    """Return the value that `to_json` wrote. Raises ValueError, which names the entry that is wrong."""
    from cattrs import BaseValidationError, transform_error

    try:
        return _converter(folder.resolve()).structure(data, kind)
    except BaseValidationError as error:
        what, _, where = transform_error(error, kind.__name__, _describe)[0].rpartition(" @ ")
        raise ValueError(f"{what}, at {where}") from error


def _describe(error: BaseException, _: type | None) -> str:
    return "an entry is missing" if isinstance(error, KeyError) else str(error)


def _exactly(kind: type[T], data: object) -> T:
    if type(data) is not kind:
        raise ValueError("an entry has the wrong type")
    return data


@cache
def _converter(folder: Path) -> Converter:
    from cattrs import Converter

    converter = Converter()

    def register(kind: type, read: Callable[[Any], Any]) -> None:
        converter.register_structure_hook(kind, lambda data, _: read(data))

    def register_text(kind: type, parse: Callable[[str], Any]) -> None:
        register(kind, lambda data: parse(_exactly(str, data)))

    for kind, parse in _PARSERS.items():
        register_text(kind, parse)
    for kind in (bool, int):
        converter.register_structure_hook(kind, lambda data, kind: _exactly(kind, data))

    def read_tuple(data: object, kind: Any) -> tuple[Any, ...]:
        """Read only a list as a tuple. Left to itself, cattrs takes a string for a tuple of its letters."""
        return tuple(converter.structure(item, kind.__args__[0]) for item in _exactly(list, data))

    converter.register_structure_hook_func(lambda kind: getattr(kind, "__origin__", None) is tuple, read_tuple)
    # An Evidence is a str, whose hook would read it as plain text.
    register(Evidence, Evidence)
    register(GpuCode, lambda data: GpuCode.of(converter.structure(data, tuple[str, ...])))
    register(Path, lambda data: (folder / data).resolve())
    _register_request(converter)
    return converter


def _register_request(converter: Converter) -> None:
    """Register Request and Brief, whose keys differ from their fields."""
    from cattrs.gen import make_dict_structure_fn, override

    def reader(kind: type[T]) -> Callable[[Any, Any], T]:
        keys: dict[str, Any] = {name: override(rename=key, omit=not key) for name, key in _KEYS[kind].items()}
        return make_dict_structure_fn(kind, converter, **keys)

    read = reader(Request)

    def from_specs(data: dict[str, Any], kind: type) -> Request:
        specs = converter.structure(data["specs"], tuple[str, ...])
        conda = [spec.removeprefix(CONDA_PREFIX) for spec in specs if spec.startswith(CONDA_PREFIX)]
        wheels = [spec for spec in specs if not spec.startswith(CONDA_PREFIX)]
        return read(data | {"requirements": wheels, "conda": conda}, kind)

    converter.register_structure_hook(Request, from_specs)
    converter.register_structure_hook(Brief, reader(Brief))
