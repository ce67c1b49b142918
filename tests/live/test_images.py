"""The container files, built by real engines on a Debian image that is made here, so that no registry is contacted."""

import json
import os
import shlex
import shutil
from functools import partial
from pathlib import Path

import pytest

from gpuenv.backends.trust import system_bundle
from gpuenv.export.formats.container import ROOT, SOURCES, VERIFY
from gpuenv.tables import settings
from tests.live.conftest import NOBODY, SUPPORT, command
from tests.support.exports import run, smi
from tests.support.gpu.binaries import library
from tests.support.servers.packages import Index, wheel
from tests.support.servers.server import Server, self_signed
from tests.support.tools import debian_mirror, tool

pytestmark = pytest.mark.live
BASE = settings("export")["images"][0]["name"]
ANYBODY = 54321
SECRET = "hunter2"
PYPROJECT = """\
build-system = {{requires = ["setuptools"], build-backend = "setuptools.build_meta"}}
project = {{name = "net", version = "1.0", dependencies = ["{}"]}}
tool.setuptools.py-modules = ["net"]
"""
IN_IMAGE = """
import getpass, os, inhouse, net, torch, torchvision
getpass.getuser()
os.mkdir(os.environ["HOME"] + "/.triton")
os.stat(torch.__cached__)
print(os.getuid(), "read-only" * (os.statvfs("/").f_flag & os.ST_RDONLY), net.size, torch.ones(2).sum().item())
"""
OWN_NETWORK = ("PIP_INDEX_URL", "CONDA_CHANNEL_ALIAS", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


def succeeds(*words, **options):
    result = run(*words, **options)
    assert result.returncode == 0, (result.stdout + result.stderr)[-6000:]
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def base(scratch):
    """A folder with Debian 12 and apt, and no more."""
    if os.getuid() or not all(map(shutil.which, ("buildah", "fakeroot", "mmdebstrap"))):
        (pytest.fail if os.environ.get("GPUENV_CI") else pytest.skip)("needs root, buildah, fakeroot and mmdebstrap")
    succeeds("mmdebstrap", "--variant=apt", "bookworm", scratch / "base", debian_mirror())
    return scratch / "base"


@pytest.fixture
def project(desk, tmp_path, monkeypatch):
    """A repository that needs a wheel from a company's server, with the files for a build's secrets among its own."""
    authority, certificate = self_signed(tmp_path)
    file = Index(tmp_path / "served").add_file("inhouse", *wheel("inhouse", "1.0"))
    folder = desk / "my project"
    (folder / "secrets").mkdir(parents=True)
    (folder / "net.py").write_text("size = 5\n")
    (folder / "net.py").chmod(0o600)
    (folder / ".env").write_text(f"TOKEN={SECRET}\n")
    # This machine may itself be behind a proxy that signs with a CA of its own.
    (folder / "secrets/ca").write_text(Path(system_bundle()).read_text() + authority.read_text())
    lines = [f"{name}={shlex.quote(value)}" for name, value in os.environ.items() if name.upper() in OWN_NETWORK]
    (folder / "secrets/mirrors").write_text("\ufeff" + "\r\n".join([*lines, f"UNUSED={SECRET}", ""]))
    for name in ("PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(name, str(folder / "secrets/ca"))
    monkeypatch.chdir(folder)
    with Server(tmp_path / "served", certificate) as server:
        yield f"inhouse @ {server.url}/inhouse/{file.name}", authority.read_text().splitlines()[1]


def export(kind, *solving):
    machine = ("--gpu", "T4", "--driver", "410.79")
    for words in ((*solving, *machine, "--project-sources"), ("export", kind, "-o", "recipe")):
        result = command(*words)
        assert result.returncode == 0, result.stdout + result.stderr


def assert_clean(root, certificate_line):
    """The image holds no cache and no secret."""
    assert sorted(os.listdir(f"{root}{ROOT}")) == [".env.gpuenv", "env", "setup.sh", "sources"]
    places = [f"{root}/{name}" for name in ("root", "tmp", "var/tmp", "var/cache/apt", "var/lib/apt")]
    left = run("find", *places, "-type", "f", "-size", "+8k").stdout
    searched = [f"{root}{name}" for name in ("/etc", "/root", "/usr/local", SOURCES, f"{ROOT}/env/share/gpuenv")]
    assert (left, run("grep", "-rlF", "-e", SECRET, "-e", certificate_line, *searched).stdout) == ("", "")


@pytest.fixture
def buildah(base, scratch):
    """Runs buildah on a store of its own, which has the base image. Its commands run in a chroot, as works anywhere."""
    store = ("--root", scratch / "store", "--runroot", scratch / "running")
    call = partial(succeeds, "buildah", *store, env=os.environ | {"BUILDAH_ISOLATION": "chroot"})
    container = call("from", "scratch").strip()
    call("add", container, base, "/")
    call("commit", "--rm", container, f"docker.io/library/{BASE}")
    yield call
    call("rm", "--all")
    call("rmi", "--all", "--force")
    run("umount", scratch / "store/overlay")


def test_buildah_builds_an_image_that_any_user_runs_on_a_read_only_root(buildah, project, desk):
    requirement, certificate_line = project
    # The smallest real stack: torch 1.2.0 for CUDA 10.0.
    Path("requirements.txt").write_text(f"torchvision\n{requirement}\n")
    export("dockerfile", "revive", "--no-install")
    secrets = [f"--secret=id={name},src=secrets/{name}" for name in ("mirrors", "ca")]
    build = partial(buildah, "build", "--layers", "--pull-never", *secrets, "-f", "recipe", "-t", "made", ".")
    first = build()
    Path("net.py").write_text("size = 6\n")
    second = build()
    assert ("conda packages with micromamba" in first, "passed   gpu-code" in first) == (True, True)
    assert ("conda packages with" in second, SECRET in first + second) == (False, False)

    container = buildah("from", "--pull-never", "made").strip()
    root = buildah("mount", container).strip()
    assert_clean(root, certificate_line)
    config = json.loads(buildah("inspect", "--type=image", "made"))["OCIv1"]["config"]

    def as_anybody(*words, variables=()):
        """buildah has no --read-only, so this starts the image's entry point as an engine with that flag would."""
        mounts = 'mount -o remount,bind,ro "$0"; mount -t proc proc "$0/proc"; mount --rbind /dev "$0/dev"'
        mounts += f'; mount -t tmpfs tmpfs "$0/tmp"; mount --bind {desk} "$0/mnt"'
        start = ("unshare", "--mount", "sh", "-ec", f'{mounts}; exec chroot --userspec={ANYBODY}:{ANYBODY} "$0" "$@"')
        return succeeds(*start, root, "env", "-i", *config["Env"], *variables, *config["Entrypoint"], *words)

    assert as_anybody("python", "-c", IN_IMAGE).split() == [str(ANYBODY), "read-only", "6", "2.0"]
    compiling = "cd /tmp; echo 'int main() {}' >a.cpp; g++ a.cpp && echo $TORCH_CUDA_ARCH_LIST"
    assert as_anybody("sh", "-c", compiling) == "7.5\n"

    # On a node with a GPU, for which the CPU and a stand-in driver do duty.
    shutil.copy(SUPPORT / "gpu_on_cpu.py", desk / "sitecustomize.py")
    (desk / "libcuda.so.1").write_bytes(library(source=(SUPPORT / "libcuda.c").read_text()))
    (desk / "nvidia-smi").write_text(f"#!/bin/sh\n{smi('410.79', 'Tesla T4:7.5', 'Tesla T4:7.5')}\n")
    (desk / "nvidia-smi").chmod(0o755)
    on_gpu = ("PATH=/mnt:/usr/bin:/bin", "PYTHONPATH=/mnt", "LD_LIBRARY_PATH=/mnt")
    assert "Verified: a kernel ran" in as_anybody(*VERIFY.split(), variables=on_gpu)

    Path("setup.sh").write_text(Path("setup.sh").read_text().replace("# Lock: ", "# Lock: 0"))
    with pytest.raises(AssertionError, match=r"(?m)^\s*setup\.sh is from another lock"):
        build()


def test_apptainer_builds_and_runs_an_image_without_root(base, project, desk):
    requirement, certificate_line = project
    Path("pyproject.toml").write_text(PYPROJECT.format(requirement))
    export("apptainer", "solve", "--from", ".", "--no-torch")
    recipe = Path("recipe").read_text()
    assert f"Bootstrap: docker\nFrom: {BASE}\n" in recipe
    Path("recipe").write_text(recipe.replace(f"docker\nFrom: {BASE}\n", f"localimage\nFrom: {desk}/base\n"))

    succeeds("cp", "-a", base, tool("apptainer", "apptainer").parent, desk)
    shutil.rmtree(desk / "base/dev")
    succeeds("chown", "-Rh", f"{NOBODY}:{NOBODY}", desk)
    variables = {f"APPTAINER_{name}DIR": str(desk) for name in ("TMP", "CACHE", "CONFIG")}
    variables["PATH"] = f"{desk}/apptainer/bin:{os.defpath}"
    apptainer = partial(succeeds, "apptainer", env=variables, user=NOBODY, group=NOBODY, extra_groups=[])
    image = desk / "image"
    assert SECRET not in apptainer("build", "--sandbox", "--bind", f"{Path.cwd()}/secrets:/mnt", image, "recipe")
    assert_clean(image, certificate_line)
    code = "import os, inhouse, net; print(os.getuid(), os.access(net.__file__, os.W_OK), net.__file__)"
    for way in ("run", "exec"):
        said = apptainer(way, "--contain", "--pwd=/", image, "python", "-c", code)
        assert f"{NOBODY} False {SOURCES}/net/net.py" in said
