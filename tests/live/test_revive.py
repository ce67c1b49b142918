"""Small repositories of each shape are revived with real installs, and their scripts start."""

import contextlib
import io
import json
import shutil
import subprocess

import pytest

from gpuenv.cli import execute
from tests.conftest import RTX_3080
from tests.live.conftest import command
from tests.support.servers.apex_server import stand_in_apex

pytestmark = pytest.mark.live

PRINTS_VERSION = "import tqdm\nprint('started', tqdm.__version__)\n"
SETUP = "from setuptools import setup, find_packages\n"
SHAPES = {
    "imports alone": {"main.py": "import yaml, PIL.Image\nfrom dateutil import tz\nprint('started 4.46.0')\n"},
    "README": {
        "README.md": "# Demo\n\n## Setup\n\n```sh\nconda create -n demo python=3.8\npip install tqdm==4.46.0\n```\n",
        "main.py": PRINTS_VERSION,
    },
    "setup.py that writes a file and finds no package": {
        "setup.py": SETUP + "open('lib/core.py', 'a').write('broken(')\n"
        "setup(name='demo', packages=find_packages(), install_requires=['tqdm==4.46.0'])\n",
        "lib/core.py": PRINTS_VERSION,
        "main.py": "import subprocess\nsubprocess.check_call(['python', '-c', 'import lib.core'], cwd='/')\n",
    },
    "pyproject.toml with a lock and a version from git": {
        "pyproject.toml": '[build-system]\nrequires = ["hatchling", "hatch-vcs"]\nbuild-backend = "hatchling.build"\n'
        '[project]\nname = "demo"\ndynamic = ["version"]\ndependencies = ["tqdm"]\n'
        '[project.scripts]\ndemo = "demo:main"\n[tool.hatch.version]\nsource = "vcs"\n',
        "poetry.lock": '[[package]]\nname = "tqdm"\nversion = "4.46.0"\n',
        "src/demo/__init__.py": "import tqdm\ndef main(): print('started', tqdm.__version__)\n",
        "main.py": "import subprocess\nsubprocess.check_call(['demo'])\n",
    },
    "package in a subfolder": {
        "core/setup.cfg": "[metadata]\nname = demo\n[options]\npackages = find:\ninstall_requires = tqdm==4.46.0\n",
        "core/setup.py": SETUP + "setup()\n",
        "core/demo/__init__.py": PRINTS_VERSION,
        "main.py": "import demo\n",
    },
    "Dockerfile and a program": {
        "docker/gpu.Dockerfile": "FROM python:3.9\nRUN pip install tqdm==4.46.0\n",
        "main.py": "import shutil, subprocess, sys\nassert shutil.which('ffmpeg').startswith(sys.prefix)\n"
        "subprocess.check_call(['ffmpeg', '-version'])\n" + PRINTS_VERSION,
    },
}

KERNEL = """
#include <Python.h>
__global__ void twice(float *x) { x[threadIdx.x] *= 2; }
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};
PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&definition); }
"""
EXTENSION = {
    "requirements.txt": "torch==2.10.0\n",
    "kernels/setup.py": SETUP + "import torch\nfrom torch.utils.cpp_extension import BuildExtension, CUDAExtension\n"
    "assert torch.cuda.is_available()\n"
    "setup(name='fast', packages=find_packages(), ext_modules=[CUDAExtension('fast._C', ['twice.cu'])],\n"
    "      cmdclass={'build_ext': BuildExtension})\n",
    "kernels/twice.cu": KERNEL,
    "kernels/fast/__init__.py": "import torch\nfrom . import _C\n",
    "main.py": "import fast\nprint('started', fast.__file__)\n",
}
FOUNDING_CASE = {
    "requirements.txt": "torch==1.4.0\ntorchvision==0.2.0\nscipy==1.4.1\ntransforms3d==0.3.1\n"
    "glumpy==1.0.6\nyaml\npprint\n",
    "README.md": "## Installation\n\n```\npip install -r requirements.txt\n"
    "git clone https://github.com/NVIDIA/apex\ncd apex\npython setup.py install --cuda_ext --cpp_ext\n```\n",
    "main.py": "import pprint, yaml, torch, torchvision, scipy.io, transforms3d, glumpy\nfrom apex import amp\n"
    "print('started')\n",
}


@pytest.fixture
def repository(scratch):
    """Writes a repository with one commit, and afterwards sees that none of its files has changed."""
    folder = scratch / "repository"

    def git(*arguments):
        identity = ("-c", "user.name=gpuenv", "-c", "user.email=gpuenv@example.com")
        return subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True).stdout

    def write(files):
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        for arguments in (["init"], ["add", "."], ["commit", "--message", "Start"]):
            git(*arguments)
        return folder

    yield write
    changed = git("diff", "--name-only")
    shutil.rmtree(folder)
    assert changed == b""


def revived(folder):
    result = command("revive", folder, *RTX_3080, "--compile-only", "--", "python", "main.py")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Not built" not in result.stdout
    return result.stdout


@pytest.mark.parametrize("shape", SHAPES)
def test_a_repository_starts(repository, shape):
    assert "\nstarted 4.46.0\n" in revived(repository(SHAPES[shape]))


def test_a_cuda_extension_in_a_subfolder_is_built_without_a_gpu_and_outside_the_repository(repository):
    folder = repository(EXTENSION)
    output = revived(folder)
    assert f"started {folder}/kernels/fast/__init__.py" in output
    assert "with sm_86" in next(line for line in output.splitlines() if line.startswith("passed   fast"))
    assert not list((folder / "kernels").rglob("*.so"))


@pytest.mark.usefixtures("own_cache")
def test_the_founding_case_takes_one_command(repository, scratch):
    folder, output = repository(FOUNDING_CASE), io.StringIO()
    with stand_in_apex(scratch / "served"), contextlib.redirect_stdout(output):
        code = execute(["revive", str(folder), *RTX_3080, "--compile-only", "--json", "--", "python", "main.py"])
    result = json.loads(output.getvalue())
    assert (code, result.get("command_status")) == (0, 0), output.getvalue()
    passed = {each["module"] for each in result["imports"] if each["status"] == "passed"}
    assert passed == {"apex", "glumpy", "scipy.io", "torch", "torchvision", "transforms3d", "yaml"}
    versions = {package["name"]: package["version"] for package in result["packages"]}
    assert [versions[name] for name in ("scipy", "transforms3d", "glumpy")] == ["1.4.1", "0.3.1", "1.0.6"]
