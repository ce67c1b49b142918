"""What commit a53adf0 wrote keeps working. These tests use only the command line, `gpuenv.api` and files."""

import json
import os
import re
from pathlib import Path

import pytest
import yaml

from gpuenv import api
from tests.support import released
from tests.support.faults import imports
from tests.support.servers.packages import tarball
from tests.support.servers.world import PYTHON, extension_source

MODULES = {
    "add-on": "torch, torch_scatter",
    "added-add-on": "torch, graphs, torch_scatter",
    "added-torch": "torch, trainer",
    "apex": "torch, apex",
    "conda": "torch, six",
    "fleet": "torch, torchvision",
    "git": "torch, oldie, six",
    "project": "torch, torchvision, numpy",
    "relaxed-project": "torch, torchvision, trainer, pyyaml",
    "tensorflow": "tensorflow",
}
"""For each stored lock, what its environment must be able to import."""
PROJECTS = ("git", "project", "relaxed-project")
HOST = released.RELEASED / "host-1.json"
FORMATS = {
    "script": "setup.sh",
    "dockerfile": "Dockerfile",
    "apptainer": "gpuenv.def",
    "explicit": "explicit.txt",
    "requirements": "wheels.txt",
    "pylock": "pylock.toml",
    "pixi": "pixi.toml",
    "environment": "environment.yml",
}
APEX_SETUP = """
import os, sys, zipfile
import backend
assert {"--cpp_ext", "--cuda_ext"} <= set(sys.argv)
folder = sys.argv[sys.argv.index("--dist-dir") + 1]
os.makedirs(folder, exist_ok=True)
with zipfile.ZipFile(os.path.join(folder, backend.build_wheel(folder)), "a") as wheel:
    for module in ("amp_C", "fused_layer_norm_cuda"):
        wheel.writestr(module + ".py", "")
"""

each_kind = pytest.mark.parametrize("kind", MODULES)
needs_the_locked_python = pytest.mark.skipif(
    PYTHON != released.LOCKED_PYTHON, reason=f"The locks are for the world of Python {released.LOCKED_PYTHON}."
)


def document():
    return yaml.load(Path("conda-lock.yml").read_text(), yaml.CBaseLoader)


def stored_fact(name):
    """Reads format 1 without gpuenv, so it must be called before the lock is solved again."""
    return json.loads(document()["metadata"]["custom_metadata"][f"gpuenv_{name}"])


def files_in_lock():
    """The URL and hash of each package, from the part of the lock that CEP 37 defines."""
    return {(package["url"], package["hash"]["sha256"]) for package in document()["package"]}


@pytest.fixture
def in_the_world(gpuenv, world, monkeypatch, kind):
    """Puts the stored files into the working folder, ready to be installed from the world."""
    released.restore(kind)
    released.take_hashes_from(world)
    monkeypatch.setenv("STANDIN_BUILDS", os.devnull)
    for name, value in released.serve_repository(world).items():
        monkeypatch.setenv(name, value)


def test_each_stored_lock_is_tested_and_names_only_loopback():
    assert {folder.name for folder in released.LOCKS.iterdir()} == set(MODULES)
    text = "".join(path.read_text() for path in released.LOCKS.rglob("*") if path.is_file())
    assert set(re.findall(r"://([^/]*)", text)) == {"127.0.0.1", "localhost"}


@each_kind
def test_it_opens_with_all_its_packages_and_targets(gpuenv, kind):
    released.restore(kind)
    lock = api.read_lock("conda-lock.yml")
    assert {(package.url, package.sha256) for package in lock.packages} == files_in_lock()
    assert [target.name for target in lock.targets] == [target["name"] for target in stored_fact("targets")]
    assert str(lock.driver) == stored_fact("needs")["driver"]
    assert not any(lock.problems(target) for target in lock.targets)


@each_kind
def test_it_passes_check_on_its_own_machines_and_not_on_too_old_a_driver(gpuenv, kind):
    released.restore(kind)
    for target in stored_fact("targets"):
        result = gpuenv("check", "--gpu", target["name"], "--driver", target["driver"], "--json")
        assert (result.code, result.json["stale"]) == (0, [] if kind in PROJECTS else None), result
    assert gpuenv("check", "--gpu", "T4", "--driver", "418").code == 1


