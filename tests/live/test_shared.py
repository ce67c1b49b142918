"""A real environment, made by one user from a cache that is closed to others, as a member of the group sees it."""

import os

import pytest

from tests.live.conftest import command
from tests.support.exports import run

pytestmark = [pytest.mark.live, pytest.mark.skipif(os.getuid() != 0, reason="only root can act as other users")]
GROUP, MEMBER, STRANGER = 4242, 4243, 4244


def test_the_group_imports_torch_from_bytecode_and_others_cannot(desk, monkeypatch):
    monkeypatch.delenv("GPUENV_COMPILE_BYTECODE")
    os.chown(desk, -1, GROUP)
    desk.chmod(0o2755)
    for words in (("solve", "torchvision", "--gpu", "T4", "--driver", "410.79", "--install"), ("add", "tabulate")):
        result = command(*words, cwd=desk, umask=0o027)
        assert result.returncode == 0, result.stdout + result.stderr
    job = "source .gpuenv/env/activate.sh; python -v -c 'import torchvision, tabulate'; g++ --version"
    options = {"cwd": desk, "env": {"PATH": os.defpath}}
    used = run("bash", "-ec", job, user=MEMBER, group=MEMBER, extra_groups=[GROUP], **options)
    assert used.returncode == 0, used.stderr[-3000:]
    loaded = [line for line in used.stderr.splitlines() if line.startswith("# code object from")]
    assert (len(loaded) > 300, [line for line in loaded if not line.endswith(".pyc'")]) == (True, [])
    refused = run("bash", "-ec", job, user=STRANGER, group=STRANGER, extra_groups=[], **options)
    assert "Permission denied" in refused.stderr
