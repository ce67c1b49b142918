"""conda's own solver: that of the user's conda, or of a private one."""

import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gpuenv.errors import ExternalError
from gpuenv.files import cache_dir
from gpuenv.inside import libmamba
from gpuenv.lock.lock import Package
from gpuenv.progress import Progress
from gpuenv.solve.problems import CondaProblem, Unsatisfiable, dependency_map
from gpuenv.sources.channels import Channels
from gpuenv.sources.tools import tool_python
from gpuenv.sources.urls import redact


def users_conda_python() -> Path | None:
    """The Python of the base environment, which has conda in its `bin` or `condabin`."""
    conda = os.environ.get("CONDA_EXE") or shutil.which("conda")
    python = Path(conda).resolve().parent.parent / "bin" / "python" if conda else None
    return python if python and python.exists() else None


class LibmambaSolver:
    def __init__(self, channels: Channels, progress: Progress) -> None:
        self._channels = channels
        self._progress = progress
        self._users_python = users_conda_python()

    def solve(self, problem: CondaProblem) -> list[Package]:
        answer = self._users_python and self._ask(self._users_python, problem)
        if not answer:
            self._users_python = None
            specs = ["conda >=24.11", "conda-libmamba-solver", "python 3.12.*"]
            answer = self._ask(tool_python("conda", specs, self._channels, self._progress), problem)
        if not answer or "error" in answer:
            raise ExternalError(redact(f"conda failed: {answer['error'] if answer else 'it has no libmamba solver'}"))
        if "unsatisfiable" in answer:
            raise Unsatisfiable("conda", redact(answer["unsatisfiable"]))
        return [self._package(record) for record in answer["records"]]

    def _ask(self, python: Path, problem: CondaProblem) -> dict[str, Any] | None:
        """None means that this conda has no libmamba solver."""
        question = asdict(problem) | {"channels": [channel.fetch_url for channel in self._channels.channels]}
        self._progress.detail(f"conda-libmamba-solver runs under {python}")
        with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
            answer = Path(folder, "answer.json")
            result = subprocess.run(
                [python, "-I", libmamba.__file__, answer],
                input=json.dumps(question),
                env=self._environment(problem),
                capture_output=True,
                errors="replace",
            )
            if result.returncode == libmamba.NO_LIBMAMBA:
                return None
            if result.returncode:
                return {"error": "\n".join(result.stderr.strip().splitlines()[-3:])}
            return dict(json.loads(answer.read_bytes()))

    def _environment(self, problem: CondaProblem) -> dict[str, str]:
        """Only the ways to reach a channel are taken over from the user's configuration."""
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("CONDA", "MAMBA"))}
        for name, version, build in problem.virtual:
            variables[f"CONDA_OVERRIDE_{name[2:].upper()}"] = build if name == "__archspec" else version
        settings = {
            "SUBDIR": problem.platform,
            "PKGS_DIRS": cache_dir("libmamba"),
            "SSL_VERIFY": self._channels.config.ssl_verify,
            "OFFLINE": self._channels.offline,
            "LOCAL_REPODATA_TTL": 600,
            "CHANNEL_PRIORITY": "flexible",
            "ADD_PIP_AS_PYTHON_DEPENDENCY": False,
            "NOTIFY_OUTDATED_CONDA": False,
            "NUMBER_CHANNEL_NOTICES": 0,
            "QUIET": True,
        }
        return variables | self._channels.network_variables() | {f"CONDA_{k}": str(v) for k, v in settings.items()}

    def _package(self, record: dict[str, Any]) -> Package:
        base, subdir, filename = redact(record["url"]).rsplit("/", 2)
        canonical = {redact(channel.fetch_url): channel.url for channel in self._channels.channels}
        return Package(
            name=record["name"],
            version=record["version"],
            manager="conda",
            url=f"{canonical.get(base, base)}/{subdir}/{filename}",
            sha256=record.get("sha256") or "",
            md5=record.get("md5"),
            dependencies=dependency_map(record["depends"]),
            size=record.get("size"),
        )
