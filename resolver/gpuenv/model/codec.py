"""Values to and from JSON. Reading is strict, so that an edited file is refused before anything uses it."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from cattrs import BaseValidationError, Converter, transform_error
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override
from packaging.requirements import Requirement
from packaging.version import Version

from gpuenv.credentials import redact
from gpuenv.model.brief import Brief
from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.machine.capability import Capability, GpuCode
from gpuenv.model.machine.driver import Driver
from gpuenv.model.machine.target import Target
from gpuenv.model.release import Release
from gpuenv.model.request import CONDA_PREFIX, Request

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


def to_json(value: object, folder: Path = Path()) -> Any:
    """Return a value as lists and dictionaries, without credentials and with its paths relative to `folder`."""
    return _converter(folder.resolve()).unstructure(value)


def from_json(data: Any, kind: type[T], folder: Path = Path()) -> T:
    """Return the value that `to_json` wrote. Raises ValueError, which names the entry that is wrong."""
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
    converter = Converter(unstruct_collection_overrides={Sequence: list})

    def register(kind: type, read: Callable[[Any], Any], write: Callable[[Any], Any]) -> None:
        converter.register_structure_hook(kind, lambda data, _: read(data))
        converter.register_unstructure_hook(kind, write)

    def register_text(kind: type, parse: Callable[[str], Any]) -> None:
        register(kind, lambda data: parse(_exactly(str, data)), lambda value: redact(str(value)))

    for kind, parse in _PARSERS.items():
        register_text(kind, parse)
    for kind in (bool, int):
        converter.register_structure_hook(kind, lambda data, kind: _exactly(kind, data))

    def read_tuple(data: object, kind: Any) -> tuple[Any, ...]:
        """Read only a list as a tuple. Left to itself, cattrs takes a string for a tuple of its letters."""
        return tuple(converter.structure(item, kind.__args__[0]) for item in _exactly(list, data))

    converter.register_structure_hook_func(lambda kind: getattr(kind, "__origin__", None) is tuple, read_tuple)
    # An Evidence is a str, whose hooks would write its name and read it back as plain text.
    register(Evidence, Evidence, lambda evidence: evidence.value)
    register(GpuCode, lambda data: GpuCode.of(converter.structure(data, tuple[str, ...])), lambda code: code.names)
    register(Path, lambda data: (folder / data).resolve(), lambda path: os.path.relpath(path.resolve(), folder))
    write_target = make_dict_unstructure_fn(Target, converter, cuda_compat=override(omit_if_default=True))
    converter.register_unstructure_hook(Target, write_target)
    _register_request(converter)
    return converter


def _register_request(converter: Converter) -> None:
    """Register Request and Brief, whose keys are named after the arguments of `gpuenv solve`."""
    keys: dict[str, Any] = {"from_source": override(rename="build"), "origins": override(omit=True)}
    keys["from_specs"] = override(omit_if_default=True)
    read, write = (
        make_dict_structure_fn(Request, converter, **keys),
        make_dict_unstructure_fn(Request, converter, **keys),
    )

    def with_specs(request: Request) -> dict[str, Any]:
        others = {key: value for key, value in write(request).items() if key not in ("requirements", "conda")}
        return {"specs": list(map(redact, request.specs)), **others}

    def from_specs(data: dict[str, Any], kind: type) -> Request:
        specs = converter.structure(data["specs"], tuple[str, ...])
        conda = [spec.removeprefix(CONDA_PREFIX) for spec in specs if spec.startswith(CONDA_PREFIX)]
        wheels = [spec for spec in specs if not spec.startswith(CONDA_PREFIX)]
        return read(data | {"requirements": wheels, "conda": conda}, kind)

    converter.register_unstructure_hook(Request, with_specs)
    converter.register_structure_hook(Request, from_specs)
    keys = {"paths": override(rename="from"), "digests": override(rename="files")}
    converter.register_unstructure_hook(Brief, make_dict_unstructure_fn(Brief, converter, **keys))
    converter.register_structure_hook(Brief, make_dict_structure_fn(Brief, converter, **keys))
