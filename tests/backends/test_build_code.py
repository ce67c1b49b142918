"""When the code of a source distribution runs, and what it is shown."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from gpuenv.lock.file import read_lock
from gpuenv.runtime.setup.script.guarded_pip import pip_command
from tests.conftest import RTX_3080
from tests.support.faults import PREFIX, SOLVE, imports
from tests.support.servers.packages import Index
from tests.support.servers.repositories import publish_repository
from tests.support.servers.world import IN_TREE, SDIST_BACKEND

SECRET = "s3cret"
PLAIN_SETUP = "import os\nfrom setuptools import setup\nsetup(name='oldie', install_requires=open('r.txt').read())\n"
EGG_INFO = {
    "PKG-INFO": "Metadata-Version: 1.1\nName: oldie\nVersion: 1.0\n",
    "oldie.egg-info/PKG-INFO": "Metadata-Version: 1.1\nName: oldie\nVersion: 1.0\n",
    "oldie.egg-info/requires.txt": "low<2\n\n[:python_version < '3']\nhigh\n\n[more]\npillow\n",
}


class Recorder:
    """A source whose back end notes the variables of each process that loads it."""

    def __init__(self, log, server):
        self.log, self.server = log, server
        note = f"import json, os\nprint(json.dumps(dict(os.environ)), file=open({str(log)!r}, 'a'))\n"
        self.files = {"pyproject.toml": IN_TREE.replace("[]", '["packaging"]'), "backend.py": note + SDIST_BACKEND}

    def publish(self, files=None):
        folder = self.server.root / "simple" / "oldie"
        (folder / "index.html").unlink()
        return Index(folder.parent).add_sdist("oldie", "1.0", self.files | (files or {}))

    @property
    def runs(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()] if self.log.exists() else []


@pytest.fixture
def recorder(growing, tmp_path, monkeypatch):
    growing.login = f"me:{SECRET}"
    login = growing.url.replace("://", f"://{growing.login}@")
    variables = {"CONDA_CHANNEL_ALIAS": f"{login}/conda", "PIP_INDEX_URL": f"{login}/simple", "HF_TOKEN": SECRET}
    for name, value in (variables | {"HTTPS_PROXY": f"http://me:{SECRET}@127.0.0.1:9", "WITH_FOO": "1"}).items():
        monkeypatch.setenv(name, value)
    return Recorder(tmp_path / "runs.log", growing)


def request_for(origin, recorder):
    login = f"://{recorder.server.login}@"
    if origin == "git":
        url, _ = publish_repository(recorder.server, "oldie", recorder.files)
        Path("requirements.txt").write_text(f"torch\n{url.replace('://', login)}@work\n")
        return "--from", ".", "--project-sources"
    path = recorder.publish().relative_to(recorder.server.root)
    return ("oldie",) if origin == "index" else (f"oldie @ {recorder.server.url.replace('://', login)}/{path}",)


@pytest.mark.parametrize("origin", ["index", "url", "git"])
def test_build_code_runs_once_in_a_solve_after_a_notice_and_never_sees_a_secret(gpuenv, recorder, origin):
    request = request_for(origin, recorder)
    result = gpuenv(*SOLVE, *request)
    assert (result.code, len(recorder.runs), result.err.count("Running the build code of")) == (0, 1, 1), result
    assert read_lock(".").find("oldie").dependencies == {"six": "*"}
    again = gpuenv(*SOLVE, *request, "--upgrade")
    assert (again.code, len(recorder.runs), "Running" in again.err) == (0, 1, False), again
    installed = gpuenv("install")
    assert (installed.code, imports("oldie")) == (0, True), installed
    assert len(recorder.runs) > 1
    assert [name for run in recorder.runs for name, value in run.items() if SECRET in value or "Basic" in value] == []
    assert {run.get("WITH_FOO") for run in recorder.runs} == {"1"}


def test_the_pip_of_setup_sh_shows_build_code_no_secret(gpuenv, recorder):
    recorder.publish()
    done = subprocess.run([*pip_command(), "wheel", "--no-deps", "--no-cache-dir", "oldie"], capture_output=True)
    assert (done.returncode, Path("oldie-1.0-py3-none-any.whl").exists()) == (0, True), done
    assert {run.get("WITH_FOO") for run in recorder.runs} == {"1"}
    assert [name for run in recorder.runs for name, value in run.items() if SECRET in value] == []


@pytest.mark.parametrize(
    "files",
    [
        EGG_INFO | {"setup.py": PLAIN_SETUP, "r.txt": ""},
        EGG_INFO | {"setup.py": "import os, setuptools\nos.environ\nsetuptools.setup(install_requires=['low<2'])"},
        {"PKG-INFO": "Metadata-Version: 2.1\nName: oldie\nVersion: 1.0\nRequires-Dist: low (<2)\n"},
    ],
)
def test_metadata_that_is_written_down_is_used_without_running_anything(solved, recorder, files):
    recorder.publish(files)
    lock = solved(*SOLVE[1:], "oldie")
    assert (lock.find("oldie").dependencies, lock.find("low").version, recorder.runs) == ({"low": "*"}, "1.0", [])


@pytest.mark.parametrize(
    "files",
    [
        EGG_INFO | {"setup.py": "import sys\nold = sys.version_info < (3,)\n" + PLAIN_SETUP, "r.txt": ""},
        EGG_INFO | {"setup.py": "import six\n" + PLAIN_SETUP, "r.txt": ""},
        EGG_INFO | {"setup.py": PLAIN_SETUP},
        EGG_INFO | {"setup.py": "print 'for Python 2'\n"},
        {"PKG-INFO": EGG_INFO["PKG-INFO"], "setup.py": PLAIN_SETUP, "r.txt": ""},
    ],
)
def test_metadata_that_may_hold_only_on_its_authors_machine_is_not_trusted(solved, recorder, files):
    recorder.publish(files)
    assert (solved(*SOLVE[1:], "oldie").find("oldie").dependencies, len(recorder.runs)) == ({"six": "*"}, 1)


def test_what_a_back_end_asks_for_is_installed_before_it_goes_on(solved, recorder):
    asking = "def get_requires_for_build_wheel(config_settings=None):\n    return ['low']\n"
    backend = SDIST_BACKEND.replace("    with zipfile", "    import low, packaging\n    with zipfile")
    recorder.publish({"backend.py": asking + backend})
    assert solved(*SOLVE[1:], "oldie").find("oldie").dependencies == {"six": "*"}


@pytest.mark.parametrize("fault", [503, 401, "portal"])
def test_a_build_requirement_that_cannot_be_fetched_drops_nothing(gpuenv, recorder, fault):
    recorder.publish()
    Path("requirements.txt").write_text("torch\noldie\n")
    recorder.server.faults = {"/simple/packaging/": fault}
    result = gpuenv(*SOLVE, "--from", ".", "--relax")
    assert (result.code, Path("conda-lock.yml").exists()) == (4, False), result


def test_build_code_whose_own_download_fails_drops_nothing(gpuenv, recorder):
    recorder.publish({"backend.py": f"import urllib.request\nurllib.request.urlopen('{recorder.server.url}/data')"})
    Path("requirements.txt").write_text("torch\noldie\n")
    recorder.server.login, recorder.server.faults = None, {"^/data": 503}
    result = gpuenv(*SOLVE, "--from", ".", "--relax")
    assert (result.code, "503" in result.err, Path("conda-lock.yml").exists()) == (4, True, False), result


def test_an_extra_is_read_from_the_written_metadata(solved, recorder):
    recorder.publish(EGG_INFO | {"setup.py": PLAIN_SETUP, "r.txt": ""})
    assert set(solved(*SOLVE[1:], "oldie[more]").find("oldie").dependencies) == {"low", "pillow"}


@pytest.fixture
def needs_pkg_resources(recorder):
    """As on PyPI, the newest setuptools lacks the module, and the package asks for any setuptools."""
    index = Index(recorder.server.root / "simple")
    index.add("setuptools", "81.1.0", files={"setuptools/__init__.py": "", "pkg_resources/__init__.py": ""})
    manifest = IN_TREE.replace("[]", '["setuptools"]')
    recorder.publish({"pyproject.toml": manifest, "backend.py": "import pkg_resources\n" + SDIST_BACKEND})


def test_build_code_that_imports_pkg_resources_gets_a_setuptools_that_has_it(gpuenv, needs_pkg_resources):
    results = [gpuenv(*SOLVE, "oldie"), gpuenv("install")]
    assert ([result.code for result in results], imports("oldie")) == ([0, 0], True), results


@pytest.fixture
def needs_numpy(recorder):
    """Its build imports NumPy and Cython, and asks for neither. The module that it builds says which it had."""
    index = Index(recorder.server.root / "simple")
    for version in ("0.29.37", "3.0.0"):
        index.add("cython", version, files={"Cython/__init__.py": f"__version__ = {version!r}"})
    backend = SDIST_BACKEND.replace("sys.version_info[:2]", "(numpy.__version__, Cython.__version__, is_forced)")
    backend += "is_forced = 'force = 1' in open(os.environ.get('DIST_EXTRA_CONFIG', os.devnull)).read()"
    recorder.publish({"backend.py": "import os, numpy, Cython\n" + backend})


def built_with():
    code = "import oldie; print(*oldie.built_under)"
    return subprocess.check_output([f"{PREFIX}/bin/python", "-c", code], text=True).split()


def test_a_build_gets_the_tools_that_it_does_not_ask_for_and_the_locked_numpy(gpuenv, needs_numpy):
    for numpy in ("1.26.4", "1.19.5"):
        results = [gpuenv(*SOLVE, "oldie", f"numpy=={numpy}"), gpuenv("install")]
        assert [result.code for result in results] == [0, 0], results
        assert built_with() == [numpy, "0.29.37", "True"]


def test_what_a_setup_py_imports_only_to_compile_is_foreseen(solved, recorder):
    recorder.server.wheel("cython", "0.29.37")
    setup = "def compile():\n    import numpy, Cython.Build\n"
    recorder.publish({"setup.py": setup, "fast.pyx": "", "fast.c": ""})
    assert solved(*SOLVE[1:], "oldie").find("oldie").build_requires == ("numpy==2.2.0",)
    recorder.publish({"setup.py": setup, "fast.pyx": ""})
    shutil.rmtree(recorder.server.cache)
    assert solved(*SOLVE[1:], "oldie", "--upgrade").find("oldie").build_requires == ("cython<3", "numpy==2.2.0")


def test_any_other_module_comes_from_the_table_of_modules_and_never_from_its_own_name(gpuenv, recorder):
    recorder.server.wheel("pyyaml", "6.0", files={"yaml.py": ""})
    recorder.publish({"backend.py": "import yaml\n" + SDIST_BACKEND})
    assert gpuenv(*SOLVE, "oldie").code == 0
    assert read_lock(".").find("oldie").build_requires == ("pyyaml",)
    recorder.publish({"backend.py": "import low\n" + SDIST_BACKEND})
    shutil.rmtree(recorder.server.cache)
    assert gpuenv(*SOLVE, "oldie", "--upgrade").code == 1


def test_a_lock_cannot_name_a_url_as_a_build_requirement(gpuenv, needs_numpy):
    assert gpuenv(*SOLVE, "oldie").code == 0
    lock = Path("conda-lock.yml")
    lock.write_text(lock.read_text().replace("cython<3", "cython@http://127.0.0.1:9/a.whl"))
    result = gpuenv("install")
    assert (result.code, "malformed build requirement" in result.err) == (2, True), result


@pytest.mark.parametrize(("module", "once"), [("nonesuch", True), ("imp", False)])
def test_a_failure_is_tried_under_other_pythons_only_if_it_may_be_the_pythons(gpuenv, recorder, module, once):
    failing = f"try:\n    raise ModuleNotFoundError(\"No module named '{module}'\")\nexcept ImportError:\n"
    recorder.publish({"backend.py": failing + "    raise RuntimeError('Read the manual.\\n' * 30)"})
    result = gpuenv("solve", "torch", "oldie", *RTX_3080)
    assert (result.code, "oldie==1.0 has no wheel, and building it fails" in result.out) == (1, True), result
    assert (result.err.count("Running the build code") == 1) == once, result


@pytest.mark.parametrize(
    ("look", "runs"),
    [
        ("os.name == 'nt'", 1),
        ("sys.platform.startswith('win') or os.environ.get('WITH_FOO')", 1),
        ("sys.version_info < (3, 9)", 2),
        ("platform.python_version() < '3.9'", 2),
    ],
)
def test_build_code_runs_again_under_another_python_only_if_it_looks_at_that(gpuenv, recorder, look, runs):
    recorder.publish({"setup.py": f"import os, sys, platform\nis_special = {look}\n"})
    for python in ("3.12", "3.13"):
        assert gpuenv("solve", "oldie", *RTX_3080, "--python", python, "-o", python).code == 0
    assert len(recorder.runs) == runs


def test_build_code_that_turns_out_to_import_torch_makes_an_add_on(gpuenv, recorder):
    recorder.publish({"backend.py": "__import__('torch')"})
    result = gpuenv("solve", "torch", "oldie", *RTX_3080)
    assert ("oldie 1.0, compiled at install" in result.out, result.err.count("Running the build code")) == (True, 1)
