"""`[tool.gpuenv]` in a project, and the user's own settings file."""

import os
from pathlib import Path

import pytest

from tests.conftest import RTX_3080, pick

PROJECT = '[project]\nname = "ours"\nversion = "1"\ndependencies = ["torch"]\n[dependency-groups]\ndev = ["six"]\n'
TARGETS = 'targets = ["A100", {gpu = "RTX 4090", driver = "570.86"}]\ndriver = "550.120"\n'


def write_project(settings, rest=PROJECT):
    Path("pyproject.toml").write_text(f"{rest}[tool.gpuenv]\n{settings}")


def machines(lock):
    return [(str(target.capability), str(target.driver)) for target in lock.targets]


@pytest.fixture
def write_own(gpuenv):
    def write(text):
        path = Path.home() / ".config/gpuenv/config.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    return write


def test_a_bare_solve_is_enough(solved):
    write_project(TARGETS + 'python = "3.10"\nsource = "conda"\ngroups = ["dev"]\nconda = ["ffmpeg"]\n')
    lock = solved()
    assert (machines(lock), pick(lock)[2]) == ([("8.0", "550.120"), ("8.9", "570.86")], "conda-forge")
    versions = {package.name: package.version for package in lock.packages}
    assert (versions["python"][:4], "six" in versions, "ffmpeg" in versions) == ("3.10", True, True)


def test_a_file_of_settings_alone_serves_specs_and_a_bare_solve(solved, gpuenv):
    write_project(TARGETS, rest="")
    assert (len(solved().targets), gpuenv("add", "six").code) == (2, 0)
    lock = solved("torch", "low")
    assert (len(lock.targets), gpuenv("solve", "--locked").code) == (2, 0)


def test_add_makes_the_first_lock_where_there_are_settings(gpuenv):
    write_project(TARGETS)
    assert (gpuenv("add", "low").code, gpuenv("solve", "--locked").code) == (0, 0)


def test_a_flag_overrules_a_setting(solved):
    write_project(TARGETS + 'source = "conda"\n')
    lock = solved(*RTX_3080, "--source", "pip")
    assert (machines(lock), pick(lock)[2]) == ([("8.6", "550.120")], "pypi")


@pytest.mark.parametrize("edited", [TARGETS.replace("A100", "T4"), TARGETS + 'python = "3.10"\n'])
def test_a_changed_setting_makes_the_lock_stale_and_the_next_solve_follows_it(solved, gpuenv, edited):
    write_project(TARGETS)
    before = solved()
    write_project(edited)
    assert [gpuenv(*command).code for command in (["solve", "--locked"], ["check", "--gpu", "A100"])] == [1, 1]
    after = solved()
    assert (after.targets, after.packages) != (before.targets, before.packages)
    assert gpuenv("solve", "--locked").code == 0


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('channels = ["nvidia"]', "A project cannot choose where packages come from"),
        ('torch-index = "http://127.0.0.1:9/whl"', "A project cannot choose where packages come from"),
        ('cache-dir = "here"', "or where they are kept"),
        ("project-sources = true", "A project cannot choose"),
        ('conda = ["nvidia::cuda"]', "names a channel"),
        ('pyton = "3.10"', "Did you mean `python`?"),
        ("python = 3.10", '`python` must be text in quotes, such as "3.10"'),
        ('targets = "A100"', "`targets` must be a list"),
        ('targets = [{driver = "550"}]', "a target is a `gpu`"),
        ('targets = ["T4", {gpu = "A100", driver = "550"}]', "Give each GPU one"),
        ('source = "apt"', "[tool.gpuenv] in pyproject.toml"),
        ("targets = [", "not valid TOML"),
    ],
)
def test_a_bad_setting_is_named_before_any_source_is_asked(gpuenv, world, settings, cause):
    write_project(settings)
    result = gpuenv("solve")
    assert (result.code, cause in result.err, world.requests) == (2, True, []), result.err


def test_the_users_mirrors_and_cache(write_own, solved, world, monkeypatch):
    for name in ("GPUENV_CACHE_DIR", "PIP_INDEX_URL", "CONDA_CHANNEL_ALIAS"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("MIRROR", world.url)
    write_own(
        'cache-dir = "~/scratch"\npypi-mirror = "$MIRROR/simple"\n'
        '[conda-mirrors]\nconda-forge = "$MIRROR/conda/conda-forge"\n'
    )
    assert pick(solved(*RTX_3080))[0] == "2.10.0"
    assert (bool(os.listdir(Path.home() / "scratch")), (Path.home() / ".cache/gpuenv").exists()) == (True, False)


def test_the_users_channels_join_a_new_request(write_own, solved):
    write_own('channels = ["nvidia"]\n')
    assert solved(*RTX_3080).request.channels == ("nvidia",)


def test_the_users_sources_are_allowed_in_every_lock(write_own, solved, gpuenv, monkeypatch, tmp_path):
    solved(*RTX_3080, "--channel", "nvidia")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "of a colleague"))
    write_own('allowed-sources = ["nvid"]\n')
    assert gpuenv("solve").code == 2
    write_own('allowed-sources = ["nvidia"]\n')
    assert gpuenv("solve").code == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('cache_dir = "x"', "Did you mean `cache-dir`?"),
        ("channels = [1]", "must be text in quotes"),
        ('cache-dir = "$NOT_SET/x"', "$NOT_SET, which is not set here"),
        ("[", "not valid TOML"),
    ],
)
def test_a_bad_file_of_the_users_is_named(write_own, gpuenv, text, cause):
    write_own(text)
    result = gpuenv("solve", *RTX_3080)
    assert (result.code, "config.toml" in result.err, cause in result.err) == (2, True, True), result.err
