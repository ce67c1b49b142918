"""setup.sh and bundles, with real installers, against the loopback world."""

import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest

from gpuenv.backends.conda.config import CondaConfig
from gpuenv.backends.index.downloads import fetch_archive
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import PipConfig
from gpuenv.install.slots import Slots
from gpuenv.progress import SILENT
from gpuenv.tables import settings
from tests.conftest import RTX_3080
from tests.live.conftest import real_conda
from tests.own.conftest import package
from tests.support.bundles import on_node, serving_installer
from tests.support.exports import HOSTILE, bare_path, from_git, run, smi
from tests.support.servers.packages import tarball
from tests.support.servers.repositories import publish_repository
from tests.support.servers.strict_world import world_server  # noqa: F401
from tests.support.servers.world import IN_TREE, PYTHON, SDIST_BACKEND, SITE, extension_source
from tests.support.tools import tool

pytestmark = [pytest.mark.live, pytest.mark.usefixtures("installers", "world", "builds")]
HERE = (*RTX_3080, "--python", PYTHON)
PREFIX = Path(".gpuenv/env")


@pytest.fixture(scope="module")
def installers():
    pin, config = settings("export")["micromamba"], CondaConfig.load()
    url = f"{config.channel('conda-forge').fetch_url}/linux-64/micromamba-{pin['version']}-{pin['build']}.tar.bz2"
    return {
        "micromamba": tool("micromamba", "micromamba") / "micromamba",
        "conda": real_conda(),
        "pinned": fetch_archive(url, pin["sha256"]["linux-64"], Http(PipConfig.load())),
    }


@pytest.fixture
def pinned(installers, world):
    """The world's conda-forge has the pinned micromamba."""
    with serving_installer(world, installers["pinned"].read_bytes()):
        yield


@pytest.fixture
def from_bundle(gpuenv, pinned, world, machine, tmp_path):
    """Exports a bundle, and installs it in another folder with no cache, no home, no curl and no request."""

    def export_and_run(*arguments):
        exported = gpuenv("export", "bundle", "-o", "env.tar")
        assert exported.code == 0, exported.err
        script, bare = on_node("env.tar", tmp_path / "node"), bare_path(tmp_path / "bare")
        for program in ("curl", "bzip2"):
            (bare / program).unlink()
        world.requests.clear()
        variables = {"PATH": f"{machine.root}:{bare}", "PIP_FIND_LINKS": f"{world.url}/simple/six/"}
        again = partial(run, script, env=variables | {"STANDIN_BUILDS": os.environ["STANDIN_BUILDS"]})
        result = again(*arguments)
        assert world.requests == []
        return result, script.parent / PREFIX, again

    return export_and_run


@pytest.fixture
def builds(tmp_path, monkeypatch):
    (tmp_path / "builds").touch()
    monkeypatch.setenv("STANDIN_BUILDS", str(tmp_path / "builds"))
    return lambda: (tmp_path / "builds").read_text().splitlines()


@pytest.fixture
def setup(gpuenv, installers, machine, tmp_path):
    """Exports the lock's script, and runs it with one installer, the stand-in driver and little else on PATH."""

    def export_and_run(*arguments, installer="micromamba", folder="."):
        assert gpuenv("export", "script", folder, "-o", Path(folder, "setup.sh")).code == 0
        bare = tmp_path / installer
        path = f"{machine.root}:{bare if bare.exists() else bare_path(bare, installers[installer], 'flock')}"
        return run(Path(folder, "setup.sh").absolute(), *arguments, env=os.environ | {"PATH": path})

    return export_and_run


def checkout(folder):
    folder.mkdir(parents=True)
    for name, content in extension_source("ops", "1.0").items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def installed(result, code=3):
    """3 says that nothing failed, and that there was no GPU."""
    assert (result.returncode, "Activate it with" in result.stdout) == (code, True), result.stdout + result.stderr
    return result


