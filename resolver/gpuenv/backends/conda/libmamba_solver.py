"""conda's own solver: that of the user's conda, or of a private one."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gpuenv.backends.cache import FRESH_SECONDS, not_cached
from gpuenv.backends.conda.channels import Channels
from gpuenv.backends.conda.records import make_record
from gpuenv.backends.conda.tools import tool_python
from gpuenv.backends.problems import CondaProblem, Unsatisfiable, conda_conflict
from gpuenv.backends.timeouts import TransientError, retries, retrying, timeout
from gpuenv.backends.trust import system_bundle
from gpuenv.credentials import redact
from gpuenv.errors import ExternalError
from gpuenv.files import write_atomically
from gpuenv.model.package import Package
from gpuenv.progress import Progress
from gpuenv.runtime import libmamba
from gpuenv.user_settings import cache_dir


def users_conda_python() -> Path | None:
    """Return the Python of the base environment, which has conda in its `bin` or `condabin`."""
    conda = os.environ.get("CONDA_EXE") or shutil.which("conda")
    python = Path(conda).resolve().parent.parent / "bin" / "python" if conda else None
    return python if python and python.exists() else None


@contextmanager
def _private_cache() -> Iterator[None]:
    """Hide conda's cache from other users, and afterwards remove the credentials that conda has noted there."""
    notes = cache_dir("libmamba", "cache")
    with suppress(PermissionError):
        notes.chmod(0o700)
    try:
        yield
    finally:
        for path in notes.glob("*.info.json"):
            with suppress(FileNotFoundError):
                text = path.read_text(encoding="utf-8", errors="replace")
                if redact(text) != text:
                    write_atomically(path, redact(text))


class LibmambaSolver:
    def __init__(self, channels: Channels, progress: Progress) -> None:
        self._channels = channels
        self._progress = progress
        self._users_python = users_conda_python()

    def solve(self, problem: CondaProblem) -> list[Package]:
        answer = retrying(lambda: self._answer(problem))
        if "unsatisfiable" in answer:
            raise Unsatisfiable(conda_conflict(redact(answer["unsatisfiable"])))
        return [self._channels.connection.listed(make_record(**fields)).as_package() for fields in answer["records"]]

    def _answer(self, problem: CondaProblem) -> dict[str, Any]:
        answer = self._users_python and self._ask(self._users_python, problem)
        if not answer:
            self._users_python = None
            known = ">={}.{},<{}.{}".format(*libmamba.OLDEST, *libmamba.TOO_NEW)
            specs = [f"conda {known}", f"conda-libmamba-solver {known}", "python 3.12.*"]
            answer = self._ask(tool_python("conda", specs, self._channels, self._progress), problem)
        if not answer:
            raise ExternalError("conda failed: it has no libmamba solver")
        if "unread" in answer:
            url = f"{answer['unread']}/repodata.json"
            if self._channels.offline:
                raise not_cached([url])
            raise TransientError(f"conda could not read {url}: it is absent, damaged or not a conda index.")
        if "error" in answer:
            kind = TransientError if answer.get("transient") else ExternalError
            raise kind(f"conda failed: {answer['error']}")
        return answer

    def _ask(self, python: Path, problem: CondaProblem) -> dict[str, Any] | None:
        """Return conda's answer, or None if it has no libmamba solver, or is of a release that gpuenv does not know."""
        question = asdict(problem) | {"channels": [channel.fetch_url for channel in self._channels.channels]}
        self._progress.detail(f"conda-libmamba-solver runs under {python}")
        with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder, _private_cache():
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
        """Return conda's variables. Of the user's configuration they keep only the ways to reach a channel."""
        # The bundles have been weighed already, and requests would let them outrank `ssl_verify`.
        dropped = ("CONDA", "MAMBA", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
        variables = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        verify = self._channels.config.ssl_verify
        for name, version, build in problem.virtual:
            variables[f"CONDA_OVERRIDE_{name[2:].upper()}"] = build if name == "__archspec" else version
        settings = {
            "SUBDIR": problem.platform,
            "PKGS_DIRS": cache_dir("libmamba"),
            "SSL_VERIFY": (system_bundle() or True) if verify is True else verify,
            "OFFLINE": self._channels.offline,
            "LOCAL_REPODATA_TTL": 0 if self._channels.freshness.refresh else FRESH_SECONDS,
            "CHANNEL_PRIORITY": "flexible",
            "ADD_PIP_AS_PYTHON_DEPENDENCY": False,
            "NOTIFY_OUTDATED_CONDA": False,
            "NUMBER_CHANNEL_NOTICES": 0,
            "QUIET": True,
            "REMOTE_CONNECT_TIMEOUT_SECS": timeout(),
            "REMOTE_READ_TIMEOUT_SECS": timeout(),
            "REMOTE_MAX_RETRIES": retries(),
        }
        variables |= self._channels.config.variables(self._channels.channels[0].fetch_url)
        return variables | {f"CONDA_{k}": str(v) for k, v in settings.items()}
