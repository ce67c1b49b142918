"""Telling from its content which kind of file `--host` was given."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterable
from pathlib import Path

from gpuenv.errors import InputError
from gpuenv.files import read_text
from gpuenv.host.inventory import kubernetes, nvidia_smi, slurm
from gpuenv.host.inventory.nodes import Inventory, Node
from gpuenv.host.profile import Host, parse_profile

_COMMANDS = ("gpuenv detect --json", nvidia_smi.COMMAND, slurm.COMMAND, kubernetes.COMMAND)


def read_host_files(paths: Iterable[Path | str]) -> dict[str, Host | Inventory]:
    """Return what each file describes, by its path. Each is read once, so it may be a pipe."""
    return {path: _read(path) for path in dict.fromkeys(map(str, paths))}


def _read(path: str) -> Host | Inventory:
    text = read_text(Path(path), "host file")
    try:
        if text.lstrip().startswith(("{", "[")):
            data = json.loads(text)
            if not kubernetes.is_node_list(data):
                return parse_profile(data, path)
            return _inventory(path, kubernetes.read_nodes(data), kubernetes.DRIVER_ADVICE, kubernetes.COMMAND)
        if slurm.is_sinfo(text):
            return _inventory(path, slurm.read_nodes(text), slurm.DRIVER_ADVICE, slurm.COMMAND)
        if nvidia_smi.is_query(text):
            return _inventory(path, nvidia_smi.read_nodes(text), nvidia_smi.DRIVER_ADVICE, nvidia_smi.COMMAND)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}, {error}") from error
    fault = "is not a list of GPUs" if text.strip() else "is empty"
    raise InputError("\n  ".join([f"{path} {fault}. --host reads the output of any of these:", *_COMMANDS]))


def _inventory(path: str, nodes: Iterable[Node], driver_advice: str, command: str) -> Inventory:
    if not (found := tuple(nodes)):
        raise InputError(f"{path} lists no NVIDIA GPU. If the machines have any, this shows them: {command}")
    return Inventory(path, found, driver_advice)