def contents(prefix):
    """Every file but the installers' own records, with the prefix taken out."""
    link, prefix, found = prefix.absolute(), prefix.resolve(), {}
    for path in prefix.rglob("*"):
        name = str(path.relative_to(prefix))
        if path.is_file() and not any(word in name for word in ("conda-meta", "-info/", "__pycache__", "CACHEDIR")):
            found[name] = path.read_bytes().replace(bytes(prefix), b"SLOT").replace(bytes(link), b"PREFIX")
    # activate.sh names the folder that PREFIX is in, which differs too.
    apart = ("share/gpuenv/generated.json", "share/gpuenv/finished-for.json", ".lock")
    found["activate.sh"] = found["activate.sh"].partition(b"_gpuenv_source()")[2]
    return {name: data for name, data in found.items() if name not in apart}


@pytest.mark.parametrize(
    ("installer", "specs"),
    [
        ("micromamba", ["config", "--source", "pip"]),
        ("conda", ["pinned", "--source", "conda"]),
        ("micromamba", ["tensorflow"]),
    ],
)
def test_it_makes_the_environment_that_install_makes(gpuenv, solved, setup, machine, installer, specs):
    solved(*HERE, *specs)
    machine.nvml("580.95", "NVIDIA H100:9.0")
    machine.smi(smi("580.95", "NVIDIA H100:9.0", "NVIDIA H100:9.0"))
    # The driver has a GPU, and the world's frameworks find none.
    result = installed(setup(installer=installer), 1)
    assert (f"with {installer}" in result.stderr, result.stderr.count("runs on the H100")) == (True, 1)
    assert gpuenv("install", "-p", "own").code == 0
    assert contents(PREFIX) == contents(Path("own"))
    verified = gpuenv("verify")
    assert (result.returncode, result.stdout.partition("\n\nInstalled")[0]) == (verified.code, verified.out.strip())
    assert "Already installed" in gpuenv("install").out


def test_a_second_run_changes_nothing_until_a_package_is_replaced(gpuenv, setup, world):
    gpuenv("solve", *HERE, "-o", HOSTILE)
    installed(setup(folder=HOSTILE))
    link = Path(HOSTILE, PREFIX)
    first = link.resolve()
    world.requests.clear()
    (link / SITE / "added-1.0.dist-info").mkdir()
    assert "installed already" in installed(setup("--compile-only", folder=HOSTILE), 0).stderr
    assert (link.resolve(), world.requests, " " in str(first)) == (first, [], False)
    shutil.rmtree(link / SITE / "torch-2.10.0.dist-info")
    assert "made anew" in installed(setup(folder=HOSTILE)).stderr
    assert ((link / SITE / "torch-2.10.0.dist-info").exists(), list(Path().rglob("PWNED"))) == (True, [])


@pytest.mark.parametrize(("spec", "pattern"), [("six", r"six-.*whl$"), ("conda:ffmpeg", r"ffmpeg-.*bz2$")])
def test_a_wrong_hash_leaves_the_last_good_environment(gpuenv, solved, setup, world, spec, pattern):
    solved(*HERE, "--install")
    good = PREFIX.resolve()
    solved(*HERE, spec)
    world.tampered = pattern
    result = setup()
    assert (result.returncode, "hash" in result.stderr.lower()) == (4, True), result.stderr
    assert [path for path in good.parent.iterdir() if path.is_dir()] == [good] == [PREFIX.resolve()]


def test_the_real_binary_is_checked_when_the_catalog_only_guessed(solved, setup, world, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"{world.url}/future")
    solved("--gpu", "T4", "--python", PYTHON)
    result = setup()
    assert (result.returncode, os.path.lexists(PREFIX)) == (1, False)
    assert "has no code for the Tesla T4 (sm_75): it holds sm_80 sm_90" in result.stderr


def test_the_pinned_micromamba_takes_over_from_an_installer_that_fails(solved, setup, machine, pinned):
    solved(*HERE)
    machine.write("micromamba", "#!/bin/sh\nexit 1\n").chmod(0o755)
    assert "the pinned micromamba takes over" in installed(setup()).stderr


