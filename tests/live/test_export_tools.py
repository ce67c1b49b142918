"""Each export in the hands of its real tool, against the loopback world."""

import json
import os
from pathlib import Path

import pytest

from gpuenv.export.exporter import write_export
from gpuenv.export.outputs import write_outputs
from tests.conftest import RTX_3080
from tests.export.test_export import with_source
from tests.live.conftest import real_conda
from tests.support.exports import HOSTILE, from_git, run, served
from tests.support.servers.strict_world import world_server  # noqa: F401
from tests.support.servers.world import PYTHON, SITE
from tests.support.tools import tool

pytestmark = [pytest.mark.live, pytest.mark.usefixtures("tools", "world")]
HERE = (*RTX_3080, "--python", PYTHON)


@pytest.fixture(scope="module")
def tools():
    specs = {"micromamba": [], "pixi": [], "shellcheck": [], "conda-lock": ["conda-lock 4.*", "python 3.12.*"]}
    return {"conda": real_conda(), **{name: tool(name, *more or [name]) / name for name, more in specs.items()}}


@pytest.fixture
def use(tools, world, tmp_path, monkeypatch):
    """Runs a tool that knows only the world's channel."""
    mirrors = {"conda-forge": [f"{world.url}/conda/conda-forge"]}
    condarc = {"channels": ["conda-forge"], "default_channels": [], "mirrored_channels": mirrors}
    (tmp_path / "home/.condarc").write_text(json.dumps(condarc))
    for name, value in {"CONDA_PKGS_DIRS": tmp_path / "pkgs", "MAMBA_ROOT_PREFIX": tmp_path / "root"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "12.4")

    def call(name, *arguments):
        result = run(tools[name], *arguments)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return call


def held(prefix):
    """Names and versions, of conda's packages and then of the wheels."""
    records = [json.loads(path.read_bytes()) for path in Path(prefix).glob("conda-meta/*.json")]
    wheels = [path.stem.replace("_", "-").rsplit("-", 1) for path in Path(prefix, SITE).glob("*.dist-info")]
    return {record["name"]: record["version"] for record in records}, dict(wheels)


def locked(lock):
    return tuple({p.name: p.version for p in lock.managed_by(manager)} for manager in ("conda", "pip"))


@pytest.mark.parametrize("installer", ["micromamba", "conda"])
def test_explicit_and_requirements_together_are_the_lock(gpuenv, solved, use, world, installer):
    lock = served(solved(*HERE, "six"), world)
    write_export(lock, "explicit", "explicit.txt")
    write_export(lock, "requirements", "requirements.txt")
    create = (installer, "create", "-y", "-p", Path("env").absolute(), "--file", "explicit.txt")
    world.tampered = r"/cuda-nvcc-.*bz2$"
    with pytest.raises(AssertionError, match=r"(?i)sha256|checksum"):
        use(*create)
    world.tampered = None
    use(*create)
    assert run("env/bin/python", "-m", "pip", "install", "--no-deps", "-r", "requirements.txt").returncode == 0
    assert held("env") == locked(lock)
    assert gpuenv("install", "--builds-only", "-p", "env").code == 0


@pytest.mark.parametrize("installer", ["micromamba", "conda"])
def test_environment(gpuenv, solved, use, installer):
    lock = solved(*HERE, "six")
    assert gpuenv("export", "environment", "-o", "exported.yml").code == 0
    use(installer, "env", "create", "-y", "-p", Path("env").absolute(), "-f", "exported.yml")
    conda, wheels = held("env")
    assert (set(lock.platforms[0].chosen) <= set(conda), conda.items() <= locked(lock)[0].items()) == (True, True)
    assert wheels == locked(lock)[1]


def test_conda_lock_installs_the_lock_and_locks_the_environment_file(solved, use, tools, world):
    lock = served(solved(*HERE, "--source", "conda"), world)
    write_outputs(lock, "served")
    Path("names.json").write_text("{}")
    conda = ("--conda", tools["micromamba"])
    use("conda-lock", "install", *conda, "-p", Path("env").absolute(), "served/conda-lock.yml")
    assert held("env") == locked(lock)
    write_export(lock, "environment", "exported.yml")
    names = ("--pypi_to_conda_lookup_file", Path("names.json").absolute().as_uri())
    machine = ("-p", "linux-64", "--with-cuda", "12.4")
    use("conda-lock", "lock", *conda, *names, *machine, "-f", "exported.yml", "--lockfile", "theirs.yml")
    assert lock.find("pytorch").sha256 in Path("theirs.yml").read_text()


@pytest.mark.parametrize("source", ["pip", "conda"])
def test_pixi(gpuenv, solved, use, world, tmp_path, source):
    lock = solved(*HERE, "--source", source, *from_git(tmp_path / "repository"))
    assert gpuenv("export", "pixi", "-o", "pixi.toml").code == 0
    # pixi would download its map of names. Mirrors are in its configuration, as a user's would be.
    Path("names.json").write_text(json.dumps({"pytorch": "torch", "numpy": "numpy", "setuptools": "setuptools"}))
    mapped = '[workspace]\nconda-pypi-map = { "conda-forge" = "names.json" }\n'
    Path("pixi.toml").write_text(Path("pixi.toml").read_text().replace("[workspace]\n", mapped))
    Path(".pixi").mkdir()
    Path(".pixi/config.toml").write_text(f'mirrors."{lock.channels[0]}" = ["{world.url}/conda/conda-forge"]\n')
    Path("pixi.toml").write_text(Path("pixi.toml").read_text() + f'[pypi-options]\nindex-url = "{world.url}/simple"\n')
    code = (
        "import os, six, torch; print(torch.__version__, os.environ['TORCH_CUDA_ARCH_LIST'], os.environ['CUDA_HOME'])"
    )
    prefix = Path(".pixi/envs/default").absolute()
    assert use("pixi", "run", "python", "-c", code) == f"2.10.0 8.6 {prefix}\n"
    assert held(prefix) == locked(lock)


def test_the_script_passes_shellcheck(solved, use):
    lock = solved(*HERE, "torch-scatter")
    write_export(lock, "script", "setup.sh")
    old = solved("torch", "--gpu", "T4", "--driver", "410.79")
    write_export(with_source(old, os.path.abspath(HOSTILE)), "script", "odd.sh")
    both = solved("six", "--no-torch", "--gpu", "T4", "--gpu", "none")
    write_export(both, "script", "both.sh")
    write_export(both.parts[1], "script", "cpu.sh")
    assert use("shellcheck", "setup.sh", "odd.sh", "both.sh", "cpu.sh") == ""
