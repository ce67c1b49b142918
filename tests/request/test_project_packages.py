"""setup.py and setup.cfg, projects in subfolders, and dependency groups."""

from pathlib import Path

import pytest

from gpuenv.errors import InputError
from gpuenv.project.project import read_project
from tests.conftest import RTX_3080
from tests.support.projects import asked, read, write

pytestmark = pytest.mark.usefixtures("in_a_folder")
LISTS = {"deps/base.txt": "six\nlow>=1", "deps/more.txt": "no"}
READER = """
def lines_of(name="deps/base.txt"):
    def each():
        for line in open(name):
            yield line
    return list(each())
"""


@pytest.mark.parametrize(
    "code",
    [
        "setup(install_requires=['six', 'low>=1'])",
        "A = ['six']\nB: list = A + ['low' + '>=1']\nsetuptools.setup(install_requires=B)",
        "A = []\nA.append('six')\nv = '1'\nA += (f'low>={v}',)\nsetup(install_requires=[*A])",
        "given = dict(install_requires=['six'])\ngiven['install_requires'].extend(['low>=1'])\nsetup(**given)",
        "def main():\n setup(install_requires='''\nsix\nlow>=1 # why\n''')\nif __name__ == '__main__':\n main()",
        "A = ['six']\nif sys.platform.startswith('win'): A += ['no']\nelse: A += ['low>=1']\nsetup(install_requires=A)",
        "with open(os.path.join(here, 'deps', 'base.txt')) as f: A = f.read().splitlines()\nsetup(install_requires=A)",
        "setup(install_requires=[str(r) for r in parse((Path(__file__).parent / 'deps' / 'base.txt').open())])",
        "def r(n): return [a.strip() for a in open('deps/%s.txt' % n)]\nr('more')\nsetup(install_requires=r('base'))",
        READER + "setup(install_requires=lines_of(), tests_require=lines_of('deps/more.txt'))",
        "ALL = ['low>=1', 'no', 'six']\nby = {b: a for a, b in (re.findall('.', x)[0] for x in ALL)}\n"
        "def some(*names): return [by[n] for n in names]\nsetup(install_requires=some('six', 'low'))",
    ],
)
def test_setup_py_is_followed_and_never_run(code):
    draft = read({"setup.py": f"open('ran', 'w')\n{code}"} | LISTS)
    assert (asked(draft), Path("ran").exists()) == ("six low>=1", False)
    assert [remark for remark in draft.left_out if remark.origin.path.name == "setup.py"] == []


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("print 'old'", "not valid Python 3"),
        ("setup(install_requires=other.find())", "only running"),
        ("A = []\nif os.getenv('A'): A.append('no')\nsetup(install_requires=A)", "whether it is needed"),
        ("setup(install_requires=['no=>1'])", "is not a requirement"),
        ("A = ['a']\n" + "A = A + A\n" * 40, "steps, which is gpuenv's limit"),
        ("def f(): return f()\nsetup(install_requires=f())", "only running"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_told_from_setup_py_is_left_out(code, reason):
    draft = read({"setup.py": code, "requirements.txt": "six"})
    assert (asked(draft), [reason in remark.reason for remark in draft.left_out]) == ("six", [True])


SETUP = {
    "setup.py": "setup(python_requires='>=3.9', install_requires=['six'], extras_require={'a': ['low'], 'b': ['no']})",
    "setup.cfg": "[options]\npython_requires = >=3.9\ninstall_requires =\n  six\n[options.extras_require]\na=low\nb=no",
}


@pytest.mark.parametrize("name", SETUP)
def test_an_installed_folder_brings_its_python_its_dependencies_and_the_named_extras(name):
    draft = read({"requirements.txt": "-e ./lib[a]", f"lib/{name}": SETUP[name]})
    assert asked(draft) == "six low --python >=3.9"
    assert "--group b" in [remark.flag for remark in draft.left_out]


@pytest.mark.parametrize("name", SETUP)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_the_way_in_which_a_file_is_saved_does_not_count(name, encoding, newline):
    write({name: SETUP[name]}, encoding, newline)
    assert asked(read({})) == "six --python >=3.9"


def test_a_part_of_the_project_that_another_part_requires_is_not_taken_from_pypi():
    files = {"a/setup.py": "setup(name='a', install_requires=['part-b', 'six'])", "b/setup.py": "setup(name='part_b')"}
    assert asked(read(files | {"requirements.txt": "-e a\n-e b"})) == "six"


def package(name, *needs):
    return {f"{name}/pyproject.toml": f"[project]\nname = '{name}'\ndependencies = {list(needs)}"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"model/model_requirements.txt": "six", "docs/requirements.txt": "no", "third_party/a/setup.py": ""}, "six"),
        (package("one", "six") | package("two", "low") | package("examples", "no"), "six low"),
        ({"src/requirements.txt": "six", "other/requirements.txt": "no"}, "six"),
        ({"a/requirements.txt": "six", "b/requirements.txt": "no", "b/.git": ""}, "six"),
        ({"requirements.txt": "six", "src/requirements.txt": "no"}, "six"),
        ({"README": "pip install six", **package("kernels", "no")}, "six"),
        (
            {"README": "pip install -r b/requirements.txt", "a/requirements.txt": "no", "b/requirements.txt": "six"},
            "six",
        ),
        (
            {"docker/gpu/Dockerfile": "FROM a\nRUN pip install -r a.lst", "a.lst": "six", "docker/cpu/Dockerfile": ""},
            "six",
        ),
        ({"train-Dockerfile": "FROM a\nRUN pip install six"}, "six"),
        ({".devcontainer/Dockerfile": "FROM a\nRUN pip install six"}, "six"),
    ],
)
def test_the_project_is_found_in_its_subfolders(files, expected):
    assert asked(read(files)) == expected


