"""setup.py and setup.cfg."""

from __future__ import annotations

import configparser
import os
import re
from collections.abc import Iterator
from pathlib import Path

from gpuenv.model.origin import Origin
from gpuenv.project.formats.entries import add_pip
from gpuenv.project.formats.python_values import Text, Unknown, Value, setup_arguments
from gpuenv.project.formats.requirements_txt import add_lines, read_requirements
from gpuenv.project.scan import MAX_LINES, Kind, Scan, beside

_COMPUTED = "only running setup.py would tell all of it"


def read_setup(scan: Scan, text: str, path: Path) -> None:
    try:
        arguments = arguments_of(text, path)
    except ValueError as error:
        scan.add(Kind.UNUSED, path.name, Origin(path), str(error))
        return
    if isinstance(python := arguments.get("python_requires"), Text):
        with scan.leaving_out_errors(python.text, Origin(path, python.line)):
            add_pip(scan, f"python{python.text}", Origin(path, python.line))
    _add_list(scan, "install_requires", arguments.get("install_requires", []), path)
    extras = arguments.get("extras_require", {})
    if not isinstance(extras, dict):
        scan.add(Kind.UNUSED, "extras_require", Origin(path), _COMPUTED)
        return
    for key, value in extras.items():
        # A key may be `extra:marker`, or a marker alone.
        extra, _, marker = key.partition(":")
        if not extra or scan.wants(extra, path):
            _add_list(scan, f"extra {extra}", value, path, marker)
        elif value:
            scan.leave_out_group(f"extra {extra}", extra, Origin(path))


def arguments_of(text: str, path: Path) -> dict[str, Value]:
    """Return what either file tells setuptools, under the names of `setup`'s arguments. Raises ValueError."""
    return _configured_arguments(text) if path.suffix.lower() == ".cfg" else setup_arguments(text)


def _configured_arguments(text: str) -> dict[str, Value]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text)
    except configparser.Error:
        raise ValueError("it is not a valid configuration file") from None
    numbers = {line.strip(): number for number, line in reversed(list(enumerate(text.splitlines(), 1)))}

    def section(name: str) -> dict[str, str]:
        return dict(parser[name]) if name in parser else {}

    def entries(value: str) -> Value:
        if value.strip().startswith("file:"):
            return Unknown(tuple(Text(name.strip(), 0) for name in value.partition(":")[2].split(",")))
        # On one line, a semicolon parts the entries.
        lines = value.splitlines() if "\n" in value or re.search("['\"]", value) else value.split(";")
        return [Text(line, numbers.get(line.strip(), 0)) for line in lines]

    options = {key.replace("-", "_"): value for key, value in (section("metadata") | section("options")).items()}
    return {key: Text(options[key], 0) for key in ("name", "python_requires") if key in options} | {
        "install_requires": entries(options.get("install_requires", "")),
        "setup_requires": entries(options.get("setup_requires", "")),
        "extras_require": {name: entries(value) for name, value in section("options.extras_require").items()},
    }


def _add_list(scan: Scan, label: str, value: Value, path: Path, marker: str = "") -> None:
    is_whole, entries = True, list(dict.fromkeys(_entries(value)))
    reads_a_file = any(isinstance(entry, Unknown) and entry.file_names for entry in entries)
    for entry in entries:
        if isinstance(entry, Text):
            _add_text(scan, entry, Origin(path, entry.line), marker)
            continue
        files = list(filter(os.path.isfile, (beside(Origin(path), name.text.lstrip("/")) for name in entry.file_names)))
        is_whole &= bool(files) or (reads_a_file and not entry.file_names)
        for file in files:
            with scan.leaving_out_errors(file.name, Origin(path)):
                scan.read(read_requirements, file, Origin(path))
    if not is_whole:
        scan.add(Kind.UNUSED, label, Origin(path), _COMPUTED)


def _entries(value: Value) -> Iterator[Text | Unknown]:
    """Yield the entries of a list, and of the lists within it. A list may hold itself, so their number is limited."""
    pending = [value]
    for _ in range(MAX_LINES):
        if not pending:
            return
        if isinstance(entry := pending.pop(), list):
            pending += reversed(entry)
        else:
            yield entry if isinstance(entry, Text | Unknown) else Unknown()


def _add_text(scan: Scan, entry: Text, origin: Origin, marker: str) -> None:
    for line in filter(None, map(str.strip, entry.text.splitlines())):
        if entry.is_conditional:
            scan.add(Kind.UNUSED, line, origin, "only running setup.py would tell whether it is needed")
            continue
        with scan.leaving_out_errors(line, origin):
            add_lines(scan, [(entry.line, f"{line} ; {marker}" if marker and ";" not in line else line)], origin.path)
