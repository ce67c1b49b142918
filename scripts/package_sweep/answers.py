"""Asking gpuenv through its command line, and reading its lock as plain YAML."""

from __future__ import annotations

import json
import re
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from .archives import Archive
from .judge import is_nvidia_without_family

GPU_DEPENDENCIES = {"__cuda", "cuda-version", "cudatoolkit", "pytorch", "libtorch"}


@dataclass(frozen=True)
class Answer:
    code: int
    seconds: float
    output: str
    errors: str
    folder: Path

    @property
    def report(self) -> dict[str, Any]:
        return dict(json.loads(self.output))

    def locked(self) -> list[tuple[Archive, bool]]:
        """Return each file of the lock, and whether the judge is to look into it."""
        found = []
        for entry in yaml.load((self.folder / "conda-lock.yml").read_bytes(), yaml.CSafeLoader)["package"]:
            archive = Archive(entry["name"], entry["version"], entry["url"], entry["hash"]["sha256"])
            for_gpu = is_nvidia_without_family(archive) or bool(GPU_DEPENDENCIES & set(entry["dependencies"]))
            found.append((archive, for_gpu if archive.is_conda else archive.may_hold_libraries))
        return found


def solve(program: str, arguments: Sequence[str], answers: Path) -> Answer:
    """Run `gpuenv solve` in a new folder under `answers`. If that request is there already, return its answer."""
    folder = answers / re.sub(r"[^\w.=<>]+", "-", " ".join(arguments))
    record = folder / "answer.json"
    if not record.exists():
        folder.mkdir(parents=True, exist_ok=True)
        start = time.monotonic()
        result = subprocess.run([program, "solve", *arguments], cwd=folder, capture_output=True, text=True)
        seconds = time.monotonic() - start
        record.write_text(
            json.dumps(
                {"code": result.returncode, "seconds": seconds, "output": result.stdout, "errors": result.stderr}
            )
        )
    return Answer(**json.loads(record.read_text()), folder=folder)
