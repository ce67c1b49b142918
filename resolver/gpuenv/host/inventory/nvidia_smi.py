"""The CSV of `nvidia-smi --query-gpu`, from one machine or from many, with or without its header and units."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from gpuenv.host.inventory.nodes import Node, card_of
from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.driver import Driver

COMMAND = "nvidia-smi --query-gpu=name,driver_version,compute_cap --format=csv"
DRIVER_ADVICE = "Add driver_version to --query-gpu to have it there."
_COLUMNS = {"name": "name", "gpu_name": "name", "driver_version": "driver", "compute_cap": "capability"}
_MACHINE = re.compile(r"\s*([\w.-]+): +")
"""What pdsh, clush and `srun --label` put before each line."""
_BRAND = re.compile(r"(NVIDIA|Tesla|Quadro|GeForce|GRID|TITAN)\b", re.IGNORECASE)
_BARE_MODEL = re.compile(r"(?!P\d\d?$)[A-Z]{1,3} ?[A-Z]?\d.*")
"""A name without a brand, as old drivers print some. P0 to P15 are performance states."""
_DRIVER = re.compile(r"\d{3,4}\.(\d\d+\.\d\d|(?!00)\d\d\d?)")
"""Without units, a power in watts looks the same, but for the round ones."""


def _rows(text: str) -> Iterator[tuple[int, str, list[str]]]:
    """Yield the number, the machine and the cells of each line that is neither empty nor a comment."""
    delimiter = max(",;\t", key=text.count)
    for number, line in enumerate(text.splitlines(), 1):
        machine = _MACHINE.match(line)
        (cells,) = csv.reader([line[machine.end() if machine else 0 :]], delimiter=delimiter, skipinitialspace=True)
        cells = [cell.strip() for cell in cells]
        if any(cells) and not cells[0].startswith("#"):
            yield number, machine[1] if machine and not machine[1].isdigit() else "", cells


def _column(title: str) -> str | None:
    return _COLUMNS.get(title.lower().replace(" ", "_"))


def _is_header(cells: Sequence[str]) -> bool:
    return any(map(_column, cells))


def _name_among(cells: Sequence[str]) -> str:
    branded = filter(_BRAND.match, cells)
    return next(branded, "") or next(filter(card_of, filter(_BARE_MODEL.fullmatch, cells)), "")


def is_query(text: str) -> bool:
    return any(_is_header(cells) or _name_among(cells) for _, _, cells in _rows(text))


def _by_form(cells: Sequence[str]) -> dict[str, str]:
    """Tell the columns of a row without a header by what they look like."""
    drivers = list(filter(_DRIVER.fullmatch, cells))
    drivers = [cell for cell in drivers if cell.count(".") == 2] or drivers
    if len(drivers) > 1:
        raise ValueError(f"either of {drivers[0]} and {drivers[1]} could be the driver. Keep the header line.")
    name = _name_among(cells)
    # Other fields have versions of this form too, so a name that is known says more.
    capabilities = [cell for cell in cells if re.fullmatch(r"\d\d?\.\d", cell)] if name and not card_of(name) else []
    return {"name": name, "driver": "".join(drivers), "capability": capabilities[0] if len(capabilities) == 1 else ""}


def _by_header(header: Sequence[str], cells: Sequence[str]) -> dict[str, str]:
    if len(cells) < len(header) or any(cells[len(header) :]):
        raise ValueError(f"{', '.join(cells)[:80]!r} does not have the {len(header)} values that the header names.")
    # A value in brackets, such as [N/A], is one that the driver does not have.
    known = zip(map(_column, header), cells, strict=False)
    return {column: cell for column, cell in known if column and not cell.startswith(("[", "N/A"))}


def _node(place: str, machine: str, values: dict[str, str]) -> Node:
    name, driver, capability = values.get("name", ""), values.get("driver"), None
    with suppress(ValueError):
        capability = Capability.parse(values.get("capability", ""))
    if not (card := card_of(name, capability)):
        fault = f"gpuenv does not know the GPU {name[:80]!r}" if name else "it names no GPU"
        raise ValueError(f"{fault}. This prints all that is needed: {COMMAND}")
    return Node(place=place, name=machine, card=card, driver=Driver.parse(driver) if driver else None)


def read_nodes(text: str) -> Iterator[Node]:
    """Yield a node for each row. Raises ValueError for a line that is none, which may be a machine's error message."""
    header: list[str] = []
    for number, machine, cells in _rows(text):
        if _is_header(cells):
            header = cells
            continue
        try:
            yield _node(f"line {number}", machine, _by_header(header, cells) if header else _by_form(cells))
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
