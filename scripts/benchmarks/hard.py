"""Hard requests against a plain solve, and against micromamba and uv.

Warm is the same request again. New is a request with the indexes in the cache and no answer remembered. Each is set
against the plain request in the same state. Cold starts from an empty cache, and is set against micromamba and then
`uv pip compile` of the final set, from empty caches too. For a refusal that set is of its first offer, or else the
plain one. Calls and transfers are counted in one more cold run, through a mirror on loopback, for which uv
gets no head start. `--measure uv` sets two parts of a cold solve against the same peers: the time for which it waits
for uv, and uv by itself on the one question that a case names.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import inputs
import yaml
from commits import gpuenv_at
from hard_cases import CASES, PLAIN, Case
from hard_counts import CALLS, counting_mirror
from hard_waits import RUNS, seconds_waited
from measure import GPUENV, Cost, Run, once
from pip._internal.models.index import PyPI
from solve import Bench, tool

from gpuenv.backends.conda.config import CondaConfig
from gpuenv.backends.index.pip_config import PipConfig
from gpuenv.lock.file import read_lock
from gpuenv.model.machine.tags import MACHINES
from gpuenv.model.names import pypi_name

COLUMNS = {
    "warm": ["Warm, s", "Over plain"],
    "new": ["New, s", "Over plain"],
    "cold": ["Cold, s", "Over micromamba and uv", "Peak, MB"],
    "uv": ["Waiting for uv, over the peers", "One question, over the peers"],
    "counts": ["Runs of uv", "conda solves", "Requests", "MB fetched"],
}


def remove(*folders: Path) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


class Measurer:
    """Measures one gpuenv. Each method that is named in COLUMNS returns those cells of a case's row."""

    def __init__(self, program: str, folder: Path, times: int, clock: str) -> None:
        self.program, self.folder, self.times, self.clock = program, folder, times, clock
        self.out = folder / "out"
        self.kept, self.emptied = (Bench(folder / name, times, None) for name in ("kept", "emptied"))

    def solve(self, case: Case, bench: Bench, *forgotten: Path) -> Run:
        command = [self.program, "solve", *shlex.split(case.arguments), "-o", str(self.out)]
        return Run(case.name, [command], bench.variables, partial(remove, self.out, *forgotten), case.code)

    def cold_solve_through(self, script: str, case: Case, variables: dict[str, str]) -> Run:
        """Return a cold solve with a script of this folder in place of the `gpuenv` program."""
        run = self.solve(case, self.emptied, self.emptied.cache)
        command = [Path(self.program).with_name("python"), Path(__file__).with_name(script), *run.commands[0][1:]]
        return replace(run, commands=[command], variables={**run.variables, **variables})

    def rounds(self, *runs: Run) -> list[list[Cost]]:
        return [[once(run) for run in runs] for _ in range(self.times)]

    def cells(self, rounds: list[list[Cost]]) -> list[str]:
        ours, theirs = (median(getattr(cost, self.clock) for cost in column) for column in zip(*rounds, strict=True))
        return [f"{ours:.2f}", f"{ours / theirs:.1f}x"]

    def over_plain(self, case: Case, *forgotten: Path) -> list[str]:
        for each in (case, PLAIN):
            once(self.solve(each, self.kept))
        return self.cells(self.rounds(*(self.solve(each, self.kept, *forgotten) for each in (case, PLAIN))))

    def warm(self, case: Case) -> list[str]:
        return self.over_plain(case)

    def new(self, case: Case) -> list[str]:
        return self.over_plain(case, self.kept.cache / "gpuenv" / "answers")

    def cold(self, case: Case) -> list[str]:
        rounds = self.rounds(self.solve(case, self.emptied, self.emptied.cache), self.peers(case))
        return [*self.cells(rounds), f"{max(ours.megabytes for ours, _ in rounds):.0f}"]

    def uv(self, case: Case) -> list[str]:
        runs, peers = self.folder / "runs", self.peers(case)
        run = self.cold_solve_through("hard_waits.py", case, {RUNS: str(runs)})
        rounds = []
        for _ in range(self.times):
            runs.write_text("")
            once(run)
            rounds.append((seconds_waited(runs), self.question(case), once(peers).wall))
        waited, alone, theirs = map(median, zip(*rounds, strict=True))
        return [f"{waited / theirs:.1f}x", f"{alone / theirs:.1f}x" if alone else ""]

    def question(self, case: Case) -> float:
        """Return the time that uv takes for the case's question from an empty cache, or 0 if it has none."""
        if not (question := case.question):
            return 0
        (asked := self.folder / "asked.txt").write_text(question.requirement)
        command = [*inputs.uv_compile(asked, question.python, question.platform), "--only-binary=:all:"]
        return once(Run("", [command], self.emptied.variables, partial(remove, self.emptied.cache), case.code)).wall

    def peers(self, case: Case) -> Run:
        """Return micromamba's solve of the conda specs that gpuenv chose, and then uv's of what is locked from PyPI."""
        if case.code:
            asked = [*self.solve(case, self.kept).commands[0], "--json"]
            said = subprocess.run(asked, env=os.environ | self.kept.variables, capture_output=True).stdout
            offers = [each for each in json.loads(said)["alternatives"] if each["solved"]]
            words = next((each["args"] for each in offers if each["command"] == "solve"), None)
            case = Case("", shlex.join(words[: words.index("-o")])) if words else PLAIN
        once(self.solve(case, self.kept))
        lock, final, rest = read_lock(self.out), self.folder / "final.txt", self.folder / "rest.txt"
        wheels = lock.managed_by("pip")
        final.write_text("".join(f"{wheel.name}=={wheel.version}\n" for wheel in wheels))
        # uv passes over what conda supplies, and over the add-ons, whose build code needs torch and nvcc.
        others = {pypi_name(each.name) for each in lock.packages} | {each.name for each in lock.source_builds}
        rest.write_text("".join(f"{name}\n" for name in others - {w.name for w in wheels} if name[0].isalnum()))
        listed = yaml.safe_load((self.out / "environment.yml").read_text())["dependencies"]
        conda: list[str | Path] = [tool("micromamba", "micromamba"), "create", "--dry-run", "--yes", "-p", self.out]
        conda += [f"--platform={lock.platform}", "--override-channels", "-c", "conda-forge"]
        conda += [spec for spec in listed if isinstance(spec, str)]
        uv = inputs.uv_compile(final, f"{lock.python}.99", f"{MACHINES[lock.platform]}-manylinux_2_39")
        uv += [f"--overrides={final}", f"--excludes={rest}"]
        variables = self.emptied.variables | {"CONDA_OVERRIDE_CUDA": "13.9", "CONDA_OVERRIDE_GLIBC": "2.39"}
        return Run("", [conda, uv], variables, partial(remove, self.out, self.emptied.cache))

    def counts(self, case: Case) -> list[str]:
        counts, calls = Counter[str](), self.folder / "calls"
        calls.write_text("")
        forge = CondaConfig.load().channel("conda-forge").fetch_url
        sources = [PipConfig.load().index_url, forge.rpartition("/")[0], f"https://{PyPI.file_storage_domain}"]
        with counting_mirror(sources, counts) as (index, alias, _):
            variables = {"PIP_INDEX_URL": index, "CONDA_CHANNEL_ALIAS": alias, CALLS: str(calls)}
            once(self.cold_solve_through("hard_counts.py", case, variables))
        counts.update(calls.read_text())
        return [*(str(counts[name]) for name in ("u", "c", "requests")), f"{counts['bytes'] / 1e6:.0f}"]


