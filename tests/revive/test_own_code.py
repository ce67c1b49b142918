"""The repository's own packages. The loopback world has no setuptools, so tests/live/test_revive.py has those cases."""

import shutil
from pathlib import Path

import pytest

from gpuenv.lock.file import read_lock
from tests.conftest import RTX_3080
from tests.revive.conftest import repository, snapshot
from tests.support.gpu.binaries import library
from tests.support.installing import installer, micromamba, python  # noqa: F401
from tests.support.servers.repositories import publish_repository
from tests.support.servers.strict_world import world_server  # noqa: F401
from tests.support.servers.world import IN_TREE, PYTHON, SDIST_BACKEND

# ruff: noqa: F811

ENVIRONMENT = Path("repo/.gpuenv/env")
# Like many a setup.py, it writes into its own folder.
BACKEND = """
import os, pathlib, zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    pathlib.Path(os.environ["HOME"], "built").touch()
    assert not os.path.exists("broken"), "error: this does not build"
    pathlib.Path("src/NAME/__init__.py").open("a").write("stamped = True")
    pathlib.Path("src/NAME/version.py").write_text("number = 3")
    with zipfile.ZipFile(folder + "/NAME-0.1-py3-none-any.whl", "w") as wheel:
        for path in pathlib.Path("src").rglob("*.py"):
            wheel.write(path, path.relative_to("src"))
        if os.path.exists("kernels.bin"):
            wheel.write("kernels.bin", "NAME/kernels.so")
        wheel.writestr("NAME-0.1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: NAME\\nVersion: 0.1\\n")
        wheel.writestr("NAME-0.1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("NAME-0.1.dist-info/entry_points.txt", "[console_scripts]\\nNAME-tool = NAME:main\\n")
        wheel.writestr("NAME-0.1.dist-info/RECORD", "")
    return "NAME-0.1-py3-none-any.whl"
"""


def package(name="ours", folder=".", kernels=None):
    files = {
        "pyproject.toml": f'{IN_TREE}[project]\nname = "{name}"\nversion = "0.1"\n',
        "backend.py": BACKEND.replace("NAME", name),
        f"src/{name}/__init__.py": "def main(): print('first')\n",
    }
    if kernels:
        files |= {"setup.py": f"CUDAExtension('{name}.kernels')", "kernel.cu": "", "kernels.bin": library(kernels)}
    return {f"{folder}/{path}": content for path, content in files.items()}


def was_built():
    return (Path.home() / "built").exists()


def test_its_package_is_imported_from_its_folder_and_nothing_there_changes(revive, gpuenv):
    repository(package())
    before = snapshot()
    assert (revive("--no-install").code, was_built()) == (0, False)
    result = revive("--", "ours-tool")
    assert (result.code, "first\n" in result.out, was_built()) == (0, True, True), result.out + result.err
    assert result.err.index("Installing runs the build code in repo.") < result.err.index("Building ours")
    assert snapshot() == before
    assert python("from ours import version; print(version.number)", ENVIRONMENT) == "3"

    Path("repo/src/ours/__init__.py").write_text("def main(): print('second')\n")
    Path("repo/checkpoint.pt").write_text("weights")
    assert python("import ours; ours.main()", ENVIRONMENT) == "second"
    assert "Already installed" in gpuenv("install", "repo").out


def test_a_package_without_kernels_asks_for_no_nvcc_and_no_torch(revive):
    repository(package())
    assert revive("--no-install").code == 0
    lock = read_lock("repo")
    assert ([each.name for each in lock.editables], lock.source_builds, lock.builds) == (["ours"], (), ())


def test_a_repository_that_is_no_package_is_put_on_the_path(revive):
    repository({"models/net.py": "size = 5\n", "tools/train.py": "from models import net\nprint(net.size)\n"})
    result = revive("--", "python", "tools/train.py")
    assert (result.code, "\n5\n" in result.out, "build code" in result.err) == (0, True, False)


def test_a_package_that_does_not_build_is_put_on_the_path_and_that_is_said(revive):
    repository(package() | {"broken": ""})
    result = revive("--", "python", "-c", "import ours; ours.main()")
    assert (result.code, "first\n" in result.out) == (0, True), result.out + result.err
    assert "Not built  ours: " in result.out


