"""The paths that an environment shows, and projects that were moved or copied."""

# ruff: noqa: F811

import re
import sys
from pathlib import Path

import pytest

from tests.support.exports import run
from tests.support.faults import PREFIX, SOLVE, imports
from tests.support.installing import (  # noqa: F401
    add_editable,
    add_wheel,
    as_released,
    in_environment,
    installer,
    micromamba,
    python,
    relocate,
)
from tests.support.servers.strict_world import world_server  # noqa: F401

SHOW = """import os, shutil, sys
print(sys.executable, sys.prefix, shutil.which("python"), sep="\\n")
print(*(os.environ[name] for name in ("CONDA_PREFIX", "CUDA_HOME", "CUDACXX", "CXX", "CPATH")), sep="\\n")
"""


@pytest.mark.parametrize("folder", ["plain", "with a space"])
def test_the_paths_that_other_programs_record_outlast_changes_of_the_lock(installer, folder):
    relocate("mv", folder)
    installer.change()
    shown = in_environment("python", "-c", SHOW).stdout.splitlines()
    sourced = run("bash", "-ec", 'source .gpuenv/env/activate.sh; python -c "$0"', SHOW).stdout.splitlines()
    assert (len(shown), sourced) == (8, shown)
    assert [path for path in shown if re.search(r"[0-9a-f]{12}-\d| ", path)] == []
    # A program of a conda package names the real folder in its first line.
    assert python("import sys; print(sys.executable)", PREFIX.resolve()) == shown[0]
    first = PREFIX.resolve()
    installer.change("six")
    assert run(shown[0], "-c", "import six").returncode == 0
    assert "has been replaced" in run(first / "bin/python", "-c", "pass").stderr
    installer.change("low")
    assert run(shown[0], "-c", "import low").returncode == 0


@pytest.mark.parametrize(
    ("how", "name", "released"),
    [("mv", "moved", True), ("mv", "now spaced", False), ("cp -r", "copy", False), ("cp -rL", "zipped", True)],
)
def test_a_project_that_was_moved_or_copied_gets_an_environment_of_its_own(installer, how, name, released):
    installer.change()
    if released:
        as_released()
    add_editable("mine")
    original = relocate(how, name)
    refused = in_environment("python", "-c", "print('ran')")
    assert (refused.returncode, refused.stdout, "moved or copied" in refused.stderr) == (2, "", True), refused.stderr
    if how != "mv":
        assert run("bash", "-c", "source .gpuenv/env/activate.sh && echo active").stdout == ""
    assert "moved or copied" in installer.install()
    assert in_environment("mine-tool").stdout.strip() == str(Path("mine/src/mine/__init__.py").absolute())
    add_wheel("extra")
    assert imports("torch, extra")
    if how != "mv":
        assert (imports("torch, mine", original / PREFIX), imports("extra", original / PREFIX)) == (True, False)


def test_the_programs_of_a_copy_do_not_change_the_original(installer):
    installer.change()
    add_editable("mine")
    relocate("cp -a", "copy")
    for command in (["python", "-m", "pip", "--version"], ["mine-tool"]):
        result = run(PREFIX / "bin" / command[0], *command[1:])
        assert (result.returncode, result.stdout, "gpuenv install" in result.stderr) == (2, "", True), result.stderr


def test_a_project_that_is_reached_through_a_link_is_the_same_project(installer):
    installer.change()
    original = relocate("mv", "elsewhere")
    original.symlink_to(Path.cwd())
    Path("shortcut").symlink_to(PREFIX)
    assert run(sys.executable, "-m", "gpuenv", "run", "-p", "shortcut", "--", "python", "-V").returncode == 0
    assert run("bash", "-c", "source shortcut/activate.sh && echo active").stdout == "active\n"
    first = PREFIX.resolve()
    installer.install()
    assert PREFIX.resolve() == first


def test_run_takes_no_python_program_from_outside(gpuenv, machine):
    gpuenv(*SOLVE, "--install")
    outside = {
        "pip": "#!/bin/sh\necho outside",
        "python3.6": "#!/bin/sh\necho outside",
        "black": f"#!{sys.executable}\nprint('outside')",
        "ninja": "#!/bin/sh\necho outside",
        "srun": "#!/bin/sh\necho outside",
        "mine.py": "#!/usr/bin/env python\nimport torch; print('inside')",
    }
    for name, text in outside.items():
        machine.write(name, text).chmod(0o755)
    (PREFIX / "bin/ninja").write_text("#!/gone/python\n")
    printed = {name: in_environment(name) for name in outside}
    assert {name: (result.returncode, result.stdout.strip()) for name, result in printed.items()} == {
        **dict.fromkeys(("pip", "python3.6", "black", "ninja"), (2, "")),
        "srun": (0, "outside"),
        "mine.py": (0, "inside"),
    }
    assert f"{machine.root}/black" in printed["black"].stderr
    assert in_environment(machine.root / "black").stdout == "outside\n"
