"""`[tool.gpuenv]` in a pyproject.toml: the flags of `gpuenv solve` that a project keeps for everybody."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpuenv.errors import InputError
from gpuenv.files import read_text
from gpuenv.host.fleet import is_none
from gpuenv.model.brief import Brief
from gpuenv.model.machine.target import MAC, NO_GPU
from gpuenv.model.origin import shown
from gpuenv.model.request import CONDA_PREFIX, Request
from gpuenv.project.specs.combining import changed_by
from gpuenv.project.specs.consent import names_a_channel
from gpuenv.project.specs.parsing import parse_request
from gpuenv.settings_table import check_table, texts_in
from gpuenv.tables import tomllib
from gpuenv.user_settings import user_settings_path

PYPROJECT = "pyproject.toml"
_OF_REQUEST = {
    **dict.fromkeys(("python", "cuda", "source", "exclude-newer"), str),
    **dict.fromkeys(("groups", "no-gpu-check"), list),
    **dict.fromkeys(("no-torch", "allow-ptx-jit", "strict-driver", "forward-compat"), bool),
}
"""Each is the flag, and the keyword of `parse_request`, of that name."""
_KEYS = {"targets": list, "platforms": list, "driver": str, "glibc": str, "wsl": bool, "conda": list, **_OF_REQUEST}
_TARGET_KEYS = dict.fromkeys(("gpu", "driver", "host", "platform"), str)
_OF_SOURCES = ("channel", "index", "mirror", "sources", "links", "cache")
"""A key with one of these words is one that only the user may set."""


@dataclass(frozen=True, kw_only=True)
class MachineFlags:
    """The values of `--gpu`, `--driver`, `--host`, `--platform`, `--glibc` and `--wsl`."""

    gpus: Sequence[str] = ()
    drivers: Sequence[str] = ()
    hosts: Sequence[Path] = ()
    platforms: Sequence[str] = ()
    glibc: str | None = None
    wsl: bool = False

    @property
    def names_gpus(self) -> bool:
        return bool(self.hosts) or not all(map(is_none, self.gpus))

    @property
    def names_machines(self) -> bool:
        return bool(self.gpus or self.hosts) or MAC in self.platforms

    def over(self, settings: MachineFlags) -> MachineFlags:
        """Return these flags, with the settings for all that they leave open. The machines without a GPU add up."""
        if self.names_gpus:
            flags = replace(self, glibc=self.glibc or settings.glibc)
        else:
            linux = replace(self, gpus=(), platforms=[name for name in self.platforms if name != MAC])
            flags = replace(settings, **{name: value for name, value in vars(linux).items() if value})
        cpu, mac = any(map(is_none, (*self.gpus, *settings.gpus))), MAC in (*self.platforms, *settings.platforms)
        return replace(flags, gpus=(*flags.gpus, *[NO_GPU] * cpu), platforms=(*flags.platforms, *[MAC] * mac))


@dataclass(frozen=True)
class ProjectSettings:
    path: Path
    request: Request
    machines: MachineFlags
    text: str
    """All the settings in a normal form, by which a change is noticed."""


def read_settings(path: Path) -> ProjectSettings | None:
    """Return the settings in a pyproject.toml, or in that of a folder. None if it has no `[tool.gpuenv]`."""
    path = path / PYPROJECT if path.is_dir() else path
    if path.name != PYPROJECT or not os.path.isfile(path) or "gpuenv" not in (text := read_text(path, "project file")):
        return None
    try:
        tools = tomllib.loads(text).get("tool")
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{shown(path)} is not valid TOML: {error}.") from None
    if not isinstance(tools, dict) or "gpuenv" not in tools:
        return None
    where = f"[tool.gpuenv] in {shown(path)}"
    keys = tools["gpuenv"] if isinstance(tools["gpuenv"], dict) else ()
    if key := next((key for key in keys if any(word in key for word in _OF_SOURCES)), None):
        raise InputError(
            f"{where} has `{key}`. A project cannot choose where packages come from, or where they are kept. "
            f"Pass the flag, or put it in your own {user_settings_path()}."
        )
    table = check_table(tools["gpuenv"], _KEYS, where)
    machines = _machines(table, path.parent, where)
    return ProjectSettings(path, _request(table, where), machines, json.dumps(table, sort_keys=True))


def settings_of(paths: Iterable[Path]) -> ProjectSettings | None:
    """Return the settings of the first of a project's files and folders that has any."""
    return next(filter(None, map(read_settings, paths)), None)


def with_settings(brief: Brief, settings: ProjectSettings | None) -> Brief:
    """Return the brief with all that the settings ask for and it leaves open."""
    if not settings:
        return brief
    return replace(brief, given=changed_by(Brief(given=settings.request), brief).given)


def _request(table: dict[str, Any], where: str) -> Request:
    for key in ("groups", "no-gpu-check"):
        texts_in(table, key, where)
    conda = [spec.removeprefix(CONDA_PREFIX) for spec in texts_in(table, "conda", where)]
    if elsewhere := next(filter(names_a_channel, conda), None):
        raise InputError(f"{where}: {elsewhere!r} names a channel, which a project cannot do. Pass --channel.")
    options = {key.replace("-", "_"): table[key] for key in _OF_REQUEST if key in table}
    try:
        return parse_request([CONDA_PREFIX + spec for spec in conda], partial=True, **options)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _machines(table: dict[str, Any], folder: Path, where: str) -> MachineFlags:
    targets = [_target(entry, where) for entry in table.get("targets", ())]
    cards, common = [target for target in targets if "gpu" in target], table.get("driver")
    drivers = [common] if common else []
    if any("driver" in card for card in cards):
        drivers = [card.get("driver", common) for card in cards if not is_none(card["gpu"])]
        if not all(drivers):
            raise InputError(f"{where}: some of the `targets` have a driver. Give each GPU one, or set `driver`.")
    return MachineFlags(
        gpus=tuple(card["gpu"] for card in cards),
        drivers=tuple(drivers),
        hosts=tuple(folder / target["host"] for target in targets if "host" in target),
        platforms=(*(each["platform"] for each in targets if "platform" in each), *texts_in(table, "platforms", where)),
        glibc=table.get("glibc"),
        wsl=table.get("wsl", False),
    )


def _target(entry: object, where: str) -> dict[str, str]:
    """Return an entry of `targets` as a table. Plain text is a platform or a GPU."""
    if isinstance(entry, str):
        return {"platform" if entry.startswith(("linux-", "osx-", "win-")) else "gpu": entry}
    target = check_table(entry, _TARGET_KEYS, f"An entry of `targets` in {where}")
    if set(target) not in ({"gpu"}, {"gpu", "driver"}, {"host"}, {"platform"}):
        raise InputError(f"{where}: a target is a `gpu`, with a `driver` or without, or a `host`, or a `platform`.")
    return target
