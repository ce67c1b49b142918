"""An install compiles the modules, so that a read-only environment need not do so at every start."""

# ruff: noqa: F811

import os
from pathlib import Path

import pytest

from tests.support.exports import run
from tests.support.faults import PREFIX, SOLVE
from tests.support.installing import installer, micromamba  # noqa: F401
from tests.support.servers.strict_world import world_server  # noqa: F401
from tests.support.servers.world import SITE

FILES = {
    "odd/__init__.py": "def where(): return where.__code__.co_filename\n",
    "odd/na\u00efve module.py": "assert_kept = '\\d'\n",
    "odd/python2.py": "print 'hello'\n",
    "odd/tests/test_odd.py": "",
}


@pytest.fixture(autouse=True)
def default_setting(monkeypatch):
    monkeypatch.delenv("GPUENV_COMPILE_BYTECODE")


def has_bytecode(module):
    """Whether Python, which may write none here, takes the module from a .pyc file."""
    result = run(PREFIX / "bin/python", "-B", "-v", "-c", f"__import__({module!r})")
    assert result.returncode == 0, result.stderr[-2000:]
    loads = [line for line in result.stderr.splitlines() if line.startswith("# code object from")]
    (line,) = (line for line in loads if f"/{module}/__init__.py" in line or f"/{module}/__pycache__/__init__." in line)
    return line.endswith(".pyc'")


def test_both_installers_compile_unless_it_is_switched_off(installer, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("GPUENV_COMPILE_BYTECODE", "False")
        installer.change("six")
    assert not has_bytecode("six")
    assert (installer.install().count("Compiling bytecode"), has_bytecode("six")) == (1, True)
    assert "bytecode" not in installer.install()
    assert "Carried over" not in installer.change("low")
    assert (has_bytecode("low"), has_bytecode("torch")) == (True, True)


def test_a_change_in_place_compiles_what_it_brings(gpuenv, growing, monkeypatch):
    growing.wheel("odd", "1.0", files=FILES)
    gpuenv(*SOLVE, "--install")
    slot = PREFIX.resolve()
    result = gpuenv("add", "odd")
    assert (result.code, result.err.count("bytecode"), has_bytecode("odd")) == (0, 0, True), result.err
    compiled = sorted(path.name.partition(".")[0] for path in (slot / SITE / "odd").rglob("*.pyc*"))
    assert compiled == ["__init__", "na\u00efve module"]
    where = run(PREFIX / "bin/python", "-B", "-c", "import odd; print(odd.where())").stdout.strip()
    assert where == str(slot / SITE / "odd/__init__.py")
    with monkeypatch.context() as patch:
        patch.setenv("GPUENV_COMPILE_BYTECODE", "0")
        gpuenv("add", "six")
    assert not has_bytecode("six")
    gpuenv("install")
    assert (has_bytecode("six"), PREFIX.resolve()) == (True, slot)
    (slot / SITE / "six/__init__.py").write_text("edited = True\n")
    assert not has_bytecode("six")


def test_the_cache_spares_the_compiling_and_is_not_trusted_once_damaged(gpuenv):
    def entries():
        return {path: (path.stat().st_ino, path.read_bytes()) for path in Path("../cache/bytecode").iterdir()}

    gpuenv(*SOLVE, "six", "--install")
    first = entries()
    gpuenv("install", "--force")
    assert (bool(first), entries(), has_bytecode("six")) == (True, first, True)
    for path, (_, content) in first.items():
        path.write_bytes(content[:-5] + b"wrong")
    assert (gpuenv("install", "--force").code, has_bytecode("six")) == (0, True)
    assert not any(content.endswith(b"wrong") for _, content in entries().values())


def test_an_environment_that_could_not_be_compiled_is_installed_with_a_note(gpuenv, growing):
    growing.wheel("odd", "1.0", files={"odd/__init__.py": "", "odd/__pycache__": "a file in the folder's place"})
    result = gpuenv(*SOLVE, "odd", "--install")
    assert (result.code, "Not all bytecode was compiled" in result.err, has_bytecode("odd")) == (0, True, False)
    os.unlink(PREFIX / SITE / "odd/__pycache__")
    assert ("Not all" in gpuenv("install").err, has_bytecode("odd")) == (False, True)
