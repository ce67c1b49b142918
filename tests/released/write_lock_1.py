"""How lock-1 and the host profile were made. A stored lock is never written again, but a kind may be added.

RELEASED_GPUENV=/checkout/of/a53adf0/.venv/bin/gpuenv pytest tests/released/write_lock_1.py
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.conftest import RTX_3080
from tests.support import released

FLEET = ("--gpu", "T4", "--gpu", "A100", "--driver", "535.104.05", "--host", released.RELEASED / "host-1.json")
COMMIT = "353329db1cd12abd01267d6945783b2e03e10ad1"
PROJECT = {
    "requirements.txt": "-r requirements/base.txt\n-c requirements/constraints.txt\ntorchvision\nyaml\n",
    "requirements/base.txt": "torch==1.4.0\ntrainer\n",
    "requirements/constraints.txt": "pillow<11\n",
}
KINDS = {
    "project": (["--from", "."], {"requirements.txt": "# For training.\ntorch==2.10.0\ntorchvision\nnumpy<2\n"}),
    "relaxed-project": (["--from", ".", "--relax"], PROJECT),
    "fleet": (["torch", "torchvision"], {}),
    "tensorflow": (["tensorflow"], {}),
    "add-on": (["torch", "torch-scatter"], {}),
    "apex": (["torch", "apex"], {}),
    "git": (
        ["--from", ".", "--project-sources"],
        {"requirements.txt": f"torch\noldie @ git+http://localhost/git/released.git@{COMMIT}\n"},
    ),
    "added-add-on": (["graphs"], {}),
    "added-torch": (["trainer"], {}),
    "conda": (["torch", "conda:ffmpeg", "six", "--source", "conda"], {}),
}


def run(*arguments):
    result = subprocess.run([os.environ["RELEASED_GPUENV"], *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_write_the_host_profile(world, machine):
    path = released.RELEASED / "host-1.json"
    if path.exists():
        pytest.skip("It is stored already.")
    machine.nvml()
    path.write_text(run("detect", "--json"))
    assert "RTX 3080" in path.read_text()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if not (released.LOCKS / kind).exists()])
def test_write_a_lock(gpuenv, world, monkeypatch, tmp_path, kind):
    arguments, files = KINDS[kind]
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    for name, value in released.serve_repository(world).items():
        monkeypatch.setenv(name, value)
    run("solve", *arguments, *(FLEET if kind == "fleet" else RTX_3080), "--python", released.LOCKED_PYTHON)

    shutil.copytree(".", released.LOCKS / kind)
    for name in released.WRITTEN:
        text = Path(name).read_text()
        for stored, written in released.HOSTS.items():
            text = text.replace(written, stored)
        (released.LOCKS / kind / name).write_text(text)

    copy = tmp_path / "copy"
    released.restore(kind, copy)
    released.take_hashes_from(world, copy / "conda-lock.yml")
    assert [(copy / name).read_text() for name in released.WRITTEN] == [Path(n).read_text() for n in released.WRITTEN]
