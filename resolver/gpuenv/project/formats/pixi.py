"""pixi's manifest: pixi.toml, or the same tables under `tool.pixi` in pyproject.toml."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from gpuenv.project.formats.entries import add_conda, add_pip
from gpuenv.project.formats.toml_document import Document, Keys
from gpuenv.project.formats.toml_entries import add_entry, as_table
from gpuenv.project.machines import EVERY_PLATFORM, platforms_selected
from gpuenv.project.scan import Kind

_CONDA_TABLES = ("dependencies", "host-dependencies", "build-dependencies")


def environment_for_gpu(names: Iterable[str]) -> str:
    return next((name for name in names if re.search(r"gpu|cuda|cu\d", name)), "default")


def read_pixi(document: Document, root: Keys) -> list[str]:
    """Read one environment: that for a GPU if one is so named, or else the default. Returns its features."""
    environments = document.get(*root, "environments")
    name = environment_for_gpu(environments)
    environment = environments.get(name, {})
    environment = {"features": environment} if isinstance(environment, list) else environment
    features = list(environment.get("features", ()))
    offered = document.get(*root, "feature")
    features += [name for name in offered if document.scan.wants(name, document.path) and name not in features]
    for heading in ("workspace", "project"):
        _add_channels(document, (*root, heading))
    # An environment may also have its own tables, as a feature has.
    own = [(*root, "environments", name)] if isinstance(environments.get(name), dict) else []
    default = [] if environment.get("no-default-feature") else [root]
    for keys in (*default, *((*root, "feature", feature) for feature in features), *own):
        _read_feature(document, keys)
    for feature in offered:
        if feature not in features:
            document.leave_out_group((*root, "feature", feature), feature)
    return features


def _read_feature(document: Document, keys: Keys) -> None:
    _add_channels(document, keys)
    selected = {(*keys, "target", name): platforms_selected(name) for name in document.get(*keys, "target")}
    targets = [(target, platforms) for target, platforms in selected.items() if platforms is not None]
    # The entry of the narrowest target replaces the others of its name.
    targets.sort(key=lambda pair: len(pair[1]))
    for table in (*_CONDA_TABLES, "pypi-dependencies"):
        open_platforms: dict[str, frozenset[str]] = {}
        for target, platforms in (*targets, (keys, EVERY_PLATFORM)):
            for name, value in document.take(*target, table).items():
                still_open = open_platforms.get(name, EVERY_PLATFORM)
                open_platforms[name] = still_open - platforms
                with document.scan.with_fields(platforms=still_open & platforms):
                    _add(document, (*target, table), name, as_table(value))
    options = document.get(*keys, "pypi-options")
    document.add_urls(Kind.INDEX, filter(None, (options.get("index-url"), *options.get("extra-index-urls", ()))))
    for name, value in document.take(*keys, "pypi-options", "dependency-overrides").items():
        versions = as_table(value).get("version", "*").lstrip("*")
        add_pip(document.scan, name + versions, document.origin(name, *keys, "pypi-options"), Kind.OVERRIDE)


def _add(document: Document, keys: Keys, name: str, table: dict[str, Any]) -> None:
    scan, origin, versions = document.scan, document.origin(name, *keys), table.get("version", "*")
    if keys[-1] not in _CONDA_TABLES:
        if "index" in table:
            scan.add(Kind.INDEX, table["index"], origin)
        add_entry(scan, name, table, origin)
    elif table.keys() & {"path", "git", "url", "workspace"}:
        scan.add(Kind.UNUSED, name, origin, "it is a conda package that comes from no channel")
    else:
        channel = f"{table['channel']}::" if "channel" in table else ""
        add_conda(scan, f"{channel}{name} {versions.replace(' ', '')} {table.get('build', '')}".strip(), origin)


def _add_channels(document: Document, keys: Keys) -> None:
    for channel in document.get(*keys, "channels"):
        name = channel if isinstance(channel, str) else channel["channel"]
        document.scan.add(Kind.CHANNEL, name, document.origin(name, *keys))
