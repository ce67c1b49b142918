"""Reading the files of gpuenv.data."""

import csv
import json
import sys
from functools import cache
from importlib.resources import files
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

__all__ = ["records", "rows", "settings", "tomllib"]


def _text(filename: str) -> str:
    return files("gpuenv.data").joinpath(filename).read_text(encoding="utf-8")


@cache
def rows(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader(_text(f"tables/{name}.csv").splitlines()))


@cache
def settings(name: str) -> dict[str, Any]:
    return tomllib.loads(_text(f"{name}.toml"))


@cache
def records(name: str) -> list[Any]:
    """Return the value on each line of a file in JSON Lines, or none if there is no such file."""
    is_there = files("gpuenv.data").joinpath(f"{name}.jsonl").is_file()
    return list(map(json.loads, _text(f"{name}.jsonl").splitlines())) if is_there else []