def test_pypis_package_of_the_same_name_is_never_locked(revive, growing):
    growing.wheel("ours", "9.0", files={"ours/__init__.py": "raise SystemExit('theirs')"})
    growing.wheel("plugin", "1.0", ["ours"])
    repository(package() | {"requirements.txt": "plugin\nours\n"})
    assert revive("--", "ours-tool").code == 0
    assert (read_lock("repo").find("ours"), read_lock("repo").find("plugin").dependencies) == (None, {})


def test_a_folder_outside_the_repository_is_not_built(revive):
    repository(package("theirs", "../elsewhere") | {"requirements.txt": "-e ../elsewhere\n", "train.py": ""})
    result = revive()
    assert (result.code, was_built(), "--build ./elsewhere includes it" in result.out) == (0, False, True)


def test_any_text_in_the_folders_name_stays_text(gpuenv):
    repository(package())
    name = shutil.move("repo", 'it\'s "é" $(x)\nimport os')
    result = gpuenv("revive", name, *RTX_3080, "--python", PYTHON, "--compile-only", "--", "ours-tool")
    assert (result.code, "first\n" in result.out) == (0, True), result.out + result.err


@pytest.mark.parametrize(
    ("script", "is_required"),
    [("import torch, ops\n", True), ("import torch\ntry:\n    import ops\nexcept ImportError:\n    pass\n", False)],
)
def test_an_extension_in_a_subfolder_is_found_and_built(revive, gpuenv, script, is_required):
    repository(package("ops", "kernels/fast", "sm_86") | {"train.py": script})
    assert revive("--no-install").code == 0
    assert [source.name for source in read_lock("repo").source_builds] == ["ops"] * is_required
    Path("repo/kernels/fast/src/ops/kernels.so").write_text("left by an earlier attempt")
    assert gpuenv("install", "repo").code == 0
    found = python("import importlib.util as u; print(u.find_spec('ops.kernels').origin)", ENVIRONMENT)
    assert Path(found).read_bytes() == library("sm_86")


@pytest.mark.parametrize(("script", "code"), [("import torch, ops\n", 4), ("import torch\n", 0)])
def test_an_extension_for_another_card_is_never_left_in_the_environment(revive, gpuenv, script, code):
    repository(package("ops", "kernels", "sm_52") | {"train.py": script})
    assert revive("--no-install").code == 0
    result = gpuenv("install", "repo")
    assert (result.code, "it holds sm_52" in result.err) == (code, True), result.err
    assert not list(ENVIRONMENT.rglob("kernels.so"))


def test_an_extension_that_its_setup_py_leaves_out_by_default_is_named(revive, gpuenv):
    files = package("ours", ".", "sm_86") | {"train.py": "import torch, ours\n"}
    del files["./kernels.bin"]
    repository(files)
    assert "Not built  ours: its setup.py leaves its CUDA extension out by default" in revive().out


def test_an_extension_that_the_code_can_do_without_does_not_move_torch(gpuenv):
    repository(package("ops", "kernels", "sm_86") | {"train.py": "import torch\n", "requirements.txt": "torch==1.10.2"})
    result = gpuenv("revive", "repo", *RTX_3080, "--no-install")
    assert str(read_lock("repo").builds[0].version) == "1.10.2"
    assert "the lock has no nvcc; --build ./repo/kernels includes it" in result.out


def test_setup_sh_installs_it_as_install_does(installer, revive):
    repository(package())
    assert revive("--no-install", "-o", ".").code == 0
    installer.install()
    assert python("import ours, ours.version; print(ours.__file__)") == str(Path("repo/src/ours/__init__.py").resolve())
    assert "Carried over" not in installer.install("--force")


def test_a_package_from_git_whose_wheel_is_empty_is_imported_from_a_checkout(installer, growing, revive):
    backend = "".join(line for line in SDIST_BACKEND.splitlines(keepends=True) if "oldie.py" not in line)
    files = {"pyproject.toml": IN_TREE, "backend.py": backend, "oldie/models/net.py": "size = 5\n"}
    url, _ = publish_repository(growing, "oldie", files)
    repository({"requirements.txt": f"-e {url}@work#egg=oldie\n"})
    assert revive("--no-install", "--project-sources", "-o", ".").code == 0
    installer.install()
    assert python("from oldie.models import net; print(net.size)") == "5"
