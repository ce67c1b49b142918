"""`gpuenv install` and the exported setup.sh behind one call, so that a test holds for both."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from gpuenv.runtime.setup.changes.holdings import HOLDINGS
from tests.support.exports import run
from tests.support.faults import GPUENV, PREFIX, SOLVE
from tests.support.servers.packages import wheel
from tests.support.tools import tool


class Installer:
    def __init__(self, gpuenv, kind):
        self.gpuenv, self.kind = gpuenv, kind

    def solve(self, *specs):
        result = self.gpuenv(*SOLVE, *specs)
        assert result.code == 0, result.out + result.err

    def command(self, *flags):
        if self.kind == "install":
            return [*GPUENV, "install", *flags]
        assert self.gpuenv("export", "script", "-o", "setup.sh").code == 0
        return ["bash", "setup.sh", "--compile-only", *flags]

    def attempt(self, *flags):
        """Returns the exit code, and all that was printed. Like setup.sh, `install` is made to take the whole way."""
        (PREFIX / HOLDINGS).unlink(missing_ok=True)
        if self.kind == "install":
            result = self.gpuenv("install", *flags)
            return result.code, result.out + result.err
        result = run(*self.command(*flags))
        return result.returncode, result.stdout + result.stderr

    def install(self, *flags):
        code, output = self.attempt(*flags)
        assert code == 0, output
        return output

    def change(self, *specs):
        """Lock torch and these, and install them."""
        self.solve(*specs)
        return self.install()


@pytest.fixture(scope="session")
def micromamba():
    return tool("micromamba", "micromamba") / "micromamba"


@pytest.fixture(params=["install", pytest.param("setup.sh", marks=pytest.mark.live)])
def installer(request, gpuenv):
    """setup.sh is a live test only because its micromamba comes from conda-forge. Its module needs strict_world."""
    program = request.param == "setup.sh" and request.getfixturevalue("micromamba")
    request.getfixturevalue("world")
    if program:
        (request.getfixturevalue("machine").root / "micromamba").symlink_to(program)
    return Installer(gpuenv, request.param)


def in_environment(*command, **options):
    return run(*GPUENV, "run", "--", *command, **options)


def python(code, prefix=PREFIX):
    """What the code prints under the environment's Python, started without activation."""
    result = run(prefix.absolute() / "bin/python", "-c", code)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def pip(*arguments):
    subprocess.run([PREFIX.absolute() / "bin/python", "-m", "pip", "-q", "--no-cache-dir", *arguments], check=True)


def add_wheel(name, version="1.0", **details):
    """Install a wheel by hand, from a folder of wheels."""
    filename, data = wheel(name, version, **details)
    Path("../wheels").mkdir(exist_ok=True)
    Path("../wheels", filename).write_bytes(data)
    pip("install", "--no-deps", "--no-index", "--find-links=../wheels", f"{name}=={version}")


_EDITABLE_BACKEND = """
import os, zipfile
def build_editable(folder, config_settings=None, metadata_directory=None):
    files = {
        "NAME.pth": os.path.abspath("src"),
        "NAME-0.1.dist-info/METADATA": "Metadata-Version: 2.1\\nName: NAME\\nVersion: 0.1\\n",
        "NAME-0.1.dist-info/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
        "NAME-0.1.dist-info/entry_points.txt": "[console_scripts]\\nNAME-tool = NAME:main\\n",
        "NAME-0.1.dist-info/top_level.txt": "NAME\\n",
        "NAME-0.1.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(folder + "/NAME-0.1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return "NAME-0.1-py3-none-any.whl"
"""


def add_editable(name):
    """Make a checkout in the project, and install it with `pip install -e`. Its program prints where it is."""
    (Path(name) / "src" / name).mkdir(parents=True)
    (Path(name) / "src" / name / "__init__.py").write_text("def main(): print(__file__)\n")
    (Path(name) / "backend.py").write_text(_EDITABLE_BACKEND.replace("NAME", name))
    (Path(name) / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    pip("install", "--no-deps", "--no-build-isolation", "--editable", f"./{name}")


def as_released(prefix=PREFIX):
    """Take out of an environment the records and the startup code that gpuenv 0.1.0 did not write."""
    for pattern in ("share/gpuenv/location.json", "share/gpuenv/generated.json", "share/gpuenv/in-use", HOLDINGS):
        (prefix / pattern).unlink(missing_ok=True)
    for path in prefix.glob("lib/*/site-packages/*gpuenv?startup*"):
        path.unlink()


def relocate(how, name):
    """Move or copy the project, and go into the result."""
    project, target = Path.cwd(), Path.cwd().with_name(name)
    shutil.move(project, target) if how == "mv" else subprocess.run([*how.split(), project, target], check=True)
    os.chdir(target)
    return project