def test_a_package_from_git(solved, setup, machine, world, tmp_path):
    solved(*HERE, *from_git(tmp_path / "repository"))
    world.requests.clear()
    assert ("needs git" in setup().stderr, world.requests) == (True, [])
    (machine.root / "git").symlink_to(shutil.which("git"))
    installed(setup())
    assert (PREFIX / SITE / "oldie.py").exists()


def test_a_run_waits_for_another_install(gpuenv, solved, installers, tmp_path):
    solved(*HERE)
    gpuenv("export", "script", "-o", "setup.sh")
    variables = os.environ | {"PATH": str(bare_path(tmp_path / "bare", installers["micromamba"], "flock"))}
    with Slots(PREFIX).exclusive(SILENT):
        process = subprocess.Popen(["./setup.sh"], env=variables, stderr=subprocess.PIPE, text=True)
        assert any("Waiting for another install" in line for line in process.stderr)
        assert not os.path.lexists(PREFIX)
    process.communicate(timeout=300)
    assert (process.returncode, PREFIX.exists()) == (3, True)


def test_force_moves_a_prefix_of_other_origin_aside(solved, setup):
    solved(*HERE)
    checkout(Path("mine"))
    installed(setup("-p", "mine", "--force"))
    assert (Path("mine.before-gpuenv-1/kernel.cu").exists(), Path("mine/bin/python").exists()) == (True, True)


def test_a_mirrors_credentials_reach_no_output_or_file(solved, setup, world, monkeypatch, tmp_path, builds):
    solved(*HERE, "torch-scatter")
    shutil.rmtree(tmp_path / "cache")
    world.login = "me:hunter2"
    secret = world.url.replace("://", "://me:hunter2@") + "/t/hunter2"
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"{secret}/conda")
    monkeypatch.setenv("PIP_INDEX_URL", f"{secret}/simple")
    world.faults = {r"torch-2.*whl$": 404}
    failed = setup()
    world.faults = {}
    passed = installed(setup())
    assert (failed.returncode, builds()) == (4, ["torch-scatter 2.10.0 8.6"])
    assert "hunter2" not in failed.stdout + failed.stderr + passed.stdout + passed.stderr
    assert [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()] == []


def test_a_folder_is_built_once_and_again_when_it_changes(gpuenv, setup, builds):
    folder = checkout(Path("repo", HOSTILE))
    gpuenv("solve", *HERE, "--build", folder, "-o", "repo")
    shutil.move("repo", "moved")
    for _ in range(2):
        result = installed(setup(folder="moved"))
    assert (builds(), "passed   ops" in result.stdout) == (["ops 2.10.0 8.6"], True)
    Path("moved", HOSTILE, "broken").touch()
    result = setup(folder="moved")
    assert (result.returncode, "kernel.cu(3): error" in result.stderr) == (4, True), result.stderr
    assert Path("moved", PREFIX, SITE, "ops/_C.so").exists()
    (checkout(Path("other")) / "kernel.cu").write_text("// changed")
    installed(setup("--build-from", "OPS=other", folder="moved"))
    assert len(builds()) == 2


def test_it_shares_environments_and_built_add_ons_with_install(gpuenv, solved, setup, builds):
    solved(*HERE, "torch-scatter", "--install")
    assert "installed already" in installed(setup()).stderr
    assert "torch-scatter, built earlier" in installed(setup("-p", "other")).stderr
    assert ("Already installed" in gpuenv("install", "-p", "other").out, len(builds())) == (True, 1)


def test_an_archive_that_leads_outside_its_folder_is_not_built(solved, setup, tmp_path):
    solved(*HERE, "torch-scatter")
    files = extension_source("torch-scatter", "1") | {str(tmp_path / "outside"): "!"}
    Path("source.tar.gz").write_bytes(tarball(files, "w:gz"))
    result = setup("--build-from", "torch-scatter=source.tar.gz")
    assert (result.returncode, "outside its own folder" in result.stderr) == (2, True), result.stderr
    assert not (tmp_path / "outside").exists()