@pytest.mark.parametrize("kind", PROJECTS)
def test_it_is_stale_once_its_project_asks_for_more(gpuenv, kind):
    released.restore(kind)
    with Path("requirements.txt").open("a") as file:
        file.write("low\n")
    result = gpuenv("check", "--host", HOST, "--json")
    assert (result.code, "requirements.txt" in " ".join(result.json["stale"])) == (1, True)


@pytest.mark.parametrize("kind", PROJECTS)
def test_it_is_not_stale_for_files_that_its_release_did_not_read(gpuenv, kind):
    released.restore(kind)
    Path("README.md").write_text("# Install\n\n    pip install low\n")
    Path("setup.py").write_text("setup(install_requires=['high'])")
    assert gpuenv("check", "--host", HOST, "--json").json["stale"] == []


@each_kind
def test_it_exports_in_every_format(gpuenv, kind):
    released.restore(kind)
    texts = {}
    for format, name in FORMATS.items():
        Path("../exports").mkdir(exist_ok=True)
        result = gpuenv("export", format, "-o", Path("../exports", name))
        assert result.code == 0, result
        texts[format] = Path("../exports", name).read_text()
    for package in document()["package"]:
        assert package["hash"]["sha256"] in texts["script"]
        if package["manager"] == "conda":
            assert package["url"] in texts["explicit"]
        else:
            assert package["hash"]["sha256"] in texts["pylock"]
            assert package["name"] in texts["pixi"]
            assert package["name"] in texts["environment"]
            assert package["name"] in texts["requirements"] or package["url"].startswith("git+")
    assert all("setup.sh" in texts[format] for format in ("dockerfile", "apptainer"))


@needs_the_locked_python
@each_kind
def test_it_installs(gpuenv, in_the_world, kind):
    flags = []
    if kind == "apex":
        # apex's own source is not in the world, and needs a real nvcc.
        source = extension_source("apex", "0.1") | {"setup.py": APEX_SETUP}
        Path("../apex.tar.gz").write_bytes(tarball({f"apex/{name}": data for name, data in source.items()}, "w:gz"))
        flags = ["--build-from", "apex=../apex.tar.gz"]
    result = gpuenv("install", *flags)
    assert result.code == 0, result.err
    assert imports(MODULES[kind])


@needs_the_locked_python
@each_kind
def test_it_solves_again_to_the_same_files_for_the_same_request_and_targets(gpuenv, in_the_world, kind):
    files = files_in_lock()
    request, targets, sources = map(stored_fact, ("request", "targets", "source_builds"))
    if kind == "git":
        # A lock cannot allow its own repository, so the user does that once.
        assert gpuenv("solve").code == 2
        assert gpuenv("solve", "--project-sources").code == 0
    result = gpuenv("solve", "--json")
    assert result.code == 0, result
    assert result.json["lock_changes"] == []
    assert files_in_lock() == files
    assert {key: result.json["request"][key] for key in request} == request
    assert [{key: target[key] for key in targets[0]} for target in result.json["targets"]] == targets
    assert [(source["location"], source["sha256"]) for source in result.json["source_builds"]] == [
        (source["location"], source["sha256"]) for source in sources
    ]
    assert gpuenv("check", "--host", HOST).code == 0


@needs_the_locked_python
@pytest.mark.parametrize("kind", ["added-torch"])
def test_it_keeps_its_versions_when_newer_ones_have_been_published(gpuenv, growing, kind):
    released.restore(kind)
    released.take_hashes_from(growing)
    files = files_in_lock()
    growing.wheel("trainer", "2.0", ["torch>=2", "numpy"])
    growing.conda("ninja", "2.0")
    assert (gpuenv("solve").code, files_in_lock()) == (0, files)
    assert (gpuenv("solve", "--upgrade").code, len(files_in_lock() - files)) == (0, 2)


def test_a_released_host_profile_names_the_machine_to_solve_for(gpuenv):
    (target,) = gpuenv("solve", "--host", HOST, "--json").json["targets"]
    assert ("RTX 3080" in target["name"], target["capability"], target["driver"]) == (True, "8.6", "550.120")
