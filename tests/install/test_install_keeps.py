"""What the user added to an environment, and what still runs in it, outlasts a change of the lock."""

# ruff: noqa: F811

import json
import os
import subprocess
from pathlib import Path

import pytest

from gpuenv.runtime.setup import removal
from tests.support.faults import GPUENV, PREFIX, imports, slots
from tests.support.gpu.binaries import library
from tests.support.installing import (  # noqa: F401
    Installer,
    add_editable,
    add_wheel,
    as_released,
    in_environment,
    installer,
    micromamba,
    pip,
    python,
)
from tests.support.servers.strict_world import publish_channel, world_server  # noqa: F401
from tests.support.servers.world import SITE


def files_in(folder):
    names = (str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())
    return sorted(names)


@pytest.mark.parametrize("released", [False, True], ids=["new", "made by 0.1.0"])
def test_packages_installed_by_hand_are_carried_over(installer, released):
    installer.change("pillow")
    if released:
        as_released()
    add_wheel("extra", requires=["pillow"])
    add_editable("mine")
    # As with tzdata, the lock has a conda package of this name that is something else.
    add_wheel("ninja")
    said = installer.change("six")
    assert "Carried over what was added by hand: extra 1.0, mine 0.1, ninja 1.0" in said
    assert "extra 1.0 requires pillow, which is not installed" in said
    installer.change("low")
    installer.change("low", "six")
    assert (imports("extra, ninja, low"), imports("pillow"), len(slots())) == (True, False, 2)
    assert in_environment("mine-tool").stdout.strip() == str(Path("mine/src/mine/__init__.py").absolute())
    pip("uninstall", "--yes", "extra")
    assert not imports("extra")


def test_what_cannot_be_carried_over_stops_the_install_until_it_is_forced(installer):
    installer.change("--source", "pip")
    first = PREFIX.resolve()
    add_wheel("kernels", files={"kernels/_C.so": library(source='char needs[] = "libtorch_cpu.so";')})
    add_wheel("plain", files={"plain/_C.so": library()})
    add_wheel("overlap", files={"six/__init__.py": "mine = True"})
    add_editable("low")
    record = {"name": "htop", "version": "3.0", "build": "0", "files": ["bin/htop"]}
    (PREFIX / "conda-meta/htop-3.0-0.json").write_text(json.dumps(record))
    (PREFIX / "bin/htop").write_text("from conda")
    installer.solve("six", "low", "--source", "conda")
    code, said = installer.attempt()
    assert (code, PREFIX.resolve(), slots(), "plain" in said) == (2, first, [first], False), said
    for words in ("kernels 1.0: it is compiled against", "htop 3.0: conda", "overlap 1.0: its", "low 0.1: it is your"):
        assert words in said
    assert "without what was added by hand: htop 3.0, kernels 1.0, low 0.1, overlap" in installer.install("--force")
    installer.change("pillow")
    assert {"bin/htop", f"{SITE}/kernels/_C.so"} < set(files_in(first))


def test_a_locked_package_that_was_replaced_by_hand_is_restored_and_named(installer):
    installer.change("low")
    add_wheel("low", "1.0")
    assert "low 1.0, installed by hand, gave way to the lock's 2.0" in installer.install()
    assert python("import low; print(low.__version__)") == "2.0"


@pytest.mark.parametrize("released", [False, True], ids=["new", "made by 0.1.0"])
def test_files_that_were_saved_or_edited_in_it_are_never_deleted(installer, released):
    installer.change("six", "low==1.0")
    if released:
        as_released()
    first = PREFIX.resolve()
    mine = {
        "results/run 1.txt": "three weeks",
        f"{SITE}/low/weights.bin": "downloaded",
        f"{SITE}/low/__init__.py": "patched = 'low'",
        f"{SITE}/six/__init__.py": "patched = 'six'",
    }
    for name, text in mine.items():
        (PREFIX / name).parent.mkdir(exist_ok=True)
        (PREFIX / name).write_text(text)
    said = installer.change("six", "low==2.0")
    assert f"are still in {first}: {SITE}/low/__init__.py" in said
    assert f"{first} stays, with only the files that gpuenv did not put there" in installer.change("six", "pillow")
    installer.change("six")
    assert {name: (first / name).read_text() for name in files_in(first)} == mine
    assert (PREFIX / "results/run 1.txt").read_text() == "three weeks"
    assert (python("import six; print(six.patched)"), imports("low")) == ("six", False)


