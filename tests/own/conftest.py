from pathlib import Path

import pytest

from tests.conftest import RTX_3080
from tests.support.servers.world import IN_TREE, PYTHON

# It reads pyproject.toml as a real back end does, and adds a line to ~/builds each time that it runs.
BACKEND = """
import os, pathlib, subprocess, tomllib, zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
    name = project["name"]
    version = project.get("version") or subprocess.getoutput("git describe --tags --dirty=+dirty")
    print(name, file=open(os.path.join(os.environ["HOME"], "builds"), "a"))
    if project.get("description") == "broken":
        raise subprocess.SubprocessError("this does not build")
    info = f"{name}-{version}.dist-info"
    requires = "".join(f"Requires-Dist: {line}\\n" for line in project.get("dependencies", ()))
    scripts = "".join(f"{key} = {value}\\n" for key, value in project.get("scripts", {}).items())
    root = pathlib.Path("lib" if os.path.isdir("lib") else f"src/{name}")
    with zipfile.ZipFile(f"{folder}/{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path in root.rglob("*.py"):
            wheel.write(path, name / path.relative_to(root))
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n{requires}")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{info}/entry_points.txt", f"[console_scripts]\\n{scripts}")
        wheel.writestr(f"{info}/RECORD", "")
    return f"{name}-{version}-py3-none-any.whl"
"""


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


def package(name="ours", folder=".", more="", build_system=IN_TREE):
    """Write a package. `more` continues its [project] table."""
    files = {
        "pyproject.toml": f'{build_system}[project]\nname = "{name}"\nversion = "0.1"\n{more}\n',
        "backend.py": BACKEND,
        f"src/{name}/__init__.py": "def main(): print('first')\n",
    }
    write({f"{folder}/{path}": content for path, content in files.items()})


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def builds():
    log = Path.home() / "builds"
    return log.read_text().split() if log.exists() else []


@pytest.fixture
def from_project(solved):
    """Solves for the project with the one Python of the loopback world that can be installed, and without torch."""
    return lambda *flags, path=".": solved("--from", path, *RTX_3080, "--python", PYTHON, "--no-torch", *flags)
