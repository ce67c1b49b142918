"""`gpuenv solve` and the quick commands, against conda, micromamba, uv and a bare Python.

conda and micromamba solve the conda specs that gpuenv chose, and never its wheels.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import inputs
import yaml
from measure import GPUENV, HEADER, Run, at_commit, compare

from gpuenv.backends.conda.channels import Channels
from gpuenv.backends.conda.config import CondaConfig
from gpuenv.backends.conda.tools import tool_python
from gpuenv.backends.index.pip_config import PipConfig
from gpuenv.lock.file import read_lock
from gpuenv.progress import SILENT

RTX_3080 = ("--gpu", "RTX 3080", "--driver", "550.120")
H100 = ("--gpu", "H100", "--driver", "580.159")
WORKS = ("warm", "new", "cold", "larger", "refusal", "start", "scale", "freeze")


def tool(name: str, *specs: str) -> Path:
    config = CondaConfig.load()
    return tool_python(name, specs, Channels([config.channel("conda-forge")], config), SILENT).with_name(name)


class Bench:
    def __init__(self, folder: Path, times: int, against: str | None) -> None:
        self.against = against
        self.folder, self.times, self.out, self.cache = folder, times, folder / "out", folder / "cache"
        self.variables = {
            "GPUENV_CACHE_DIR": str(self.cache / "gpuenv"),
            "UV_CACHE_DIR": str(self.cache / "uv"),
            "UV_DEFAULT_INDEX": PipConfig.load().index_url,
            "CONDA_PKGS_DIRS": str(self.cache / "pkgs"),
            "MAMBA_ROOT_PREFIX": str(self.cache / "mamba"),
            "XDG_CACHE_HOME": str(self.cache),
            "CONDA_OVERRIDE_CUDA": "12.4",
            "CONDA_OVERRIDE_GLIBC": "2.28",
            # As gpuenv does, on a mirror that gives its index no lifetime.
            "CONDA_LOCAL_REPODATA_TTL": "600",
            "CONDA_NOTIFY_OUTDATED_CONDA": "false",
            "CONDA_NUMBER_CHANNEL_NOTICES": "0",
            "PYTHONDONTWRITEBYTECODE": "",
        }

    def solve(self, label: str, *arguments: str, code: int = 0) -> Run:
        """Each run starts with no earlier lock."""
        command = [GPUENV, "solve", *arguments, "-o", str(self.out)]
        return Run(label, [command], self.variables, lambda: shutil.rmtree(self.out, ignore_errors=True), code)

    def compare(self, work: str, runs: list[Run], times: int, *, warm_up: bool = True) -> None:
        """Compare the first run with the others, or with itself at the commit of --against."""
        compare(work, [runs[0], at_commit(runs[0], self.against)] if self.against else runs, times, warm_up=warm_up)

    def once(self, run: Run) -> None:
        run.prepare()
        subprocess.run(run.commands[0], env={**os.environ, **run.variables}, check=True, capture_output=True)

    def with_conda(self, *arguments: str) -> list[Run]:
        ours = self.solve(f"`{' '.join(['gpuenv solve', *arguments])}`", *RTX_3080, *arguments)
        if self.against:
            return [ours]
        self.once(ours)
        specs = [
            s for s in yaml.safe_load((self.out / "environment.yml").read_text())["dependencies"] if isinstance(s, str)
        ]
        create = [
            "create",
            "--dry-run",
            "--yes",
            "-p",
            str(self.folder / "env"),
            "--override-channels",
            "-c",
            "conda-forge",
            *specs,
        ]
        conda = tool("conda", "conda >=24.11", "conda-libmamba-solver", "python 3.12.*")
        return [
            ours,
            Run("`conda create --dry-run`", [[conda, *create, "--solver=libmamba"]], self.variables),
            Run("`micromamba create --dry-run`", [[tool("micromamba", "micromamba"), *create]], self.variables),
        ]

    def warm(self) -> None:
        self.compare("Warm solve", self.with_conda(), self.times)
        self.compare("Warm solve, torch from conda", self.with_conda("--source", "conda"), self.times)

    def _afresh(self, run: Run, *folders: Path) -> Run:
        """Return the run with these folders deleted before each time, as well as the earlier lock."""

        def prepare() -> None:
            for folder in (*folders, self.out):
                shutil.rmtree(folder, ignore_errors=True)

        return replace(run, prepare=prepare)

    def new(self) -> None:
        ours, *peers = self.with_conda()
        ours = self._afresh(ours, self.cache / "gpuenv" / "answers")
        self.compare("Nothing remembered, indexes cached", [ours, *peers[1:]], self.times)

    def cold(self) -> None:
        runs = [self._afresh(run, self.cache) for run in self.with_conda()]
        self.compare("Cold solve", runs, self.times, warm_up=False)

    def larger(self) -> None:
        factors = (10, 1)
        with inputs.larger_channels(self.folder / "channels", factors) as aliases:
            for work, deleted, times in (
                ("cold", "", min(self.times, 3)),
                ("nothing remembered", "answers", self.times),
            ):
                runs = []
                for factor, alias in zip(factors, aliases, strict=True):
                    cache, run = self.folder / f"cache-{factor}", self.solve(f"{factor}x the index", *RTX_3080)
                    variables = self.variables | {"CONDA_CHANNEL_ALIAS": alias, "GPUENV_CACHE_DIR": str(cache)}
                    runs.append(self._afresh(replace(run, variables=variables), cache / deleted))
                self.compare(f"10x the index, {work}", runs, times, warm_up=False)
        for folder in ("channels", "cache-10"):
            shutil.rmtree(self.folder / folder)

    def refusal(self) -> None:
        runs = [
            self.solve("`gpuenv solve torch==1.4.0`", "torch==1.4.0", *RTX_3080, code=1),
            self.solve("`gpuenv solve`", *RTX_3080),
        ]
        self.compare("Refusal, two alternatives", runs, self.times)

    def start(self) -> None:
        # An earlier commit cannot read a later lock format, so it writes the lock that both check.
        solving = self.solve("", *RTX_3080)
        self.once(at_commit(solving, self.against) if self.against else solving)
        log = self.folder / "log"
        log.write_text("RuntimeError: CUDA error: no kernel image is available for execution on the device\n")
        commands = {"--help": [], "detect": [], "check": [str(self.out), *RTX_3080], "explain": [str(log), *RTX_3080]}
        for name, arguments in commands.items():
            ours = Run(f"`gpuenv {name}`", [[GPUENV, name, *arguments]], self.variables, code=int(name == "explain"))
            self.compare("Start", [ours, Run("`python -c pass`", [[sys.executable, "-c", "pass"]])], 3 * self.times)

    def _project(self, name: str, lines: list[str]) -> tuple[str, str]:
        (self.folder / name).write_text("\n".join(lines))
        return "--from", str(self.folder / name)

    def _freeze(self, torch: str, python: str, day: str) -> list[str]:
        return inputs.freeze(self.folder, torch, python, day, 300, {**os.environ, **self.variables})

    def scale(self) -> None:
        fleets = [self.solve(f"{count:,} hosts", *inputs.host_flags(self.folder, count)) for count in (1000, 100)]
        self.compare("10x the hosts", fleets, self.times)
        lines = self._freeze("2.1.2", "3.10", "2024-03-01")
        tenth = [line for line in lines if line.startswith("torch==")] + lines[5::10][:29]
        projects = [self._project(f"{len(part)}.txt", part) for part in (lines, tenth)]
        runs = [
            self.solve(f"{count} pins", *project, *RTX_3080) for count, project in zip((300, 30), projects, strict=True)
        ]
        self.compare("10x the requirements", runs, self.times)

    def freeze(self) -> None:
        cases = {
            "300-line freeze, solved": (self._freeze("2.1.2", "3.10", "2024-03-01"), RTX_3080),
            "300-line freeze, relaxed": (self._freeze("1.12.1", "3.8", "2022-11-01"), H100),
        }
        for work, (lines, machine) in cases.items():
            ours = self.solve("`gpuenv solve --from --relax`", *self._project("freeze.txt", lines), "--relax", *machine)
            self.once(ours)
            lock, final = read_lock(self.out), self.folder / "final.txt"
            final.write_text("".join(f"{wheel.name}=={wheel.version}\n" for wheel in lock.managed_by("pip")))
            command = inputs.uv_compile(final, f"{lock.python}.99")
            peers = [
                Run("`uv pip compile`", [command], self.variables),
                Run("`uv pip compile --offline`", [[*command, "--offline"]], self.variables),
            ]
            self.compare(work, [ours, *peers], min(self.times, 3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=WORKS)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--against", metavar="COMMIT", help="compare with gpuenv at this commit, in place of its peers")
    options = parser.parse_args()
    print(HEADER)
    with tempfile.TemporaryDirectory(prefix="gpuenv-benchmark-") as folder:
        bench = Bench(Path(folder), options.runs, options.against)
        for work in options.only or WORKS:
            getattr(bench, work)()


if __name__ == "__main__":
    main()
