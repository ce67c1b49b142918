"""Editing a pyproject.toml changes the one entry, and no other byte."""

import pytest

from gpuenv.errors import InputError
from gpuenv.tables import tomllib
from gpuenv.workspace.pyproject import Pyproject

LISTED = '[project]\nname = "é"  # ours\ndependencies = [\n  "b",  # why b\n  \'d>=1\',\n]\n\n[tool.other]\nx = 1\n'
POETRY = '[tool.poetry.dependencies]\npython = "^3.10"\nb = "^1"  # why b\n'


@pytest.fixture
def opened(tmp_path):
    def open_file(content):
        (tmp_path / "pyproject.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return Pyproject(tmp_path / "pyproject.toml")

    return open_file


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_encoding_and_the_line_endings_stay(opened, encoding, newline):
    file = opened(LISTED.replace("\n", newline).encode(encoding))
    assert not file.is_changed
    file.add("c", file.place_for(None))
    assert file.data == LISTED.replace("  'd", '  "c",\n  \'d').replace("\n", newline).encode(encoding)
    assert (file.remove("c", [], from_main=True), file.is_changed) == (True, False)


@pytest.mark.parametrize(
    ("entries", "added", "result"),
    [
        ('"b", "d"', "c", '"b", "c", "d"'),
        ('"d", "b"', "c", '"d", "b", "c"'),
        ('"Py_Yaml>=5"', "py-yaml>=6", '"py-yaml>=6"'),
        ('"b>=1"', "b", '"b>=1"'),
        ('"b>=1", "c", "b[x]<3"', "b>=4", '"b[x]>=4", "c"'),
        ('"b @ file:///b.whl"', "b[x]", '"b[x] @ file:///b.whl"'),
        ('"b @ file:///b.whl"', "b>=2", '"b>=2"'),
        ('"b[x]>=1"', "b[y]", '"b[x,y]>=1"'),
        ("\"b<2; os_name == 'nt'\"", "b>=2", '"b<2; os_name == \'nt\'", "b>=2"'),
        ("", 'b; os_name == "nt"', r'"b; os_name == \"nt\""'),
    ],
)
def test_where_an_entry_goes(opened, entries, added, result):
    file = opened(f"[project]\ndependencies = [{entries}]\n")
    file.add(added, file.place_for(None))
    assert file.data.decode() == f"[project]\ndependencies = [{result}]\n"


def test_poetrys_table(opened):
    file = opened(POETRY)
    for text in ("c", "d[x]>=2", "b>=2"):
        file.add(text, file.place_for(None))
    more = 'c = "*"\nd = {version = ">=2", extras = ["x"]}\n'
    assert file.data.decode() == POETRY.replace('"^1"', '">=2"') + more
    assert [file.remove(name, [], from_main=True) for name in ("python", "c")] == [False, True]


def test_a_version_replaces_a_location_in_poetrys_table(opened):
    file = opened(POETRY + 'c = {git = "file:///c.git", rev = "1", python = "<4"}\n')
    file.add("c>=2", file.place_for(None))
    assert file.data.decode() == POETRY + 'c = {python = "<4", version = ">=2"}\n'


def test_poetrys_extras_and_optional_entries_change_together(opened):
    text = POETRY + 'c = {version = "*", optional = true}\n\n[tool.poetry.extras]\nmore = ["c"]\n'
    file = opened(text)
    for name in ("d", "b", "c"):
        file.add(name, file.place_for("more"))
    poetry = tomllib.loads(file.data.decode())["tool"]["poetry"]
    assert (poetry["dependencies"]["b"], poetry["dependencies"]["d"]) == ("^1", {"version": "*", "optional": True})
    assert poetry["extras"] == {"more": ["b", "c", "d"]}
    assert [file.remove(name, ["more"], from_main=False) for name in ("d", "b")] == [True, True]
    assert not file.is_changed
    file.add("c", file.place_for(None))
    assert 'c = "*"' in file.data.decode()
    file.remove("c", [], from_main=True)
    assert file.data.decode() == POETRY + "\n[tool.poetry.extras]\nmore = []\n"


def test_a_poetry_project_gets_a_group_of_poetrys(opened):
    file = opened(POETRY)
    file.add("c", file.place_for("dev"))
    assert file.data.decode() == POETRY + '\n[tool.poetry.group.dev.dependencies]\nc = "*"\n'


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("[project.optional-dependencies]\nDev_Tools = []", ("project", "optional-dependencies", "Dev_Tools")),
        ("[tool.poetry.group.dev-tools.dependencies]", ("tool", "poetry", "group", "dev-tools", "dependencies")),
        ("[project]", ("dependency-groups", "dev-tools")),
    ],
)
def test_a_group_is_found_where_it_is_or_else_made(opened, text, place):
    assert opened(text).place_for("dev-tools") == place


@pytest.mark.parametrize("text", ['[project]\ndynamic = ["dependencies"]\n', "[tool.ruff]\n"])
def test_a_file_that_does_not_hold_the_requirements_gets_none(opened, text):
    assert opened(text).place_for(None) is None


def test_a_list_of_the_wrong_type_is_named(opened):
    file = opened('[project]\ndependencies = "b"\n')
    with pytest.raises(InputError, match=r"`project\.dependencies` has a value of the wrong type"):
        file.add("c", file.place_for(None))
