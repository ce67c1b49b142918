"""The measurements of hard.py, for projects: an old export, freezes with bad pins, and two models' requirements."""

from __future__ import annotations

import os
import shlex
import tempfile
from pathlib import Path

import hard
import project_inputs
from hard_cases import Case
from solve import H100, Bench

from gpuenv.backends.index.pip_config import PipConfig


def cases_in(folder: Path, generated_index: str) -> list[Case]:
    def asked(path: Path, *flags: str) -> str:
        return shlex.join(["--from", str(path), *flags, *H100])

    export = project_inputs.conda_export(folder, os.environ | Bench(folder, 1, None).variables)
    freezes = {count: project_inputs.generated_freeze(folder, count) for count in (150, 1500)}
    on_loopback = {"PIP_INDEX_URL": generated_index}
    return [
        Case("export", asked(export, "--relax")),
        Case("export-refused", asked(export), code=1),
        *(
            Case(f"freeze-{count}", asked(path, "--relax", "--python=3.10"), variables=on_loopback)
            for count, path in freezes.items()
        ),
        Case("jax-model", asked(project_inputs.jax_model(folder), "--relax")),
        Case("speech-model", asked(project_inputs.speech_model(folder), "--relax")),
    ]


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(prefix="gpuenv-benchmark-") as scratch,
        project_inputs.generated_index(PipConfig.load().index_url) as index,
    ):
        hard.main(cases_in(Path(scratch), index))