def test_a_folder_that_says_nothing_is_an_error_unless_that_is_allowed():
    write({"README.md": "# Hello", "a/requirements.txt": "six", "b/requirements.txt": "low"})
    with pytest.raises(InputError, match=r"--from a/requirements\.txt reads it"):
        read_project([Path()])
    assert read_project([Path()], may_be_empty=True).digests() == {}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", "[project.optional-dependencies]\nDev = ['low']"),
        ("pyproject.toml", "[dependency-groups]\ndev = [{include-group = 'a'}]\na = ['low']\nb = ['no']"),
        ("pyproject.toml", "[tool.uv]\ndev-dependencies = ['low']"),
        ("pyproject.toml", "[tool.pdm.dev-dependencies]\ndev = ['low']"),
        ("pyproject.toml", "[tool.poetry.group.dev.dependencies]\nlow = '*'"),
        ("pyproject.toml", "[tool.poetry]\ndependencies.low = {optional = true}\nextras.dev = ['low']"),
        ("pixi.toml", "[feature.dev.pypi-dependencies]\nlow = '*'"),
        ("Pipfile", "[dev-packages]\nlow = '*'"),
        ("setup.py", "setup(extras_require={'dev': ['low']})"),
    ],
)
def test_a_group_is_taken_with_the_flag_that_is_named_for_it(name, text):
    draft = read({name: text, "requirements.txt": "six"})
    assert (asked(draft), draft.left_out[0].flag.lower()) == ("six", "--group dev")
    assert read({}, groups=["dev"]).request.names() == ["six", "low"]


def test_a_lock_keeps_its_groups_and_an_unknown_one_is_refused(gpuenv, solved):
    write({"setup.py": "setup(install_requires=['torch'], extras_require={'a': ['six'], 'b': ['low']})"})
    lock = solved("--from", ".", "--group", "a", *RTX_3080)
    assert (bool(lock.find("six")), lock.find("low"), gpuenv("check", *RTX_3080).code) == (True, None, 0)
    assert all(map(solved("--group", "b").find, ("six", "low")))
    result = gpuenv("solve", "--group", "c")
    assert (result.code, "--group c: the project has no" in result.err, "It has a and b" in result.err) == (
        2,
        True,
        True,
    )
    result = gpuenv("solve", "torch", "--group", "a", *RTX_3080, "-o", "other")
    assert (result.code, "--group goes with --from" in result.err) == (2, True)
