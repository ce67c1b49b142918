"""conda's own solver: that of the user's conda, or of a private one.

conda would load each channel's whole index. So rattler reads the channels, by their shards where they have them, and
conda gets copies that hold only the packages which the specs can lead to.
"""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rattler import RepoDataRecord

from gpuenv.backends.conda.channels import Channels
from gpuenv.backends.conda.tools import tool_python
from gpuenv.backends.problems import CondaProblem, Unsatisfiable, conda_conflict
from gpuenv.errors import ExternalError
from gpuenv.model.names import spec_name
from gpuenv.model.package import Package
from gpuenv.model.urls import local_path
from gpuenv.progress import Progress
from gpuenv.runtime import libmamba


def users_conda_python() -> Path | None:
    """Return the Python of the base environment, which has conda in its `bin` or `condabin`."""
    conda = os.environ.get("CONDA_EXE") or shutil.which("conda")
    python = Path(conda).resolve().parent.parent / "bin" / "python" if conda else None
    return python if python and python.exists() else None


class LibmambaSolver:
    def __init__(self, channels: Channels, progress: Progress) -> None:
        self._channels = channels
        self._progress = progress
        self._users_python = users_conda_python()

    def solve(self, problem: CondaProblem) -> list[Package]:
        connection = self._channels.connection
        records = connection.reachable([spec_name(spec) for spec in problem.specs], problem.platform)
        with tempfile.TemporaryDirectory(prefix="gpuenv-") as name:
            folder = Path(name).resolve()
            copies = {channel: folder / f"channel-{rank}" for rank, channel in enumerate(self._channels.channels)}
            by_path = {copies[connection.channel_of(each)] / each.subdir / each.file_name: each for each in records}
            _write_indexes([copy / sub for copy in copies.values() for sub in (problem.platform, "noarch")], by_path)
            answer = self._answer(problem, [copy.as_uri() for copy in copies.values()], folder)
        if "unsatisfiable" in answer:
            log = answer["unsatisfiable"]
            for channel, copy in reversed(copies.items()):
                log = log.replace(copy.as_uri(), channel.index_url)
            raise Unsatisfiable(conda_conflict(log))
        return [connection.listed(by_path[local_path(url)]).as_package() for url in answer["urls"]]

    def _answer(self, problem: CondaProblem, channels: list[str], folder: Path) -> dict[str, Any]:
        answer = self._users_python and self._ask(self._users_python, problem, channels, folder)
        if not answer:
            self._users_python = None
            known = ">={}.{},<{}.{}".format(*libmamba.OLDEST, *libmamba.TOO_NEW)
            specs = [f"conda {known}", f"conda-libmamba-solver {known}", "python 3.12.*"]
            answer = self._ask(tool_python("conda", specs, self._channels, self._progress), problem, channels, folder)
        if not answer:
            raise ExternalError("conda failed: it has no libmamba solver")
        if "error" in answer:
            raise ExternalError(f"conda failed: {answer['error']}")
        return answer

    def _ask(self, python: Path, problem: CondaProblem, channels: list[str], folder: Path) -> dict[str, Any] | None:
        """Return conda's answer, or None if it has no libmamba solver, or is of a release that gpuenv does not know."""
        self._progress.detail(f"conda-libmamba-solver runs under {python}")
        answer = folder / "answer.json"
        result = subprocess.run(
            [python, "-I", libmamba.__file__, answer],
            input=json.dumps(asdict(problem) | {"channels": channels}),
            env=_environment(problem, folder / "cache"),
            capture_output=True,
            errors="replace",
        )
        if result.returncode == libmamba.NO_LIBMAMBA:
            return None
        if result.returncode:
            return {"error": "\n".join(result.stderr.strip().splitlines()[-3:])}
        return dict(json.loads(answer.read_bytes()))


def _write_indexes(subdirs: Sequence[Path], records: Mapping[Path, RepoDataRecord]) -> None:
    """Write each folder's repodata.json, which lists the records whose paths are in it."""
    indexes: dict[Path, dict[str, dict[str, Any]]] = {
        subdir: {"info": {"subdir": subdir.name}, "packages": {}, "packages.conda": {}} for subdir in subdirs
    }
    for path, record in records.items():
        fields = {key: value for key, value in json.loads(record.to_json()).items() if key not in ("url", "channel")}
        indexes[path.parent]["packages.conda" if path.suffix == ".conda" else "packages"][path.name] = fields
    for subdir, index in indexes.items():
        subdir.mkdir(parents=True)
        (subdir / "repodata.json").write_text(json.dumps(index), encoding="utf-8")


def _environment(problem: CondaProblem, cache: Path) -> dict[str, str]:
    """Return conda's variables, which keep nothing of the user's configuration of it."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("CONDA", "MAMBA"))}
    for name, version, build in problem.virtual:
        variables[f"CONDA_OVERRIDE_{name[2:].upper()}"] = build if name == "__archspec" else version
    settings = {
        "SUBDIR": problem.platform,
        "PKGS_DIRS": cache,
        "CHANNEL_PRIORITY": "flexible",
        "ADD_PIP_AS_PYTHON_DEPENDENCY": False,
        "NOTIFY_OUTDATED_CONDA": False,
        "NUMBER_CHANNEL_NOTICES": 0,
        "QUIET": True,
    }
    return variables | {f"CONDA_{k}": str(v) for k, v in settings.items()}