JOB = "import sys; print('started', flush=True); input(); import six; print(six.__version__)"


@pytest.mark.parametrize("start", [(*GPUENV, "run", "--", "python"), (PREFIX / "bin/python",)], ids=["run", "direct"])
def test_a_running_job_keeps_its_environment(installer, start):
    installer.change("six")
    first = PREFIX.resolve()
    with subprocess.Popen([*start, "-c", JOB], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        assert job.stdout.readline() == "started\n"
        installer.change("low")
        assert f"{first} is still in use" in installer.change("pillow")
        assert job.communicate("\n")[0] == "1.16.0\n"
    installer.install()
    assert not first.exists()


def test_a_program_other_than_python_keeps_it_too(installer):
    installer.change()
    first = PREFIX.resolve()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=first / "bin"):
        installer.change("low")
        installer.change("six")
        assert imports("torch", first)


def test_a_kernel_that_was_registered_under_0_1_0_keeps_its_environment(installer):
    installer.change()
    first, kernel = PREFIX.resolve(), Path.home() / ".local/share/jupyter/kernels/mine/kernel.json"
    kernel.parent.mkdir(parents=True)
    kernel.write_text(json.dumps({"argv": [str(first / "bin/python"), "-m", "ipykernel_launcher"]}))
    assert f"change {first} to {PREFIX.absolute()}." in installer.change("six")
    installer.change("low")
    assert imports("torch", first)


def test_damaged_records_do_not_stop_the_next_install(installer):
    installer.change()
    add_editable("mine")
    for pattern in ("conda-meta/ninja-*.json", "share/gpuenv/*.json", f"{SITE}/mine-*/direct_url.json"):
        for record in PREFIX.glob(pattern):
            record.write_text("")
    installer.change("six")
    assert imports("mine, six")


def test_where_other_machines_may_use_it_an_environment_stays_for_a_month(gpuenv, monkeypatch, tmp_path):
    """The mount table is a stand-in for that of a cluster."""
    (tmp_path / "mounts").write_text(f"/dev/sda / ext4 rw 0 0\nserver:/home {tmp_path} nfs4 rw 0 0\n")
    monkeypatch.setattr(removal, "MOUNTS", tmp_path / "mounts")
    installing = Installer(gpuenv, "install")
    installing.change()
    first = PREFIX.resolve()
    installing.change("six")
    assert "a job on another machine" in installing.change("low")
    assert imports("torch", first)
    (first / "share/gpuenv/replaced").write_text("1000000000")
    installing.install()
    assert not first.exists()


def test_an_edit_stays_in_its_own_environment_and_large_libraries_are_shared(installer, tmp_path):
    files = {"lib/libbig.so": library() + bytes(1 << 20), "include/big.h": "// as published"}
    installer.change("six", "conda:big", *publish_channel(tmp_path / "channel", {"big": files}))
    installer.install("-p", "other")
    edited = ("include/big.h", f"{SITE}/six/__init__.py")
    before = [(PREFIX / name).read_text() for name in edited]
    for name in edited:
        (PREFIX / name).write_text((PREFIX / name).read_text().swapcase())
    installer.install("-p", "later")
    assert [[Path(prefix, name).read_text() for name in edited] for prefix in ("other", "later")] == [before] * 2
    shared = PREFIX / "lib/libbig.so"
    assert (shared.samefile("other/lib/libbig.so"), shared.stat().st_mode & 0o222) == (True, 0)


def test_an_environment_made_by_0_1_0_stops_sharing_at_the_next_install(installer):
    installer.change("six")
    first = PREFIX.resolve()
    as_released()
    os.link(PREFIX / SITE / "six/__init__.py", "cached.py")
    installer.install()
    assert (PREFIX.resolve(), Path("cached.py").stat().st_nlink) == (first, 1)
    assert python("import sys; print(sys.executable)", first) == str(PREFIX.absolute() / "bin/python")
