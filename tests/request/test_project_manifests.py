"""A file or a table that holds requirements is read, or is named as left out."""

from pathlib import Path

import pytest

from gpuenv.errors import InputError
from gpuenv.lock.file import read_lock
from tests.conftest import RTX_3080, pick, version_in
from tests.support.projects import asked, docker, environment, read, write

PIXI = """
[workspace]
channels = ["conda-forge", { channel = "nvidia" }]
[system-requirements]
cuda = "12"
[dependencies]
python = "3.11.*"
pytorch-gpu = { version = ">=2.1, <2.2", build = "cuda118*" }
low = "1.*"
[target.linux-64.dependencies]
low = "2.*"
[target.win-64.pypi-dependencies]
pywin = "*"
[pypi-dependencies]
six = { version = "==1.16", extras = ["x"] }
"""
PIPFILE = """
[packages]
six = "==1"
low = { version = "*", sys_platform = "== 'win32'" }
[requires]
python_version = "3.9"
"""
FEATURES = """
[feature.a.dependencies]
six = "*"
[feature.b.pypi-dependencies]
low = "*"
[environments]
"""

pytestmark = pytest.mark.usefixtures("in_a_folder")


def pyproject(*lines):
    return {"pyproject.toml": "\n".join(lines)}


def poetry(*lines):
    return pyproject("[tool.poetry.dependencies]", *lines)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"pixi.toml": PIXI}, "low==2.* torch<2.2,>=2.1 six[x]==1.16 --python 3.11 --cuda 11.8"),
        (
            pyproject("[project]", "dependencies = ['six']", "[tool.pixi.dependencies]", "pytorch = '2.1.*'"),
            "six torch==2.1.*",
        ),
        (pyproject("[dependency-groups]", "a = ['six']", "[tool.pixi.environments]", "default = ['a']"), "six"),
        (
            {"Pipfile": PIPFILE},
            "six==1 --python 3.9",
        ),
        (pyproject("[project]", "requires-python = '3.10'"), "--python 3.10"),
        (pyproject("[tool.flit.metadata]", "requires = ['six']"), "six"),
        (
            pyproject("[project]", "dependencies = ['six==1']", "[tool.uv]", "override-dependencies = ['six==2']"),
            "six six==2",
        ),
        (
            pyproject(
                "[project]", "dependencies = ['six; os_name==\"nt\"']", "[tool.uv.sources]", "six = {path = 'a'}"
            ),
            "",
        ),
        (poetry("python = '>=3.9,<3.9.7 || >3.9.7,<3.12'"), "--python <3.12,>=3.9"),
        (poetry("python = '~3.8 || ~3.10'"), "--python !=3.9.*,<3.11,>=3.8"),
        (
            poetry("python = '3.10'", "six = {version = '1.0', python = '3.10'}"),
            'six==1.0; python_version == "3.10" --python 3.10',
        ),
        (
            poetry(
                "python = '3.8'",
                "torch = [{version = '1.4', python = '~3.6 || ~3.8'}, {version = '2', python = '^3.9'}]",
            ),
            "torch==1.4 --python 3.8",
        ),
        (
            poetry("torch = '^2.0.1+cu118'", "six = '~=1.2'", "low = '!=1.*'", "high = '>=1 <2'"),
            "torch<3,>=2.0.1 six<2,>=1.2 low!=1.* high<2,>=1",
        ),
        (environment("pip:\n    - -r file:r.txt") | {"r.txt": "six"}, "six"),
        (
            environment("sel(win): pywin", "sel(linux): six", "low  # [osx or win]", "high  # [not win]", "a # [1]"),
            "six high a",
        ),
        (environment("pip:\n    - six\n    - low  # [win]"), "six"),
        ({"environment.yml": "dependencies: [low]\npip:\n  - six"}, "low six"),
        ({"env_config.yaml": "steps: 1", "conda_notes.yml": "{{ a }}: ]", "requirements.txt": "six"}, "six"),
        ({"lab.yml": "name: lab\ndependencies:\n- six"}, "six"),
        (environment("pip:", "-r r.txt") | {"r.txt": "six"}, "six"),
        (pyproject("[project]", "requires-python = '^3.10'"), "--python <4,>=3.10"),
        ({"requirements.pip": "six"}, "six"),
        ({"requirements.in": "six<2"}, "six<2"),
        ({"packages.txt": "# pins\nsix==1", "labels.txt": "cat\ndog"}, "six==1"),
        (
            {"requirements.txt": "six", "requirements-linux-amd64.txt": "low", "requirements-arm64.txt": "no"},
            "six low",
        ),
        (
            docker("RUN pip install six") | {"Dockerfile.dockerignore": ".git", "Dockerfile.md": "FROM here"},
            "six",
        ),
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_what_a_manifest_asks_for(files, expected, encoding, newline):
    write(files, encoding, newline)
    draft = read({})
    assert (asked(draft), draft.changes, draft.left_out) == (expected, [], [])


