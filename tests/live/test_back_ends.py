"""A workspace with a member for each build back end, in one real environment."""

import subprocess

import pytest

from tests.conftest import RTX_3080
from tests.live.conftest import command
from tests.own.conftest import write

pytestmark = pytest.mark.live

STATIC, DYNAMIC = 'version = "1.5"', 'dynamic = ["version"]'
# For each member: its package's folder, its build requirements and back end, and the rest of its pyproject.toml.
MEMBERS = {
    "flat": ("flat", '"setuptools>=64"', "setuptools.build_meta", STATIC),
    "scm": (
        "src/scm",
        '"setuptools", "setuptools-scm>=8"',
        "setuptools.build_meta",
        f'{DYNAMIC}\n[tool.setuptools_scm]\nroot = "../.."\nversion_file = "src/scm/_version.py"',
    ),
    "hatched": (
        "src/hatched",
        '"hatchling", "hatch-vcs"',
        "hatchling.build",
        f'{DYNAMIC}\n[tool.hatch.version]\nsource = "vcs"\nraw-options = {{root = "../.."}}',
    ),
    "flitted": ("flitted", '"flit_core>=3.2,<4"', "flit_core.buildapi", DYNAMIC),
    "poem": ("poem", '"poetry>=0.12"', "poetry.masonry.api", STATIC),
    "by_pdm": ("src/by_pdm", '"pdm-backend"', "pdm.backend", f'{DYNAMIC}\n[tool.pdm.version]\nsource = "scm"'),
    "by_uv": ("src/by_uv", '"uv_build>=0.8"', "uv_build", STATIC),
}
REPORT = """
import importlib, importlib.metadata as m
for plugin in m.entry_points(group="plugins"):
    print(plugin.name, m.version(plugin.name), importlib.import_module(plugin.name + ".later").size)
"""


def test_each_back_end_gives_an_editable_with_its_version_scripts_and_entry_points(scratch):
    files = {"pyproject.toml": '[tool.uv.workspace]\nmembers = ["members/*"]\n'}
    for name, (folder, requires, back_end, rest) in MEMBERS.items():
        files[f"members/{name}/{folder}/__init__.py"] = '__version__ = "1.5"\ndef main(): print(__name__)\n'
        files[f"members/{name}/pyproject.toml"] = (
            f'[build-system]\nrequires = [{requires}]\nbuild-backend = "{back_end}"\n[project]\nname = "{name}"\n'
            'description = "A member"\n'
            f'scripts = {{{name} = "{name}:main"}}\nentry-points = {{plugins = {{{name} = "{name}"}}}}\n{rest}\n'
        )
    write({scratch / name: text for name, text in files.items()})
    commit = "git -c user.name=a -c user.email=a@example.com commit -qm a"
    subprocess.run(f"git init -q && git add . && {commit} && git tag v1.5", shell=True, check=True, cwd=scratch)
    result = command("solve", "--from", ".", *RTX_3080, "--no-torch", "--install", cwd=scratch)
    assert result.returncode == 0, result.stdout + result.stderr
    assert subprocess.getoutput(f"git -C {scratch} status --short --ignored members") == ""

    write({scratch / f"members/{name}/{folder}/later.py": "size = 5" for name, (folder, *_) in MEMBERS.items()})
    programs = scratch / ".gpuenv/env/bin"
    report = subprocess.check_output([programs / "python", "-c", REPORT], text=True)
    assert set(report.splitlines()) == {f"{name} 1.5 5" for name in MEMBERS}
    assert [subprocess.getoutput(str(programs / name)) for name in MEMBERS] == list(MEMBERS)
