"""Other tools' locks, files that disagree, and git lines for which PyPI has a release."""

import json
from pathlib import Path

import pytest

from gpuenv.lock.file import read_lock
from gpuenv.tables import settings
from tests.conftest import RTX_3080, version_in
from tests.request.test_project_dates import commit
from tests.support.projects import asked, environment, read, write

pytestmark = pytest.mark.usefixtures("in_a_folder")
UV = """
package = [
  {name = "ours", version = "0", source = {editable = "."}, dependencies = [{name = "high"}]},
  {name = "high", version = "1.0", source = {registry = "http://127.0.0.1:9"}, dependencies = [{name = "low"}]},
  {name = "low", version = "1.0+cpu", source = {registry = "http://127.0.0.1:9"}},
  {name = "tester", version = "1.0", source = {registry = "http://127.0.0.1:9"}},
]
"""
POETRY = """
package = [
  {name = "High", version = "1.0", dependencies = {low = "*", tool = "*", nvidia-nccl-cu12 = "*"}},
  {name = "low", version = "1.0", source = {type = "legacy", url = "http://127.0.0.1:9"}},
  {name = "tool", version = "0.1", source = {type = "git", url = "http://127.0.0.1:9"}},
  {name = "nvidia-nccl-cu12", version = "2"},
  {name = "tester", version = "1.0"},
]
"""
PIPENV = {
    "default": {"high": {"version": "==1.0"}, "low": {"version": "==1.0"}},
    "develop": {"tester": {"version": "==1"}},
}
PIXI = """
environments:
  default:
    packages:
      linux-64: [{conda: http://h/linux-64/high-1.0-py_0.conda}, {pypi: http://h/low.whl}]
      osx-arm64: [{conda: http://h/osx-arm64/high-2.0-py_0.conda}]
packages:
- {conda: http://h/linux-64/high-1.0-py_0.conda, depends: [python >=3, low]}
- {pypi: http://h/low.whl, name: low, version: 1.0}
"""
LOCKS = {"uv.lock": UV, "poetry.lock": POETRY, "Pipfile.lock": json.dumps(PIPENV), "pixi.lock": PIXI}


@pytest.mark.parametrize("name", LOCKS)
def test_a_lock_gives_the_versions_of_what_is_needed_and_no_source(name):
    request = read({"requirements.txt": "high", name: LOCKS[name]}, sources=True).request
    assert (request.specs, list(map(str, request.constraints))) == (["high", "high==1.0"], ["low==1.0"])
    assert (request.urls(), request.channels) == ([], ())


@pytest.mark.parametrize("name", LOCKS)
def test_a_lock_that_is_out_of_date_or_damaged_is_left_out(name):
    for listed, text, reason in (("high>=2", LOCKS[name], "out of date"), ("high", LOCKS[name][:60], "")):
        draft = read({"requirements.txt": listed, name: text})
        assert (asked(draft), draft.request.constraints, draft.changes) == (listed, (), [])
        assert [(remark.text, reason in remark.reason) for remark in draft.left_out] == [(name, True)]


def test_a_lock_alone_says_what_is_asked_for():
    assert asked(read({"uv.lock": UV}, path="uv.lock")) == "high==1.0"


def test_of_a_locks_versions_for_several_pythons_the_one_that_applies_holds():
    entry = "[[package]]\nname = 'low'\nversion = '{}'\nsource.registry = ''\nresolution-markers = [\"{}\"]\n"
    text = entry.format(1, "python_full_version < '3.11'") + entry.format(2, "python_full_version >= '3.11'")
    assert read({"requirements.txt": "low", "uv.lock": text}, python="3.10").request.specifier("low") == "==1"


def test_a_solve_takes_the_locked_versions(solved, growing):
    for name, version, needs in (("kit", "1", ["part"]), ("kit", "2", []), ("part", "1", []), ("part", "2", [])):
        growing.wheel(name, version, needs)
    text = "package = [{name = 'kit', version = '1', dependencies = {part = '*'}}, {name = 'part', version = '1'}]"
    write({"requirements.txt": "torch\nkit", "poetry.lock": text})
    lock = solved("--from", ".", *RTX_3080)
    assert (version_in(lock, "kit"), version_in(lock, "part")) == ("1", "1")