def test_the_lines_for_the_targets_platform_are_taken():
    files = {"pixi.toml": PIXI, "requirements-x86_64.txt": "no", "requirements-aarch64.txt": "high"}
    assert asked(read(files, platform="linux-aarch64")).startswith("torch<2.2,>=2.1 low==1.* six[x]==1.16 high --")


@pytest.mark.parametrize(
    ("environments", "expected", "other"),
    [("default = ['a']\nall = ['a', 'b']", "six", "b"), ("default = ['a']\ngpu = {features = ['b']}", "low", "a")],
)
def test_one_of_pixis_environments_is_read(environments, expected, other):
    draft = read({"pixi.toml": FEATURES + environments}, path="pixi.toml")
    assert (asked(draft), [remark.text for remark in draft.left_out]) == (f"{expected}", [f"feature.{other}"])


@pytest.mark.parametrize(
    ("table", "named"),
    [
        ("[tool.poetry.dev-dependencies]\na = '1'", "tool.poetry.dev-dependencies"),
        ("[tool.poetry.group.dev.dependencies]\na = '1'", "tool.poetry.group.dev"),
        ("[tool.uv]\ndev-dependencies = ['a']", "tool.uv.dev-dependencies"),
        ("[tool.uv]\nexclude-dependencies = ['a']", "tool.uv.exclude-dependencies"),
        ("[tool.pdm.dev-dependencies]\nt = ['a']", "tool.pdm.dev-dependencies.t"),
        ("[tool.hatch.envs.default]\ndependencies = ['a']", "tool.hatch.envs.default.dependencies"),
        ("[tool.conda-lock.dependencies]\na = '1'", "tool.conda-lock.dependencies"),
        ("[tool.unheard-of]\nrequirements = ['a']", "tool.unheard-of.requirements"),
        ("[project.optional-dependencies]\ngpu = ['a']", "project.optional-dependencies.gpu"),
        ("[build-system]\nrequires = ['a']\n[tool.setuptools]\npackages = ['a']\n[tool.mypy]\noverrides = [{}]", None),
    ],
)
def test_a_table_that_is_not_read_is_named(table, named):
    (*remarks,) = read(pyproject(table)).left_out
    assert [(remark.text, bool(remark.origin.line)) for remark in remarks] == [(named, True)] * bool(named)


def test_a_file_that_is_not_read_is_named():
    holding = {
        "USAGE.md": "Run\n\n    pip install torch==1.7.1\n",
        "constraints.txt": "six==1",
        "demo/requirements.txt": "low",
        "lab.yml": "dependencies: [low]",
        "pylock.toml": "",
        "requirements-darwin.txt": "low",
        "scripts/install_docs.sh": "pip install low",
        "train.sh": "pip install low",
        "uv.toml": "override-dependencies = ['low']",
    }
    others = {
        "NOTES.md": "pip install it",
        "run.sh": "python a.py",
        "config.yml": "a: 1",
        ".venv/requirements.txt": "a",
    }
    draft = read(holding | others | {"requirements.txt": "-r base/requirements.txt", "base/requirements.txt": "six"})
    assert (asked(draft), [remark.text for remark in draft.left_out]) == ("six", list(holding))
    assert draft.left_out[2].flag == "--from demo/requirements.txt"


@pytest.mark.parametrize("files", [docker("RUN pip install -e 'code/.[All]'"), {"requirements.txt": "-e ./code[all]"}])
def test_a_folder_that_is_installed_brings_its_dependencies_and_the_named_extras(files):
    lines = ["[project]", "name = 'our_code'", "dependencies = ['six']", "[project.optional-dependencies]"]
    lines += ["all = ['Our-Code[a]', 'low']", "a = ['high', 'our-code[all]']", "b = ['no']"]
    draft = read(files | {"code/pyproject.toml": "\n".join(lines)})
    assert sorted(draft.request.names()) == ["high", "low", "six"]
    assert [remark.text for remark in draft.left_out][1:] == ["project.optional-dependencies.b"]


