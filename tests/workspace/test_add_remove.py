"""`gpuenv add` and `gpuenv remove`, with the real solvers and installers on loopback."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from gpuenv import api
from gpuenv.errors import GpuenvError
from gpuenv.lock.file import read_lock
from gpuenv.progress import Progress
from gpuenv.workspace.inputs import Inputs
from tests.conftest import RTX_3080, version_in
from tests.support.faults import PREFIX, SOLVE, imports, start
from tests.support.servers.gpu_world import publish  # noqa: F401
from tests.support.servers.packages import Index
from tests.support.servers.world import IN_TREE, PYTHON

# ruff: noqa: F811

PROJECT = """\
# What we train with.
[project]
name = "ours"
version = "1"
dependencies = [
    "torch",  # the framework
    "low<2",
]

[dependency-groups]
dev = ["pillow"]
"""


@pytest.fixture
def changed(gpuenv):
    """Runs a command that must succeed, and returns the lock."""

    def run(*arguments):
        result = gpuenv(*arguments)
        assert result.code == 0, result.out + result.err
        return read_lock("conda-lock.yml")

    return run


@pytest.fixture
def project(solved):
    Path("pyproject.toml").write_text(PROJECT)
    solved("--from", ".", *RTX_3080, "--python", PYTHON)
    return Path("pyproject.toml")


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def names(lock):
    return {package.name for package in lock.packages}


def publish_failing(server, name):
    source = {"pyproject.toml": IN_TREE, "backend.py": "raise SystemExit('This cannot be built.')"}
    Index(server.root / "simple").add_sdist(name, "1.0", source)


def urls(lock):
    return {package.url for package in lock.packages}


def test_add_keeps_the_request_the_machines_and_every_file(solved, changed, growing):
    before = solved("torch", "low", *RTX_3080, "--strict-driver")
    growing.wheel("low", "3.0")
    after = changed("add", "six")
    assert (names(after) - names(before), urls(before) - urls(after)) == ({"six"}, set())
    assert (after.request.specs, after.request.strict_driver) == ([*before.request.specs, "six"], True)
    assert after.targets == before.targets


def let_a_day_pass(cache):
    for path in (*cache.glob("answers/*"), *cache.glob("pages/*")):
        os.utime(path, (path.stat().st_mtime - 86400,) * 2)


@pytest.mark.parametrize("source", ["pip", "conda"])
def test_a_wheel_is_added_without_condas_index_and_gives_the_lock_of_a_whole_solve(solved, changed, growing, source):
    solved("torch", *RTX_3080, "--source", source)
    let_a_day_pass(growing.cache)
    growing.reset()
    changed("add", "high")
    assert [request for request in growing.requests if "/conda/" in str(request)] == []
    assert any("/simple/high/" in str(request) for request in growing.requests)
    quick = files()
    shutil.rmtree(growing.cache)
    solved()
    assert files() == quick


def test_a_conda_release_that_the_cache_has_not_seen_is_added(solved, changed, growing):
    solved("torch", *RTX_3080, "--source", "conda")
    growing.clock_stopped = True
    (old,) = (package for package in read_lock("conda-lock.yml").packages if package.name == "pytorch")
    depends = [f"{name} {versions}" for name, versions in old.dependencies.items()]
    growing.conda("pytorch", f"{old.version[:-1]}9", build=old.build, depends=depends)
    let_a_day_pass(growing.cache)
    shutil.rmtree(growing.cache / "repodata")
    assert version_in(changed("add", f"torch>{old.version}"), "pytorch") == f"{old.version[:-1]}9"


@pytest.mark.parametrize("spec", ["six", "high", "conda:ffmpeg", "torchvision", "torch-scatter"])
def test_remove_undoes_add(gpuenv, changed, spec):
    gpuenv(*SOLVE)
    before = files()
    assert spec.removeprefix("conda:") in " ".join(changed("add", spec).request.specs)
    changed("remove", spec)
    assert files() == before


def test_add_changes_a_version_and_a_bare_name_changes_none(solved, changed):
    solved("torch", "low", *RTX_3080)
    assert version_in(changed("add", "low<2"), "low") == "1.0"
    assert version_in(changed("add", "low"), "low") == "1.0"


def test_add_moves_what_is_in_its_way_and_says_so(solved, gpuenv):
    solved("torch", "low<2", *RTX_3080)
    solved("torch", "low")
    result = gpuenv("add", "high", "--json")
    assert {"name": "low", "before": "1.0", "after": "2.0"}.items() <= result.json["lock_changes"][-1].items()


def test_the_environment_follows(gpuenv, changed):
    gpuenv(*SOLVE, "--install")
    changed("add", "high")
    assert imports("high, low, torch")
    changed("remove", "high")
    assert (imports("high"), imports("low"), imports("torch")) == (False, False, True)
    changed("add", "low", "--no-install")
    assert not imports("low")


def test_no_environment_is_made_where_there_was_none(gpuenv):
    gpuenv(*SOLVE)
    assert (gpuenv("add", "six").out.endswith("Next: gpuenv install\n"), PREFIX.exists()) == (True, False)


def test_a_failed_install_leaves_the_files_and_the_environment(project, gpuenv, growing):
    growing.wheel("damaged", "1.0")
    assert gpuenv("install").code == 0
    before = files()
    assert gpuenv("solve", "--from", ".", "damaged", "--dry-run").code == 0
    next((growing.folder / "simple/damaged").glob("*.whl")).write_bytes(b"not what the index promised")
    result = gpuenv("add", "damaged")
    assert (result.code, "Nothing was changed." in result.err, files()) == (4, True, before)
    assert imports("torch, low")


def test_a_package_that_cannot_run_is_refused_with_an_offer_that_works(project, gpuenv, changed, publish):
    publish("speech", "1.0", "sm_70 compute_70 @12.2")
    publish("speech", "2.0", "sm_90 @12.2")
    before = files()
    result = gpuenv("add", "speech==2.0")
    said = result.out + result.err
    assert (result.code, "sm_86" in said, "Nothing was changed." in said, files()) == (1, True, True, before)
    offer = shlex.split(next(line for line in said.splitlines() if line.strip().startswith("gpuenv add")))
    assert version_in(changed(*offer[1:]), "speech") == "1.0"
    assert "speech" in project.read_text()


def test_an_offer_that_add_cannot_state_keeps_the_project(project, gpuenv):
    offers = gpuenv("add", "torch>=2.11", "--json").json["alternatives"]
    assert [offers[0]["command"], offers[-1]["command"]] == ["add", "solve"]
    assert {"--from", "torch>=2.11", "--torch-index"} <= set(offers[-1]["args"])
    assert {"low<2", "--relax"}.isdisjoint(offers[-1]["args"])


def test_the_torch_that_gpuenv_added_stays_until_it_is_removed(solved, changed):
    solved("six", *RTX_3080)
    assert changed("add", "low").build_of("torch")
    assert not changed("remove", "torch").build_of("torch")
    assert not changed("add", "pillow").build_of("torch")
    assert changed("add", "torch").build_of("torch")


def test_remove_says_why_a_package_stays(solved, gpuenv):
    solved("torch", "high", "low", *RTX_3080)
    assert "low stays in the lock: high needs it." in gpuenv("remove", "low").err
    again = gpuenv("remove", "low")
    assert (again.code, "low cannot be removed: high needs it." in again.err) == (2, True)


def test_remove_and_why_agree_on_what_a_compiled_add_on_needs(solved, gpuenv):
    solved("torch-sparse", *RTX_3080)
    assert gpuenv("why", "torch-scatter", "--json").json["packages"][0]["needed_by"] == ["torch-sparse"]
    assert "torch-scatter cannot be removed: torch-sparse needs it." in gpuenv("remove", "torch-scatter").err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["add"], "Name a package"),
        (["add", "six>>1"], "six>>1"),
        (["add", "six", "--group", "dev"], "not made from one"),
        (["remove", "absent"], "The lock has no absent"),
        (["remove", "???"], "is not the name of a package"),
        (["remove", "torch"], "nothing to lock"),
    ],
)
def test_bad_input_changes_nothing(gpuenv, arguments, cause):
    gpuenv(*SOLVE)
    before, result = files(), gpuenv(*arguments)
    assert (result.code, cause in result.err, files()) == (2, True, before), result.err


def test_without_a_lock_the_first_command_is_named(gpuenv):
    result = gpuenv("add", "six")
    assert (result.code, "gpuenv solve torch" in result.err, files()) == (2, True, {})


def test_pyproject_is_edited_and_the_lock_is_not_stale(project, changed, gpuenv):
    before = files()
    assert "six" in names(changed("add", "six>=1"))
    assert project.read_text() == PROJECT.replace('"low<2",\n', '"low<2",\n    "six>=1",\n')
    assert gpuenv("solve", "--locked").code == 0
    changed("remove", "six")
    assert files() == before


def test_a_group_is_edited_and_joins_the_lock(project, changed):
    assert {"six", "pillow"} <= names(changed("add", "six", "--group", "dev"))
    assert 'dev = ["pillow", "six"]' in project.read_text()
    assert "pillow" not in names(changed("remove", "pillow"))
    assert 'dev = ["six"]' in project.read_text()


def test_a_conda_package_goes_into_the_settings(project, changed):
    assert "ffmpeg" in names(changed("add", "conda:ffmpeg"))
    assert project.read_text() == PROJECT + '\n[tool.gpuenv]\nconda = ["ffmpeg"]\n'
    assert "ffmpeg" not in names(changed("remove", "ffmpeg"))


def test_a_url_stays_out_of_the_projects_file(project, changed, world):
    assert "six" in names(changed("add", f"six @ {world.url}/simple/six/six-1.16.0-py3-none-any.whl"))
    assert project.read_text() == PROJECT


def test_a_requirements_file_is_not_edited(solved, gpuenv):
    Path("requirements.txt").write_text("torch\nlow\n")
    solved("--from", "requirements.txt", *RTX_3080)
    assert "The project's own files were not changed." in gpuenv("add", "six").err
    assert "six" in names(solved())
    assert "requirements.txt:2 asks for it" in gpuenv("remove", "low").err
    assert Path("requirements.txt").read_text() == "torch\nlow\n"


def test_the_lock_is_found_from_a_subfolder(project, gpuenv, monkeypatch):
    root = Path.cwd()
    Path("src/deep").mkdir(parents=True)
    monkeypatch.chdir("src/deep")
    assert (gpuenv("add", "six").code, files()) == (0, {})
    monkeypatch.chdir(root)
    assert ("six" in project.read_text(), gpuenv("solve", "--locked").code) == (True, 0)


def test_two_at_once_lose_neither_package(project):
    running = [start("add", name) for name in ("six", "pillow")]
    assert [(process.communicate(), process.returncode)[1] for process in running] == [0, 0]
    assert {"six", "pillow"} <= names(read_lock("conda-lock.yml"))


def test_a_file_that_is_saved_during_an_add_that_fails_is_not_lost(project):
    before, said = files(), []

    class Editing(Progress):
        def step(self, text):
            said.append(text)
            if len(said) == 1:
                project.write_text(project.read_text() + "# An hour's work\n")

    with pytest.raises(GpuenvError):
        api.add(["absent"], progress=Editing())
    assert project.read_text().endswith("# An hour's work\n")
    assert files() | {project.name: before[project.name]} == before
    assert "was not taken back" in said[-1]


def test_build_code_that_fails_runs_once_under_each_python(project, gpuenv, growing):
    publish_failing(growing, "broken")
    result = gpuenv("add", "broken")
    runs = [line for line in result.err.splitlines() if line.startswith("Running the build code")]
    assert (result.code, runs[0].endswith("what it requires."), len(set(runs))) == (1, True, len(runs)), result
    assert not any(line.endswith(f"under Python {PYTHON}.") for line in runs)


@pytest.mark.parametrize("name", ["sklearn", "skimage"])
def test_a_module_is_refused_with_an_offer_of_its_package(solved, gpuenv, changed, growing, name):
    publish_failing(growing, "sklearn")
    package = {"sklearn": "scikit-learn", "skimage": "scikit-image"}[name]
    growing.wheel(package, "1.0")
    solved("torch", *RTX_3080)
    result = gpuenv("add", name)
    assert (result.code, f"{name} is the module; its package is {package}." in result.out) == (1, True), result
    assert (f"gpuenv add {package}\n" in result.out, result.err.count("Running the build code") < 2) == (True, True)
    assert package in names(changed("add", package))


def test_only_new_warnings_are_shown(gpuenv, machine):
    old = ("--gpu", "RTX 3080", "--driver", "999")
    assert "newer than gpuenv's tables" in gpuenv("solve", "torch", *old).err
    result = gpuenv("add", "six; os_name == 'nt'")
    assert ("newer than gpuenv's tables" in result.err, "six is asked for only where" in result.err) == (False, True)
    assert "newer than gpuenv's tables" in gpuenv("add", "low", "--json").out


def test_a_line_that_does_not_reach_the_lock_is_named(project, gpuenv):
    result = gpuenv("add", "six; os_name == 'nt'")
    assert (result.code, "its marker rules out this machine" in result.err) == (0, True), result
    assert "marker" not in gpuenv("add", "pillow").err


def test_a_project_is_not_made_to_require_itself(project, gpuenv):
    before, result = files(), gpuenv("add", "Ours")
    assert (result.code, "is the project itself" in result.err, files()) == (2, True, before)


def test_remove_names_the_group_that_has_a_package(project, gpuenv, changed):
    result = gpuenv("remove", "pillow")
    assert result.code == 2
    changed(*shlex.split(result.err.partition("with: gpuenv")[2]))
    assert "dev = []" in project.read_text()


def test_an_environment_for_other_machines_follows_on_a_node_whose_card_cannot_run_it(gpuenv, changed, machine):
    gpuenv(*SOLVE)
    machine.nvml(driver="410.79", gpus="Tesla K80:3.7")
    assert (gpuenv("install").code, gpuenv("install", *RTX_3080).code) == (1, 0)
    changed("add", "six")
    assert imports("six")


@pytest.fixture
def solves(monkeypatch):
    """A list that from now on gains an item for each whole solve."""
    made, solve = [], Inputs.solve
    monkeypatch.setattr(Inputs, "solve", lambda inputs, **options: made.append(inputs) or solve(inputs, **options))
    return made


def test_without_a_gpu_the_torch_that_gpuenv_added_is_not_written_into_the_request(solved, changed, solves):
    assert "torch" in solved("low", "--gpu", "none").frameworks
    solves.clear()
    lock = changed("add", "six")
    assert (list(lock.request.specs), "torch" in lock.frameworks, len(solves)) == (["low", "six"], True, 1)


def test_a_refused_add_solves_once_while_the_index_is_fresh(gpuenv, solves):
    assert gpuenv(*SOLVE).code == 0
    solves.clear()
    assert (gpuenv("add", "low==99").code, len(solves)) == (1, 1)
