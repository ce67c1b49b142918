"""The project as an editable under `solve --from`. tests/live/test_back_ends.py has the real build back ends."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from gpuenv import api
from gpuenv.project.project import read_project
from tests.conftest import RTX_3080, version_in
from tests.own.conftest import builds, edit, package, write
from tests.support.faults import PREFIX
from tests.support.installing import pip, python
from tests.support.servers.strict_world import world_server  # noqa: F401
from tests.support.servers.world import IN_TREE, PYTHON

NAMED = '[project]\nname = "ours"\nversion = "1"\n'


def editables(lock):
    return {each.name: str(each.folder.relative_to(Path.cwd())) for each in lock.editables}


def install(gpuenv):
    result = gpuenv("install")
    assert result.code == 0, result.out + result.err
    return result.out + result.err


def test_the_project_is_imported_from_its_folder_and_built_again_only_for_its_scripts(gpuenv, from_project):
    package(more='dependencies = ["six"]\n[project.scripts]\none = "ours:main"')
    result = gpuenv("solve", "--from", ".", *RTX_3080, "--python", PYTHON, "--no-torch")
    assert ("ours (.), built at install" in result.out, builds()) == (True, [])
    install(gpuenv)
    assert subprocess.getoutput(f"{PREFIX}/bin/one") == "first"
    write({"src/ours/later.py": "size = 5\n"})
    assert python("from ours import later; print(later.size)") == "5"
    record = json.loads(
        python("import importlib.metadata as m; print(m.distribution('ours').read_text('direct_url.json'))")
    )
    assert record == {"url": Path.cwd().as_uri(), "dir_info": {"editable": True}}

    edit("pyproject.toml", '["six"]', '["numpy"]  # new\n[project.optional-dependencies]\nMy_Plots = ["six>1"]')
    edit("pyproject.toml", "[project]", "[tool.ruff]\nline-length = 80\n[project]")
    from_project()
    assert "Carried over" not in install(gpuenv)
    requires = python("import importlib.metadata as m; print(*m.requires('ours'), sep='|')")
    assert (requires, builds()) == ('numpy|six>1 ; extra == "my-plots"', ["ours"])
    pip("check")

    edit("pyproject.toml", "one =", "two =")
    install(gpuenv)
    assert (subprocess.getoutput(f"{PREFIX}/bin/two"), (PREFIX / "bin/one").exists()) == ("first", False)


def test_add_and_remove_keep_the_project_and_do_not_build_it_again(gpuenv):
    settings = f'[tool.gpuenv]\ntargets = ["RTX 3080"]\npython = "{PYTHON}"\nno-torch = true'
    package(more=f'dependencies = ["numpy"]\n{settings}', build_system=IN_TREE.replace("[]", '["pillow"]'))
    assert gpuenv("solve", "--install").code == 0
    for change, required in (
        ("add six", "numpy six"),
        ("add six>1", "numpy six>1"),
        ("add --group test low", "numpy six>1"),
        ("add pillow", "numpy pillow six>1"),
        ("remove six pillow", "numpy"),
    ):
        for command in (change, "solve --locked", "install --locked"):
            result = gpuenv(*command.split())
            assert result.code == 0, (command, result)
        assert python("import importlib.metadata as m, ours; print(*sorted(m.requires('ours')))") == required
    assert (builds(), python("import low; print('there')")) == (["ours"], "there")
    pip("check")


def test_a_build_that_fails_leaves_the_environment_as_it_was(gpuenv, from_project):
    package(more='description = "fine"')
    from_project()
    install(gpuenv)
    edit("pyproject.toml", "fine", "broken")
    result = gpuenv("install")
    assert (result.code, "ours failed: subprocess.SubprocessError: this does not build" in result.err) == (4, True)
    assert python("import importlib.metadata as m, ours; print(m.version('ours'))") == "0.1"


def test_the_version_comes_from_git_and_a_package_may_be_named_unlike_its_folder(gpuenv, from_project):
    package()
    edit("pyproject.toml", 'version = "0.1"', 'dynamic = ["version"]')
    Path("src/ours").rename("lib")
    write({"docs/ours/notes.txt": "", ".gitignore": "runs\n", "runs/1/kernel.cu": ""})
    from_project()
    git = "git -c user.name=a -c user.email=a@example.com"
    subprocess.run(f"git init -q && git add . && {git} commit -qm a && git tag 2.5", shell=True, check=True)
    install(gpuenv)
    found = python("import importlib.metadata as m, ours; print(m.version('ours'), ours.__file__)")
    assert found == f"2.5 {Path('lib/__init__.py').resolve()}"
    write({"runs/2/kernel.cu": ""})
    assert "Already installed" in install(gpuenv)


@pytest.mark.parametrize(
    ("files", "path", "is_installed"),
    [
        ({"pyproject.toml": IN_TREE + NAMED}, ".", True),
        ({"pyproject.toml": IN_TREE + NAMED}, "pyproject.toml", True),
        ({"setup.py": "setup(name='ours', install_requires=['six'])"}, "setup.py", True),
        ({"pyproject.toml": NAMED + "[tool.uv]\npackage = true"}, ".", True),
        ({"pyproject.toml": NAMED}, ".", False),
        ({"pyproject.toml": IN_TREE + NAMED + "[tool.uv]\npackage = false"}, ".", False),
        ({"pyproject.toml": IN_TREE + '[tool.poetry]\nname = "ours"\npackage-mode = false'}, ".", False),
        ({"pyproject.toml": IN_TREE + NAMED, "requirements.txt": "six"}, "requirements.txt", False),
    ],
)
def test_which_projects_install_themselves(tmp_path, files, path, is_installed):
    write({tmp_path / name: text for name, text in files.items()})
    assert read_project([tmp_path / path]).own_folders == (tmp_path,) * is_installed


@pytest.mark.parametrize(
    ("back_end", "more", "code", "must_build"),
    [
        ("hatchling.build", "", "our_net/__init__.py", True),
        ("hatchling.build", "", "lib/Our_Net/__init__.py", True),
        ("flit_core.buildapi", "", "src/our/net/__init__.py", True),
        ("poetry.core.masonry.api", "", "our_net.py", True),
        ("poetry.core.masonry.api", '[tool.poetry]\npackages = [{include = "models"}]', "models/a.py", True),
        ("poetry.core.masonry.api", "", "models/a.py", None),
        ("uv_build", "", "train.py", None),
        ("setuptools.build_meta", "", "models/a.py", False),
        ("maturin", "", "src/lib.rs", True),
    ],
)
def test_a_build_system_without_a_package_is_no_error(gpuenv, from_project, back_end, more, code, must_build):
    table = f'[build-system]\nrequires = ["six"]\nbuild-backend = "{back_end}"\n'
    write({"pyproject.toml": f'{table}[project]\nname = "our-net"\ndependencies = ["low"]\n{more}', code: ""})
    assert [each.must_build for each in from_project().editables] == [must_build] * (must_build is not None)
    assert ("it has no package our_net" in gpuenv("solve").out) == (must_build is None)
    write({"src/our_net/__init__.py": ""})
    assert gpuenv("check", *RTX_3080).code == (must_build is None)


def test_a_change_to_poetrys_own_table_builds_nothing(gpuenv, from_project):
    table = '[tool.poetry.dependencies]\npython = "*"\nnumpy = "*"\npillow = {version = "*", platform = "win32"}'
    package(more=f'dynamic = ["dependencies"]\n{table}', build_system=IN_TREE.replace('"backend"', '"poetry_like"'))
    Path("backend.py").rename("poetry_like.py")
    from_project("--install")
    assert gpuenv("add", "six>1").code == 0
    assert (python("import importlib.metadata as m; print(*m.requires('ours'))"), builds()) == ("numpy six", ["ours"])


@pytest.mark.parametrize("line", ["-e .", "-e file:.#egg=ours", "ours"])
def test_a_line_installs_a_project_that_has_no_build_system(from_project, line):
    write({"pyproject.toml": NAMED + 'dependencies = ["six"]', "requirements.txt": line})
    lock = from_project(path="requirements.txt")
    assert (editables(lock), bool(lock.find("six"))) == ({"ours": "."}, True)


def test_workspace_members_and_path_sources_are_installed_with_what_they_need(from_project):
    sources = '[tool.uv.sources]\ncore = {workspace = true}\napp = {workspace = true}\nlib = {path = "vendor/lib"}\n'
    write({"pyproject.toml": f'[tool.uv.workspace]\nmembers = ["packages/*"]\nexclude = ["packages/old"]\n{sources}'})
    package("app", "packages/app", 'dependencies = ["core[plots]", "lib"]\n[dependency-groups]\ndev = []')
    extras = '[project.optional-dependencies]\nplots = ["six"]\n[dependency-groups]\ndev = ["numpy"]'
    package("core", "packages/core", extras)
    for name, folder in (("idle", "packages/idle"), ("old", "packages/old"), ("lib", "vendor/lib")):
        package(name, folder)
    needed = {"app": "packages/app", "core": "packages/core", "lib": "vendor/lib"}
    lock = from_project("--group", "dev", path="packages/app")
    assert (editables(lock), bool(lock.find("six")), lock.find("numpy")) == (needed, True, None)
    assert editables(from_project()) == needed | {"idle": "packages/idle"}


def test_build_tools_are_locked_in_their_versions_unless_those_clash_with_the_pins(gpuenv, growing, from_project):
    for version in ("1.0", "2.0", "3.0"):
        growing.wheel("builder", version, ["numpy>=2"] * (version == "2.0"))
    package(more="dependencies = []", build_system=IN_TREE.replace("[]", '["builder>=2,<3", "private-tool"]'))
    lock = from_project()
    assert (version_in(lock, "builder"), lock.request.names()) == ("2.0", [])
    assert [(each.version, each.manager) for each in api.list_packages(lock, ["ours"])] == [("", "editable")]
    assert [(each.name, each.reason) for each in lock.additions] == [("builder", "ours is built with it")]
    edit("pyproject.toml", "dependencies = []", 'dependencies = ["numpy<2"]')
    result = gpuenv("solve")
    assert (result.code, "ours is built with it, but PyPI lacks it" in result.out) == (0, True), result.out
    edit("pyproject.toml", "builder>=2,<3", "builder")
    assert gpuenv("check", *RTX_3080).code == 1


def test_a_build_tool_is_not_reported_as_held_back(gpuenv, growing):
    for version in ("1.0", "2.0"):
        growing.wheel("builder", version, ["numpy>=2"] * (version == "2.0"))
    package(more='dependencies = ["numpy<2"]', build_system=IN_TREE.replace("[]", '["builder"]'))
    solution = gpuenv("solve", "--from", ".", *RTX_3080, "--python", PYTHON, "--no-torch", "--json").json
    assert {"name": "builder", "version": "1.0", "manager": "pip"} in solution["packages"]
    assert solution["held_back"] == []


def test_a_project_with_kernels_installs_where_the_lock_has_no_nvcc(gpuenv, from_project):
    package()
    lock = from_project()
    write({"setup.py": "CUDAExtension('ours.kernels')", "kernel.cu": ""})
    api.write_outputs(lock.with_changes(editables=(replace(lock.editables[0], kernels=True),)), ".")
    install(gpuenv)
    assert python("import importlib.metadata as m, ours; print(m.version('ours'))") == "0.1"