def test_a_section_of_an_environment_that_is_not_read_is_named():
    draft = read({"environment.yml": "dependencies:\n- six\n- npm: [a]\nextras: [b]\nvariables: {A: b}"})
    assert [remark.text for remark in draft.left_out] == ["npm", "extras"]


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        ({"deps.toml": "[dependencies]\ntorch = '2'"}, "deps.toml", "neither a pyproject.toml nor pixi's"),
        ({"pylock.toml": ""}, "pylock.toml", "another tool's lock"),
        ({"demo/requirements.txt": "six"}, ".", "demo/requirements.txt is not read: it is in a subfolder"),
        (poetry("six = 'newest'"), ".", "pyproject.toml:2: Poetry cannot read the versions of six"),
        ({"pixi.toml": "[dependencies]\nsix = 1"}, ".", "wrong type"),
    ],
)
def test_what_cannot_be_read_at_all_is_refused(files, path, message):
    with pytest.raises(InputError, match=message):
        read(files, path=path)


@pytest.fixture
def locked(gpuenv, solved):
    def solve(files, *flags):
        write({f"repo/{name}": text for name, text in files.items()})
        return solved("--from", "repo", *RTX_3080, *flags)

    return solve


@pytest.mark.parametrize(
    ("files", "flags", "expected"),
    [
        (poetry("torch = '^2.6 || ^1.10'"), (), "2.10.0"),
        (poetry("torch = '~2.11 || ~2.0'"), (), "2.0.1"),
        (environment("pytorch 2.6.*|1.10.*"), (), "2.6.0"),
        (environment("pytorch 2.0.1|2.6.0|1.4.0"), ("--python", "3.8"), "2.0.1"),
    ],
)
def test_the_newest_that_any_alternative_allows_is_taken(locked, files, flags, expected):
    assert pick(locked(files, *flags))[0] == expected


def test_no_release_between_the_alternatives_is_taken(locked, growing):
    for version in ("1.0", "1.0.5", "2.0", "3.0"):
        growing.wheel("kit", version)
    growing.wheel("user", "1", ["kit<3"])
    assert version_in(locked(poetry("kit = '3.0 || 1.0'", "user = '*'")), "kit") == "1.0"


def test_an_override_holds_against_what_other_packages_ask(locked):
    lock = locked(
        pyproject(
            "[project]", "dependencies = ['high']", "[tool.uv]", "override-dependencies = ['low==1.0', 'six==1.16.0']"
        )
    )
    assert (version_in(lock, "low"), lock.find("six")) == ("1.0", None)


@pytest.mark.parametrize(
    ("tag", "lines", "expected"),
    [("23.10", [], "2.1.0"), ("23.04", [], "2.0.1"), ("23.10", ["RUN pip install torch==2.6.0"], "2.6.0")],
)
def test_nvidias_image_gives_the_torch_of_its_month(locked, growing, tag, lines, expected):
    assert pick(locked(docker(*lines, image=f"nvcr.io/nvidia/pytorch:{tag}-py3")))[0] == expected


def test_what_gpuenv_exports_into_a_project_is_not_read_as_the_projects(gpuenv, solved):
    write("torch==2.10.0")
    solved("--from", ".", *RTX_3080)
    for kind, name in {"pixi": "pixi.toml", "dockerfile": "Dockerfile", "pylock": "pylock.toml"}.items():
        assert gpuenv("export", kind, "-o", name).code == 0
    result = gpuenv("solve", "--json").json
    assert (result["files_read"], result["left_out"]) == (["requirements.txt"], [])


def test_a_change_to_a_pixi_pin_makes_the_lock_stale(gpuenv, locked):
    locked({"pixi.toml": "[dependencies]\npytorch = '2.1.*'"})
    assert (pick(read_lock("."))[0], gpuenv("check", *RTX_3080).code) == ("2.1.0", 0)
    Path("repo/pixi.toml").write_text("[dependencies]\npytorch = '2.6.*'")
    assert gpuenv("check", *RTX_3080).code == 1


def test_of_two_overrides_that_contradict_each_other_the_first_holds():
    draft = read(pyproject("[tool.uv]", "override-dependencies = ['six==1', 'six==2']"))
    assert list(map(str, draft.request.overrides)) == ["six==1"]
    assert [(change.before, change.after) for change in draft.changes] == [("six==2", "six==1")]