def test_a_bundle_builds_and_clones_nothing(solved, from_bundle, world, builds):
    empty = SDIST_BACKEND.replace("oldie", "loose").replace('"loose.py"', '"loose.txt"')
    files = {"pyproject.toml": IN_TREE, "backend.py": empty, "loose/net.py": "size = 5\n"}
    Path("wanted.txt").write_text(f"loose @ {publish_repository(world, 'loose', files)[0]}\n")
    named = ("oldie", "torch-scatter", "--build", checkout(Path(HOSTILE)))
    solved(*HERE, *named, "--from", "wanted.txt", "--project-sources")
    result, prefix, again = from_bundle()
    assert ("passed   ops" in installed(result).stdout, len(builds())) == (True, 2)
    code = "import loose.net, oldie, ops, torch_scatter; print(loose.net.size)"
    assert run(prefix / "bin/python", "-c", code).stdout == "5\n"
    assert [path for path in prefix.resolve().parent.iterdir() if path.is_dir()] == [prefix.resolve()]
    assert "installed already" in installed(again()).stderr

    good, other = prefix.resolve(), checkout(Path("other"))
    (other / "broken").touch()
    failed = again("--build-from", f"ops={other.absolute()}")
    log = Path(failed.stderr.rpartition("Log: ")[2].strip())
    assert (failed.returncode, "kernel.cu(3)" in log.read_text(), prefix.resolve()) == (4, True, good)
    assert [path for path in log.parents[2].rglob("*") if path.suffix in (".whl", ".bz2")] == []

    os.truncate(prefix.parent.with_name("env.tar"), prefix.parent.with_name("env.tar").stat().st_size // 2)
    before = {path: path.lstat().st_mtime_ns for path in prefix.parent.rglob("*")}
    damaged = again("--force")
    assert (damaged.returncode, "is damaged, cut short" in damaged.stderr) == (2, True)
    assert {path: path.lstat().st_mtime_ns for path in prefix.parent.rglob("*")} == before


def test_the_script_installs_the_project_itself(solved, setup):
    package(more='[project.scripts]\nours = "ours:main"')
    solved("--from", ".", *HERE)
    installed(setup())
    Path("src/ours/__init__.py").write_text("def main(): print('edited')\n")
    assert run(".gpuenv/env/bin/ours").stdout == "edited\n"


def test_a_bundle_takes_the_projects_own_code_from_its_folder(gpuenv, from_bundle):
    Path("net.py").write_text("size = 5\n")
    Path(".env").write_text("TOKEN=hunter2\n")
    assert gpuenv("revive", *HERE, "--no-install").code == 0
    result, prefix, _ = from_bundle()
    assert b"hunter2" not in prefix.parent.with_name("env.tar").read_bytes()
    Path("net.py").unlink()
    prefix.parent.with_name("net.py").write_text("size = 6\n")
    assert run(prefix / "bin/python", "-c", "import net; print(net.size)").stdout == "6\n", result.stderr


def test_an_images_second_layer_adds_the_folders_to_the_environment_of_the_first(solved, setup, builds, world):
    solved(*HERE, "torch-scatter", "--build", checkout(Path(HOSTILE)))
    Path(HOSTILE).rename("later")
    assert "There is no environment" in setup("--only-folders").stderr
    installed(setup("--no-folders"))
    first = PREFIX.resolve()
    world.requests.clear()
    added = setup("--only-folders", "--build-from", "ops=later")
    assert (added.returncode, PREFIX.resolve(), world.requests) == (0, first, []), added.stderr
    assert builds() == ["torch-scatter 2.10.0 8.6", "ops 2.10.0 8.6"]
    verified = setup("--verify").stdout
    assert ("passed   ops" in verified, "torch-scatter" in verified) == (True, True), verified
    solved(*HERE, "six", "--build", "later", "--force")
    assert "from another lock" in setup("--only-folders").stderr
