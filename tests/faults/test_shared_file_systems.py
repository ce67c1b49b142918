"""As on a cluster: several file systems, quotas, users who may only read, and many jobs at once."""

# ruff: noqa: F811

import os
import stat
from contextlib import ExitStack
from pathlib import Path

import pytest

from gpuenv.runtime.setup.hard_links import LARGE_BYTES
from tests.support.disks import disk  # noqa: F401
from tests.support.faults import GPUENV, PREFIX, SOLVE, imports, slots, start
from tests.support.gpu.binaries import library
from tests.support.installing import installer, micromamba  # noqa: F401
from tests.support.servers.strict_world import world_server  # noqa: F401
from tests.support.servers.world import SITE

LARGE = {"large/__init__.py": "", "large/data.bin": os.urandom(LARGE_BYTES) + b"\0"}

# A stand-in for a quota, on a file system that is really full: the error is a quota's, and the room seems endless.
QUOTA = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <sys/statvfs.h>
#define AS_QUOTA(name) long name##_(long a, long b, long c, long d, long e, long f) __asm__(#name); \\
    long name##_(long a, long b, long c, long d, long e, long f) { \\
        long result = ((long (*)())dlsym(RTLD_NEXT, #name))(a, b, c, d, e, f); \\
        if ((int)result < 0 && errno == ENOSPC) errno = EDQUOT; \\
        return result; \\
    }
AS_QUOTA(write) AS_QUOTA(writev) AS_QUOTA(open64) AS_QUOTA(mkdir) AS_QUOTA(sendfile64) AS_QUOTA(copy_file_range)
int statvfs64(const char *path, struct statvfs64 *usage) {
    int result = ((int (*)())dlsym(RTLD_NEXT, "statvfs64"))(path, usage);
    usage->f_blocks = usage->f_bfree = usage->f_bavail = 1L << 30;
    return result;
}
"""


@pytest.fixture
def umask():
    before = os.umask(0o022)
    yield os.umask
    os.umask(before)


def test_an_environment_on_another_file_system_needs_nothing_of_the_cache(disk, growing):
    growing.wheel("large", "1.0", files=LARGE)
    disk.beside(Path.cwd())
    for command in ((*SOLVE, "--install"), ("add", "large"), ("install", "--force", "--offline")):
        result = disk.run(*GPUENV, *command)
        assert (result.returncode, "warning" in result.stderr) == (0, False), result.stderr
    # From outside, the cache cannot be seen.
    assert (imports("torch, large"), len(slots())) == (True, 2)


@pytest.mark.parametrize("limited", ["cache", "environment"])
def test_a_quota_is_named_wherever_it_strikes_and_nothing_is_lost(disk, growing, tmp_path, monkeypatch, limited):
    growing.wheel("large", "1.0", files=LARGE)
    (tmp_path / "quota.so").write_bytes(library(source=QUOTA))
    disk.beside(Path.cwd())
    prefix = disk.folder / "env" if limited == "environment" else PREFIX
    if limited == "environment":
        monkeypatch.setenv("GPUENV_CACHE_DIR", str(tmp_path / "cache"))
    install = ("env", f"LD_PRELOAD={tmp_path}/quota.so", *GPUENV, "install", "-p", prefix)
    for command in ((*GPUENV, *SOLVE), install):
        disk.run(*command).check_returncode()
    # First a change in place, and then a new environment.
    for specs, rooms in ((["large"], (0, 100)), (["--source", "conda"], (0, 12))):
        disk.run(*GPUENV, *SOLVE, *specs).check_returncode()
        for kilobytes in rooms:
            disk.leave(kilobytes)
            result = disk.run(*install)
            assert (result.returncode, "or a quota" in result.stderr) == (4, True), (specs, kilobytes, result.stderr)
            assert imports("torch", prefix, disk.under)
        disk.leave(30_000)
        disk.run(*install).check_returncode()
        assert imports("torch, large" if specs == ["large"] else "torch", prefix, disk.under)


def closed_to_group():
    """The files and folders of the environment that the project's group cannot read, or cannot run as the owner can."""
    group, found = Path().stat().st_gid, []
    for path in (PREFIX.resolve(), *PREFIX.resolve().rglob("*")):
        status = path.lstat()
        allowed = status.st_mode >> 3 if status.st_gid == group else status.st_mode
        if (status.st_mode >> 6) & ~allowed & 0o5:
            found.append(path)
    return found


def test_the_group_can_read_what_came_from_a_private_cache(gpuenv, growing, umask, monkeypatch):
    monkeypatch.delenv("GPUENV_COMPILE_BYTECODE")
    growing.wheel("large", "1.0", files=LARGE)
    umask(0o077)
    gpuenv(*SOLVE, "large", "six", "-o", "../private", "--install")
    assert stat.S_IMODE((Path("../private") / PREFIX / SITE / "six/__init__.py").stat().st_mode) == 0o600
    umask(0o027)
    gpuenv(*SOLVE, "large", "--install")
    assert (closed_to_group(), (PREFIX / SITE / "large/data.bin").stat().st_nlink > 1) == ([], True)
    umask(0o077)
    assert (gpuenv("add", "six").code, len(slots()), closed_to_group()) == (0, 1, [])


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a folder to any group")
def test_a_project_of_another_group_than_the_cache_gets_copies(gpuenv, growing, umask):
    growing.wheel("large", "1.0", files=LARGE)
    os.chown(".", -1, 4242)
    os.chmod(".", 0o2750)
    umask(0o077)
    gpuenv(*SOLVE, "large")
    umask(0o027)
    assert (gpuenv("install").code, closed_to_group()) == (0, [])
    assert {path.stat().st_gid for path in Path("../cache").rglob("data.bin")} == {os.getgid()}


def test_where_it_is_read_only_an_install_only_compares(installer, disk, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUENV_CACHE_DIR", str(tmp_path / "cache"))
    installer.change()
    disk.beside(Path.cwd())
    disk.run("mount", "--bind", "-o", "ro", ".gpuenv", ".gpuenv").check_returncode()
    result = disk.run(*installer.command())
    assert "already" in (result.stdout + result.stderr).lower(), result.stderr
    assert result.returncode == installer.attempt()[0]
    assert disk.run(*GPUENV, "run", "--", "python", "-c", "import torch").returncode == 0
    assert "is read-only for you" in disk.run(*GPUENV, "install", "--force").stderr
    installer.solve("six")
    result = disk.run(*installer.command())
    assert (result.returncode, "is read-only for you" in result.stderr) == (4, True), result.stderr


def test_fifty_jobs_that_start_at_once_install_once(gpuenv, world):
    gpuenv(*SOLVE, "six")
    world.served.clear()
    with ExitStack() as stack:
        jobs = [stack.enter_context(start("install")) for _ in range(50)]
        said = [job.communicate() for job in jobs]
    assert [job.returncode for job in jobs] == [0] * 50, said
    assert sorted(out.split(" in ")[0] for out, _ in said) == ["Already installed"] * 49 + ["Installed"]
    fetched = [path for path in world.served if path.endswith((".bz2", ".whl"))]
    assert (len(slots()), sorted(fetched), imports("torch, six")) == (1, sorted(set(fetched)), True)
