"""A small file system of a test's own."""

import subprocess

import pytest


class Disk:
    """A real file system in memory, which only the commands that run `under` it see."""

    def __init__(self, folder, holder):
        self.folder = folder
        self.under = ("nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials", "--wd")

    def run(self, *command):
        return subprocess.run([*self.under, *command], capture_output=True, text=True)

    def beside(self, folder):
        """Start the commands in a folder of another file system from now on."""
        self.under += ("env", f"--chdir={folder}")

    def leave(self, kilobytes):
        used = int(self.run("df", "--output=used", "-k", self.folder).stdout.split()[1])
        self.run("mount", "-o", f"remount,size={used + kilobytes}k", self.folder).check_returncode()


@pytest.fixture
def disk(gpuenv, tmp_path, monkeypatch):
    """It holds the cache, and commands start in it."""
    folder = tmp_path / "disk"
    folder.mkdir()
    script = 'mount -t tmpfs -o size=64m none "$0" && cd "$0" && echo ready && read end'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this machine allows no user namespaces")
        monkeypatch.setenv("GPUENV_CACHE_DIR", str(folder / "cache"))
        yield Disk(folder, holder)
