"""`gpuenv cache`, on real installs from the loopback world."""

# ruff: noqa: F811

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import gpuenv as package
from gpuenv.backends.cache import having_cache_alone
from gpuenv.install.slots import Slots
from gpuenv.progress import SILENT
from gpuenv.runtime.setup import removal
from gpuenv.storage.cached import PLACES
from tests.conftest import RTX_3080
from tests.support.faults import PREFIX, imports, slots, start
from tests.support.installing import Installer, add_wheel, installer, micromamba  # noqa: F401
from tests.support.servers.strict_world import world_server  # noqa: F401


@pytest.fixture
def cache(world, tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def installing(gpuenv):
    return Installer(gpuenv, "install")


@pytest.fixture
def old(installing):
    """The slot of an environment with pillow, which one with six has replaced."""
    installing.change("pillow")
    first = PREFIX.resolve()
    installing.solve("six")
    installing.install("--force")
    return first


def files_below(folder):
    return {path for path in folder.rglob("*") if not path.is_dir()}


def cached_wheels(cache):
    return {path.name.partition("-")[0] for path in cache.glob("uv/*/*/*.dist-info") if "stub" not in path.name}


def disk_usage(*folders):
    total = subprocess.run(["du", "-scB1", *folders], capture_output=True, text=True, check=True).stdout
    return int(total.split()[-2])


def test_prune_frees_what_it_says_and_keeps_what_the_current_environment_has(gpuenv, installing, old, cache, world):
    before, files = disk_usage(cache, ".gpuenv"), files_below(cache.parent)
    info, planned = gpuenv("cache", "info", "--json").json, gpuenv("cache", "prune", "--dry-run", "--json").json
    assert {each["path"]: each["state"] for each in info["environments"]} == {
        str(old): "replaced",
        str(PREFIX.resolve()): "current",
    }
    assert 0.9 * before < info["size"] <= before
    assert files_below(cache.parent) == files
    assert {"pillow", "six"} <= cached_wheels(cache)

    done = gpuenv("cache", "prune", "--json").json
    assert done == planned | {"dry_run": False}
    assert done["size"] == info["prune_frees"] == before - disk_usage(cache, ".gpuenv")
    assert (done["environments"], slots()) == ([str(old)], [PREFIX.resolve()])
    assert {"pillow", "six"} & cached_wheels(cache) == {"six"}
    assert gpuenv("cache", "prune").out == "Freed 0.0 MB.\n"
    world.reset()
    installing.install("--force", "--offline")
    assert (imports("torch, six"), world.requests) == (True, [])
    installing.change("pillow")
    assert imports("pillow")


def test_clean_leaves_the_environment_whole_and_the_next_install_fetches_again(gpuenv, installer, cache, monkeypatch):
    monkeypatch.setenv("STANDIN_BUILDS", os.devnull)
    # With these, the installers would by themselves fill the environment with symbolic links into the cache.
    monkeypatch.setenv("MAMBA_ALWAYS_SOFTLINK", "true")
    monkeypatch.setenv("UV_LINK_MODE", "symlink")
    monkeypatch.setenv("GPUENV_COMPILE_BYTECODE", "1")
    installer.change("six", "torch-scatter")
    kinds = {part["kind"] for part in gpuenv("cache", "info", "--json").json["contents"]}
    assert {"conda packages", "sources", "built add-ons", "bytecode", "indexes"} <= kinds
    files, before = files_below(PREFIX.resolve()), disk_usage(cache)
    assert [path for path in files if path.resolve().is_relative_to(cache)] == []
    assert gpuenv("cache", "clean").code == 0
    assert sum(path.lstat().st_size for path in files_below(cache)) < before / 100
    assert "and it is empty" in gpuenv("cache", "info").out
    assert (files_below(PREFIX.resolve()), imports("torch, six, torch_scatter")) == (files, True)
    installer.install("--force")
    assert imports("torch, six, torch_scatter")


def test_another_projects_environments_are_found_from_anywhere(gpuenv, installer, cache, monkeypatch, tmp_path):
    installer.change("conda:ffmpeg")
    first = PREFIX.resolve()
    installer.change("six")
    current = PREFIX.resolve()
    monkeypatch.chdir(tmp_path / "home")
    assert f"Deleted the old environment {first}" in gpuenv("cache", "prune").out
    assert (first.exists(), imports("six", current)) == (False, True)
    assert ([*cache.glob("**/ffmpeg-*")], bool([*cache.glob("**/ninja-*")])) == ([], True)


def test_an_environment_that_a_job_uses_stays_with_its_packages(gpuenv, old, cache):
    code = "print(flush=True); input(); import pillow"
    with subprocess.Popen([old / "bin/python", "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        assert f"still in use by process {job.pid}" in gpuenv("cache", "prune", "--force").out
        assert "pillow" in cached_wheels(cache)
        assert gpuenv("cache", "clean", "--force", "--json").json["environments"] == []
        job.communicate(b"\n")
    assert job.returncode == 0
    assert gpuenv("cache", "prune", "--json").json["environments"] == [str(old)]


def test_on_a_shared_disk_an_old_environment_stays(gpuenv, old, monkeypatch, tmp_path):
    """The mount table is a stand-in for that of a cluster."""
    (tmp_path / "mounts").write_text(f"server:/home {tmp_path} nfs4 rw 0 0\n")
    monkeypatch.setattr(removal, "MOUNTS", tmp_path / "mounts")
    assert "a job on another machine" in gpuenv("cache", "clean").out
    PREFIX.unlink()
    assert gpuenv("cache", "clean", "--force").out.count("a job on another machine") == 2
    assert len(slots()) == 2


def test_another_users_environments_stay(gpuenv, old, cache, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: old.stat().st_uid + 1)
    assert "another user's" in gpuenv("cache", "prune", "--force").out
    assert (imports("pillow", old), "pillow" in cached_wheels(cache)) == (True, True)


def test_the_users_files_stay_in_an_environment_whose_project_is_gone(gpuenv, installing, tmp_path):
    prefix = tmp_path / "my work" / "env"
    installing.solve()
    installing.install("-p", prefix)
    slot = prefix.resolve()
    (slot / "results.csv").write_text("1")
    shutil.rmtree(prefix.parent)
    shutil.rmtree(tmp_path / "cache")
    assert "pass --force" in gpuenv("cache", "clean").out
    assert imports("torch", slot)
    assert "results.csv" in gpuenv("cache", "prune", "--force").out
    assert files_below(slot) == {slot / "results.csv"}


def test_a_package_installed_by_hand_stays_unless_the_current_environment_has_it(gpuenv, installing):
    installing.change()
    add_wheel("extra")
    first = PREFIX.resolve()
    installing.install("--force")
    assert "only the files that gpuenv did not put there" in gpuenv("cache", "prune").out
    assert files_below(first)
    assert all("extra" in str(path.relative_to(first)) for path in files_below(first))


def test_a_package_stays_while_an_unknown_environment_has_links_to_it(gpuenv, old, cache, tmp_path):
    (tmp_path / "elsewhere").hardlink_to(next(cache.glob("uv/*/*/pillow-*.dist-info/METADATA")))
    gpuenv("cache", "prune")
    assert "pillow" in cached_wheels(cache)


def test_nothing_of_the_users_is_deleted_from_a_folder_that_the_cache_shares(gpuenv, installing, cache, tmp_path):
    names = ["notes.txt", "conda/bin/conda", "conda/my-old-env/a", "tools/lint/a", "sources/thesis/a", "built/site/a"]
    names += ["metadata/labels.json", "uv/README", "setup/run.sh", "libraries/libm.so", "pages/index.html"]
    theirs = {*(cache / name for name in names), tmp_path / "data/a", tmp_path / "data/share/gpuenv/conda-lock.yml"}
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    installing.change()
    (cache / "sources/0123456789ab").symlink_to(tmp_path / "data")
    PREFIX.resolve().with_name("0123456789ab-1").symlink_to(tmp_path / "data")
    assert gpuenv("cache", "clean", "--force").code == 0
    assert [path for path in theirs if not path.exists()] == []
    assert cached_wheels(cache) == set()


def test_what_killed_runs_left_is_cleared(gpuenv, installing, cache):
    installing.change()
    unfinished = PREFIX.resolve().with_name("0123456789ab-1")
    leftovers = [unfinished, cache / "gpuenv-bundle-abcd1234", cache / "conda/a-1-0.gpuenv-deleted"]
    for folder in leftovers:
        (folder / "lib").mkdir(parents=True)
    unfinished.with_suffix(".unfinished").touch()
    gpuenv("cache", "prune")
    assert [folder for folder in leftovers if folder.exists()] == []


def test_clean_waits_for_an_install_that_is_under_way(installer, cache, tmp_path):
    """The install is held up by a turn at its PREFIX. This process first gives up its own lock on the cache."""
    installer.solve("six")
    command = installer.command()
    with having_cache_alone(print):
        pass
    with Slots(PREFIX).exclusive(SILENT):
        install = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert any("Waiting for another install" in line for line in install.stdout)
        clean = start("cache", "clean")
        assert "Waiting for the other runs" in clean.stderr.readline()
    output = install.communicate()[0]
    assert (install.returncode, imports("torch, six")) == (0, True), output
    assert "packages from the cache" in clean.communicate()[0]


def test_what_cannot_be_deleted_is_named_and_the_rest_goes(gpuenv, old, cache, monkeypatch):
    """The tests may run as root, whom no permission stops, so the refusal is a stand-in."""
    rename = Path.rename

    def refusing(path, target):
        if path.name.startswith("ninja-"):
            raise PermissionError(13, os.strerror(13))
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", refusing)
    result = gpuenv("cache", "clean")
    assert (result.code, cached_wheels(cache)) == (4, set())
    assert re.search(r"ninja-\S+ could not be deleted: Permission denied", result.err)


def test_bad_arguments_are_named(gpuenv):
    cases = {(): "info", ("purge",): "purge", ("info", "--force"): "--force", ("clean", "-p", "venv"): "at venv"}
    for arguments, cause in cases.items():
        result = gpuenv("cache", *arguments)
        assert (result.code, cause in result.err) == (2, True), result


def test_every_folder_that_the_source_puts_into_the_cache_has_a_place():
    source = "".join(path.read_text() for path in Path(package.__file__).parent.rglob("*.py"))
    folders = set(re.findall(r'\b(?:cache_dir|Entry)\("([\w-]+)"', source))
    assert folders - {place.folder.partition("/")[0] for place in PLACES} == {"turns"}


@pytest.mark.parametrize("command", ["prune", "clean"])
@pytest.mark.parametrize("specs", [("torch", "absent"), ("torch", "high", "--source", "conda")])
def test_a_solve_gives_the_same_answer_afterwards(gpuenv, cache, command, specs):
    def solve():
        for folder in cache.glob("answers"):
            shutil.rmtree(folder)
        result = gpuenv("solve", *specs, *RTX_3080, "--dry-run")
        return result.code, result.out

    before = solve()
    assert list(cache.glob("uv/wheels-v*/**/*.rev")), "uv has kept no record of a stub"
    assert gpuenv("cache", command).code == 0
    assert solve() == before
