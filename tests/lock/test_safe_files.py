"""Files that are too large to read, files that change together, and files of the user's beside gpuenv's."""

import errno
import resource
import subprocess
from pathlib import Path

import pytest

from gpuenv import api
from tests.conftest import RTX_3080
from tests.support.faults import GPUENV


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("huge", ("check", "huge")),
        ("huge", ("check", "/dev/zero")),
        ("huge", ("solve", "--host", "huge")),
        ("huge", ("solve", "--from", "huge", *RTX_3080)),
        ("conda-lock.yml", ("solve", *RTX_3080)),
        ("environment.yml", ("solve", *RTX_3080)),
    ],
)
def test_a_huge_file_is_refused_at_once(gpuenv, name, command):
    with open(name, "wb") as file:
        file.truncate(5 << 30)
    result = subprocess.run(
        [*GPUENV, *command],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30)),
    )
    assert (result.returncode, "limit of" in result.stderr) == (2, True), result.stderr


def test_a_disk_with_room_for_one_file_changes_neither(solved, tmp_path):
    lock = solved("six", *RTX_3080, "-o", ".")
    solved("torch", *RTX_3080)
    before, limits = contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 * len(before["environment.yml"]), limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            api.write_outputs(lock)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents() == before


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("folder", [".", "new"])
def test_a_stop_between_the_two_files_puts_the_first_back(solved, monkeypatch, fault, folder):
    lock = solved("six", *RTX_3080)
    solved("torch", *RTX_3080)
    Path(folder).mkdir(exist_ok=True)
    monkeypatch.chdir(folder)
    before, rename, renamed = contents(), Path.replace, []

    def fail_second(source, target):
        renamed.append(target)
        if len(renamed) == 2:
            raise fault
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", fail_second)
    with pytest.raises(type(fault)):
        api.write_outputs(lock)
    assert contents() == before


def test_a_rewritten_file_keeps_its_permissions(solved):
    solved(*RTX_3080)
    Path("conda-lock.yml").chmod(0o660)
    solved("six", *RTX_3080)
    assert Path("conda-lock.yml").stat().st_mode & 0o777 == 0o660


@pytest.mark.parametrize("kind", ["dockerfile", "apptainer"])
def test_force_replaces_only_the_file_that_was_named(gpuenv, solved, kind):
    solved(*RTX_3080)
    for name in ("Recipe", "setup.sh"):
        Path(name).write_text("mine\n")
    before = contents()
    first = gpuenv("export", kind, "-o", "Recipe")
    assert (first.code, "Recipe" in first.err, "setup.sh" in first.err) == (2, True, True)
    forced = gpuenv("export", kind, "-o", "Recipe", "--force")
    assert (forced.code, contents()) == (2, before)
    assert "gpuenv export script -o setup.sh --force" in forced.err
    assert gpuenv("export", "script", "-o", "setup.sh", "--force").code == 0
    assert gpuenv("export", kind, "-o", "Recipe", "--force").code == 0


def test_solve_names_every_file_that_force_would_replace(gpuenv):
    for name in ("environment.yml", "conda-lock.yml"):
        Path(name).write_text("mine\n")
    result = gpuenv("solve", *RTX_3080)
    assert (result.code, "environment.yml" in result.err, "conda-lock.yml" in result.err) == (2, True, True)