def test_of_two_lists_the_more_recent_wins_and_the_other_is_a_blocker():
    commit("2021-01-01", environment("python=3.7", "six=1.15.0"), Path())
    commit("2022-01-01", {"requirements.txt": "six==1.16.0"}, Path())
    draft = read({})
    assert asked(draft) == "six==1.16.0 --python 3.7"
    assert [change.reason for change in draft.changes] == [
        "requirements.txt:1 asks for six==1.16.0 and has changed more recently"
    ]


def test_setup_py_and_a_readme_lose_without_blocking_however_recent_the_readme_is():
    commit("2021-01-01", {"requirements.txt": "six==1", "setup.py": "setup(install_requires=['six==2'])"}, Path())
    commit("2022-01-01", {"README.md": "# Install\npip install six==3"}, Path())
    draft = read({})
    assert (asked(draft), draft.changes) == ("six==1", [])
    assert [remark.text for remark in draft.set_aside] == ["six==2", "six==3"]


EXPORT = environment("libffi=3.4", "python=3.9", "jupyter=1.0.0=py_0", "six=1.15.0=py_0")


def test_an_export_that_a_list_contradicts_is_left_out_as_a_whole():
    assert "jupyter" in asked(read(EXPORT | {"requirements.txt": "six"}))
    draft = read(EXPORT | {"requirements.txt": "six>=1.16"})
    assert (asked(draft), draft.changes) == ("six>=1.16", [])
    assert "it has six=1.15.0, and requirements.txt:1 asks for six>=1.16" in draft.left_out[0].reason


def test_an_export_that_is_more_recent_than_the_list_wins():
    commit("2021-01-01", {"requirements.txt": "six==1.10"}, Path())
    commit("2022-01-01", EXPORT, Path())
    assert asked(read({})) == "jupyter==1.0.0 six==1.15.0 --python 3.9"


def test_a_readmes_commands_make_a_lock_stale_and_its_prose_does_not(gpuenv, solved):
    write({"README.md": "# Install\n`pip install torch`"})
    solved("--from", ".", *RTX_3080)
    for text, code in (("# Install\nNow run\n\n    pip install torch", 0), ("# Install\n`pip install torch six`", 1)):
        write({"README.md": text})
        assert gpuenv("check", *RTX_3080).code == code


def test_a_git_line_gets_pypis_release_only_on_evidence(gpuenv, growing, monkeypatch):
    home, recent = "https://127.0.0.1/us", "2023-01-01"
    for version in ("1", "2"):
        for name in ("kit", "tagged", "branched", "forked"):
            growing.wheel(name, version, day=recent, home=f"{home}/{name.title()}/issues")
        growing.wheel("stranger", version, day=recent, home=f"{home}/stranger-things")
        growing.wheel("empty", version, day=recent, home=f"{home}/empty", files={"README": ""})
        growing.wheel("old", version, day="2022-01-01", home=f"{home}/old")
    growing.wheel("once", "1", day=recent, home=f"{home}/once")
    growing.wheel("listed", "1")
    monkeypatch.setitem(settings("projects")["released_as"], "127.0.0.1/us/api/python", "listed")
    taken = [f"{home}/kit.git@main", f"{home}/tagged@v1#egg=tagged"]
    taken += [f"{home}/api.git#subdirectory=Python"]
    others = [
        f"{home}/{name}" for name in ("stranger", "empty", "old", "once", "absent", "branched@wip", "../them/forked")
    ]
    commit("2023-11-01", {"requirements.txt": "\n".join(["torch", *(f"git+{url}" for url in (*taken, *others))])})
    for flags in ((), ("--offline",)):
        result = gpuenv("solve", "--from", "repo", *RTX_3080, "--json", *flags)
        assert result.code == 0, result
        assert read_lock(".").request.specs == ["torch", "kit", "tagged==1", "listed"]
        left_out = [(entry["text"], entry["flag"]) for entry in result.json["left_out"]]
        assert left_out == [(f"git+{url}", "--project-sources") for url in others]


def test_a_git_line_stays_left_out_if_the_index_cannot_be_asked_about_it(gpuenv, solved):
    write("torch")
    solved("--from", ".", *RTX_3080)
    write("torch\ngit+https://127.0.0.1/us/kit")
    result = gpuenv("solve", "--offline")
    assert (result.code, "the index did not answer whether it has a release" in result.out) == (0, True)
