"""The wheels of PyTorch's own index, named and laid out as they are there."""

import hashlib

import pytest

from tests.conftest import RTX_3080
from tests.support.servers.packages import wheel
from tests.support.servers.world import PYTHON, tag, torch_files

X86, ARM = "manylinux_2_28_x86_64", "manylinux_2_28_aarch64"


@pytest.fixture
def publish(growing):
    """Each CUDA has a folder of files, and one page lists a project's files from all of them."""

    def add(folder, name, version, wheel_tag, cuda=None):
        files = torch_files(version, cuda, "sm_86 sm_90") if name == "torch" else None
        filename, data = wheel(name, version, [] if files else ["torch"], wheel_tag, files)
        for path in (growing.root / "index" / folder, growing.root / "index" / name):
            path.mkdir(parents=True, exist_ok=True)
        (growing.root / "index" / folder / filename).write_bytes(data)
        link = f"/index/{folder}/{filename.replace('+', '%2B')}"
        with (growing.root / "index" / name / "index.html").open("a") as page:
            page.write(f'<a href="{link}#sha256={hashlib.sha256(data).hexdigest()}">{filename}</a>\n')
        return growing.url + link, hashlib.sha256(data).hexdigest()

    return add


@pytest.mark.parametrize("vision_tag", [f"py3-none-{X86}", "py3-none-any", f"cp39-abi3-{X86}", tag(PYTHON, X86)])
def test_a_companion_is_found_by_any_tag_and_locked_with_the_pages_hash(solved, growing, publish, vision_tag):
    torch = publish("cu126", "torch", "2.14.1+cu126", tag(PYTHON, X86), "12.6")
    vision = publish("cu126", "torchvision", "0.29.1+cu126", vision_tag)
    publish("cu130", "torchvision", "0.29.1+cu130", vision_tag)
    publish("cu126", "torchvision", "0.29.1+cu126", f"py3-none-{ARM}")
    lock = solved(
        *RTX_3080, "torch==2.14.1", "torchvision", "--python", PYTHON, "--torch-index", f"{growing.url}/index"
    )
    assert [(lock.find(name).url, lock.find(name).sha256) for name in ("torch", "torchvision")] == [torch, vision]
    assert [path for path in growing.served if path.startswith("/index/cu")] == []


def test_arm_wheels_are_known_by_their_folder(solved, growing, publish):
    forge = growing.root / "conda" / "conda-forge"
    x86 = (forge / "linux-64" / "repodata.json").read_text()
    arm = x86.replace('"subdir": "linux-64"', '"subdir": "linux-aarch64"').replace("_linux-64", "_linux-aarch64")
    (forge / "linux-aarch64" / "repodata.json").write_text(arm)
    wanted = []
    for name, version in {"torch": "2.5.1", "torchvision": "0.20.1"}.items():
        publish("cpu", name, version, tag(PYTHON, ARM))
        wanted.append(publish("cu124", name, version, tag(PYTHON, "linux_aarch64"), "12.4"))
        publish("cu121", name, version, tag(PYTHON, ARM))
    # A mirror may file a CPU wheel under the CUDA whose page lists it.
    publish("cu124", "torch", "2.6.0", tag(PYTHON, ARM))
    machine = ("--gpu", "H100", "--driver", "550.120", "--platform", "linux-aarch64", "--source", "pip")
    lock = solved(*machine, "torch", "torchvision", "--python", PYTHON, "--torch-index", f"{growing.url}/index")
    assert [(lock.find(name).url, lock.find(name).sha256) for name in ("torch", "torchvision")] == wanted