def main(cases: Sequence[Case] = CASES) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=[case.name for case in (PLAIN, *cases)], help="a case")
    parser.add_argument("--measure", action="append", choices=list(COLUMNS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="take CPU time in place of wall time, on a busy machine")
    parser.add_argument("--against", metavar="COMMIT", help="add a row for gpuenv at this commit")
    options = parser.parse_args()
    kinds = options.measure or list(COLUMNS)
    heads = [head for kind in kinds for head in COLUMNS[kind]]
    print(f"| Request | {' | '.join(heads)} |\n|---|{'--:|' * len(heads)}")
    programs = {"": GPUENV} | ({f" at {options.against}": gpuenv_at(options.against)} if options.against else {})
    with tempfile.TemporaryDirectory(prefix="gpuenv-benchmark-") as folder:
        for case in (case for case in (PLAIN, *cases) if case.name in (options.only or [case.name])):
            for number, (label, program) in enumerate(programs.items()):
                with patch.dict(os.environ, case.variables):
                    clock = "cpu" if options.cpu else "wall"
                    measurer = Measurer(program, Path(folder, str(number)), options.runs, clock)
                    measurer.folder.mkdir(exist_ok=True)
                    cells = [cell for kind in kinds for cell in getattr(measurer, kind)(case)]
                print(f"| {case.name}{label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
