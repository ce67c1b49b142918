"""An install that must not go on: an outdated lock, a failed post-link script, a signal, and a disk without locks."""

# ruff: noqa: F811

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.exports import run
from tests.support.faults import GPUENV, PREFIX, SOLVE, imports, slots
from tests.support.gpu.binaries import library
from tests.support.installing import installer, micromamba  # noqa: F401
from tests.support.no_flock import without_flock
from tests.support.servers.server import STALL
from tests.support.servers.strict_world import publish_channel, world_server  # noqa: F401
from tests.support.servers.world import extension_source


def test_a_lock_that_its_project_has_outdated_is_not_installed(gpuenv):
    Path("requirements.txt").write_text("torch\n")
    assert gpuenv(*SOLVE, "--from", "requirements.txt", "--install").code == 0
    Path("requirements.txt").write_text("torch\nsix\n")
    result = gpuenv("install")
    assert (result.code, result.out, "requirements.txt has changed" in result.err) == (1, "", True)
    assert "Already installed" in gpuenv("install", "--frozen").out


def test_a_script_that_its_lock_has_outdated_installs_nothing(gpuenv, world):
    gpuenv(*SOLVE)
    gpuenv("export", "script", "-o", "setup.sh")
    gpuenv(*SOLVE, "six")
    world.requests.clear()
    result = run("bash", "setup.sh")
    assert (result.returncode, "gpuenv export script" in result.stderr, world.requests) == (1, True, [])
    world.faults = {".": 404}
    assert "Cannot download" in run("bash", "setup.sh", "--frozen").stderr


@pytest.mark.parametrize("ending", ["exit 3", "false"])
def test_a_failed_post_link_script_fails_the_install(installer, tmp_path, ending):
    good = {"bin/.good-post-link.sh": 'echo made > "$PREFIX/made-by-good"\n'}
    bad = {"bin/.bad-post-link.sh": f"{ending}\n"}
    channel = publish_channel(tmp_path / "channel", {"good": good, "bad": bad})
    installer.change("conda:good", *channel)
    first = PREFIX.resolve()
    installer.solve("conda:bad", *channel)
    code, said = installer.attempt()
    assert (code, "post-link script of bad" in said, slots()) == (4, True, [first]), said
    # What a script made is the package's, and not the user's.
    installer.change(*channel)
    assert ((first / "made-by-good").exists(), (PREFIX / "made-by-good").exists()) == (True, False)


# Like ninja, it gives the compiler a process group of its own.
SLOW_BUILD = """
def build_wheel(*arguments, **options):
    import subprocess
    script = 'trap "" TERM; echo $$ > "$0.draft"; mv "$0.draft" "$0"; exec sleep 100'
    subprocess.run(["sh", "-c", script, COMPILER_PID], start_new_session=True)
"""


def is_running(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "(zombie)" not in status.read_text()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=["term", "hangup"])
def test_a_signal_ends_the_compilers(installer, tmp_path, number):
    Path("ops").mkdir()
    for name, content in extension_source("ops", "1.0").items():
        Path("ops", name).write_bytes(content.encode() if isinstance(content, str) else content)
    installer.solve("--build", "./ops")
    record = tmp_path / "compiler"
    with Path("ops/backend.py").open("a") as backend:
        backend.write(f"{SLOW_BUILD}\nCOMPILER_PID = {str(record)!r}\n")
    # The reader of its output is a child that it did not start, and must be left to finish.
    logged = ["bash", "-c", 'exec "$@" 2> >(cat; echo > whole-log)', "bash", *installer.command()]
    # The tests themselves may run under nohup.
    with subprocess.Popen(
        logged, stdout=subprocess.PIPE, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    ) as process:
        while not record.exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(number)
        process.communicate(timeout=30)
    compiler = int(record.read_text())
    if survived := is_running(compiler):
        os.kill(compiler, signal.SIGKILL)
    assert (survived, process.returncode, slots(), Path("whole-log").exists()) == (False, -number, [], True)


@pytest.mark.parametrize("error", ["ENOSYS", "ENOLCK"])
def test_a_cache_without_locks_is_named_with_the_way_out(gpuenv, tmp_path, error):
    gpuenv(*SOLVE)
    for command in ((*SOLVE, "six"), ("install",)):
        result = run(*without_flock(error), *GPUENV, *command)
        assert (result.returncode, f"{tmp_path}/cache" in result.stderr) == (4, True), result.stderr
        assert ("no file locks" in result.stderr, "GPUENV_CACHE_DIR" in result.stderr) == (True, True), result.stderr


# A stand-in for a project on Lustre or NFS without locks, with the cache on another disk.
NO_FLOCK_IN_PROJECT = """
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
int flock(int descriptor, int operation) {
    char link[64], path[4096] = {0};
    sprintf(link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/project/")) return errno = ENOLCK, -1;
    return syscall(SYS_flock, descriptor, operation);
}
"""


def test_in_a_project_without_locks_two_installs_still_take_turns(installer, world, tmp_path):
    installer.solve()
    (tmp_path / "no-flock.so").write_bytes(library(source=NO_FLOCK_IN_PROJECT))
    command = ["env", f"LD_PRELOAD={tmp_path}/no-flock.so", *installer.command()]
    world.faults = {"/python-3": STALL}
    with subprocess.Popen(command) as first:
        assert world.struck.wait(30)
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as second:
            waited = any("Waiting for another install" in line for line in second.stderr)
            world.mend(resume=True)
            second.communicate()
    assert (waited, first.returncode, second.returncode, len(slots()), imports("torch")) == (True, 0, 0, 1, True)
    # A killed install leaves its mark.
    (PREFIX.resolve().parent / "lock.holder").symlink_to(f"{os.uname().nodename} {first.pid}")
    assert run(*command).returncode == 0
