"""Writing a bundle, and what its script refuses before it has an installer. tests/live installs from bundles."""

import hashlib
import io
import os
import signal
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from gpuenv import api
from gpuenv.bundle import builds
from tests.backends.test_build_code import needs_numpy, recorder  # noqa: F401
from tests.backends.test_named_sources import TOKEN, server  # noqa: F401
from tests.backends.test_sources import SECRET
from tests.support.bundles import members, on_node, stand_in_installer  # noqa: F401
from tests.support.exports import bare_path, run, smi
from tests.support.faults import SOLVE, set_timeouts, start
from tests.support.servers.repositories import publish_repository
from tests.support.servers.server import DROP, STALL
from tests.support.servers.world import IN_TREE, SDIST_BACKEND

# ruff: noqa: F811

pytestmark = pytest.mark.usefixtures("stand_in_installer")
EXPORT = ("export", "bundle", "-o", "env.tar")


@pytest.fixture
def export(gpuenv, solved, tmp_path, monkeypatch):
    """Solves, exports, and returns the lock."""
    (tmp_path / "builds").touch()
    monkeypatch.setenv("STANDIN_BUILDS", str(tmp_path / "builds"))

    def solve_and_export(*arguments):
        lock, result = solved(*SOLVE[1:], *arguments), gpuenv(*EXPORT)
        assert result.code == 0, result
        return lock

    return solve_and_export


@pytest.fixture
def setup(machine, tmp_path):
    """Runs a bundle's script, and holds it to having changed nothing, since none of these gets to install."""
    variables = {"PATH": f"{machine.root}:{bare_path(tmp_path / 'bare')}", "HOME": str(tmp_path / "home")}

    def refused(script, *arguments):
        before = sorted([*script.parent.rglob("*"), *(tmp_path / "home").rglob("*")])
        result = run("bash", script, *arguments, env=variables)
        assert sorted([*script.parent.rglob("*"), *(tmp_path / "home").rglob("*")]) == before
        return result.returncode, result.stderr

    return refused


def test_it_holds_the_script_first_and_then_every_locked_file(gpuenv, export):
    lock = export("six")
    files, first = members("env.tar"), Path("env.tar").read_bytes()
    assert list(files)[:2] == ["setup.sh", "micromamba"]
    hashes = {Path(name).name: hashlib.sha256(data).hexdigest() for name, data in list(files.items())[2:]}
    assert hashes == {package.filename: package.sha256 for package in lock.packages}
    again = gpuenv(*EXPORT, "--json")
    assert (again.json["paths"], Path("env.tar").read_bytes() == first) == (["env.tar"], True)
    assert f"Downloading {len(lock.packages)} packages" in again.err
    assert sorted(os.listdir()) == ["conda-lock.yml", "env.tar", "environment.yml"]


def test_a_damaged_bundle_is_refused(export, setup, tmp_path):
    export()
    script = on_node("env.tar", tmp_path / "node")
    bundle = script.with_name("env.tar")
    whole, text = bundle.read_bytes(), script.read_bytes()
    with tarfile.open(bundle) as tar:
        second, *_, last = tar.getmembers()[1:]

    def flipped(data, at):
        return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]

    cuts = (whole[: last.offset_data + 10], whole[: last.offset], b"")
    for damaged in (flipped(whole, last.offset_data), flipped(whole, second.offset + 30), *cuts):
        bundle.write_bytes(damaged)
        code, said = setup(script)
        assert (code, "is damaged, cut short" in said) == (2, True), said
    bundle.unlink()
    assert "Name it with --bundle FILE" in setup(script)[1]

    (tmp_path / "other.tar").write_bytes(flipped(whole, last.offset_data))
    assert run("tar", "-xf", tmp_path / "other.tar", cwd=script.parent).returncode == 0
    for arguments in ((), ("--bundle", tmp_path / "other.tar")):
        code, said = setup(script, *arguments)
        assert (code, f"{Path(last.name).name} does not have the hash" in said) == (2, True), said
    for damaged in (flipped(text, len(text) // 2), text[: len(text) // 2], text[:600]):
        script.write_bytes(damaged)
        code, said = setup(script)
        assert (code, "This script is damaged" in said) == (2, True), said


def test_an_add_on_is_built_once_and_a_machine_that_cannot_run_it_is_refused(gpuenv, export, setup, machine, tmp_path):
    # The machine that exports need not be able to run the lock.
    machine.nvml("470.82.01", "Tesla K80:3.7")
    export("torch-scatter")
    again = gpuenv(*EXPORT)
    assert (again.code, "temporary environment" in again.err) == (0, False)
    assert (tmp_path / "builds").read_text() == "torch-scatter 2.10.0 8.6\n"
    assert [Path(name).name for name in members("env.tar") if "built/" in name] == [
        "torch_scatter-2.1.2-py3-none-any.whl"
    ]
    assert not list((tmp_path / "cache").glob("bundle-*"))

    script = on_node("env.tar", tmp_path / "node")
    script.with_name("env.tar").unlink()
    for driver, gpu, code, words in (
        ("470.82.01", "NVIDIA GeForce RTX 3080:8.6", 1, "needs driver 525.60.13"),
        ("580.95", "NVIDIA H100:9.0", 1, "torch-scatter has no code for the H100 (sm_90)"),
        ("580.95", "NVIDIA A100:8.0", 1, "torch-scatter has no code for the A100 (sm_80)"),
        ("580.95", "NVIDIA GeForce RTX 4090:8.9", 2, "There is no bundle"),
    ):
        machine.smi(smi(driver, gpu))
        found, said = setup(script)
        assert (found, words in said) == (code, True), said


def test_no_credential_is_in_it(export, server, monkeypatch):
    files = {"pyproject.toml": IN_TREE, "backend.py": SDIST_BACKEND.replace('"oldie.py"', '"oldie.txt"')}
    repository, _ = publish_repository(server, "private", files)
    server.login = f"me:{SECRET}"
    login = server.url.replace("://", f"://me:{SECRET}@")
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"{login}/t/{SECRET}/conda")
    monkeypatch.setenv("PIP_INDEX_URL", f"{login}/{TOKEN}/simple")
    monkeypatch.setenv("GPUENV_SOURCE_URLS", f"{login}/{TOKEN}/mine/repo {login}/{TOKEN}/mine")
    Path("wanted.txt").write_text(f"oldie @ {repository.replace(server.url, login)}\n")
    mine = f"{login}/{TOKEN}/mine"
    named = (f"inhouse @ {mine}/inhouse/inhouse-1.0-py3-none-any.whl", "conda:tool", "--channel", f"{mine}/repo")
    export(*named, "--from", "wanted.txt", "--project-sources")
    held = members("env.tar")
    assert {"conda/tool-1.0-0.tar.bz2", "wheels/inhouse-1.0-py3-none-any.whl", "git/oldie.tar"} <= held.keys()
    with zipfile.ZipFile(io.BytesIO(held["wheels/oldie-1.0-py3-none-any.whl"])) as wheel:
        built = b"".join(map(wheel.read, wheel.namelist()))
    everything = Path("env.tar").read_bytes() + built
    assert (SECRET.encode() in everything, b".git/config" in everything) == (False, False)


def test_a_source_distribution_is_built_with_the_tools_that_the_lock_has_for_it(export, needs_numpy):
    export("oldie", "numpy==1.26.4")
    held = {name: data for name, data in members("env.tar").items() if "oldie" in name}
    with zipfile.ZipFile(io.BytesIO(held.pop("wheels/oldie-1.0-py3-none-any.whl"))) as wheel:
        assert (wheel.read("oldie.py"), held) == (b"built_under = ('1.26.4', '0.29.37', True)", {})


def test_a_failed_export_leaves_the_last_bundle(gpuenv, export, world, monkeypatch):
    export("six", "conda:ffmpeg")
    before = (sorted(os.listdir()), Path("env.tar").read_bytes())
    for pattern in (r"six-.*whl$", r"ffmpeg-.*bz2$"):
        for fault, words in ((None, "was expected"), (404, "404"), (DROP, "closed before the end")):
            set_timeouts(monkeypatch, retries=0)
            world.tampered, world.faults = (None, {pattern: fault}) if fault else (pattern, {})
            result = gpuenv(*EXPORT)
            assert (result.code, words in result.err) == (4, True), result.err
            assert (sorted(os.listdir()), Path("env.tar").read_bytes()) == before
    set_timeouts(monkeypatch, retries=1)
    world.faults = {r"six-.*whl$": [DROP], r"ffmpeg-.*bz2$": [DROP]}
    assert (gpuenv(*EXPORT).code, Path("env.tar").read_bytes() == before[1]) == (0, True)


def test_an_interrupted_export_leaves_nothing(solved, world):
    solved(*SOLVE[1:])
    world.faults = {"micromamba": STALL}
    process = start(*EXPORT)
    assert world.struck.wait(60)
    process.terminate()
    process.communicate(timeout=60)
    assert (process.returncode, sorted(os.listdir())) == (-signal.SIGTERM, ["conda-lock.yml", "environment.yml"])


def test_nobodys_file_is_replaced(gpuenv, export):
    export()
    with tarfile.open("env.tar", "a") as tar:
        tar.add("environment.yml")
    Path("notes.tar").write_text("mine")
    for name in ("env.tar", "notes.tar"):
        before, result = Path(name).read_bytes(), gpuenv("export", "bundle", "-o", name)
        assert (result.code, "--force" in result.err, Path(name).read_bytes() == before) == (2, True, True)
    assert (gpuenv("export", "bundle", "-o", "notes.tar", "--force").code, tarfile.is_tarfile("notes.tar")) == (0, True)


def test_bad_input(gpuenv, solved, monkeypatch):
    lock = solved(*SOLVE[1:], "torch-scatter")
    cases = {
        ("bundle",): "cannot be printed",
        ("bundle", "-o", "."): "not a regular file",
        ("bundle", "-o", "setup.sh"): "the script that a bundle unpacks",
        ("bundle", "-o", "env.tar", "--build-from", "six=."): "does not build from source",
        ("script", "--build-from", "torch-scatter=."): "is for a bundle",
    }
    for arguments, words in cases.items():
        result = gpuenv("export", *arguments)
        assert (result.code, words in result.err) == (2, True), result.err
    odd = replace(lock.packages[0], url="http://127.0.0.1:9/linux-64/%2A%0A-1-0.conda")
    with pytest.raises(api.InputError, match="odd name"):
        api.write_export(lock.with_changes(packages=(odd, *lock.packages[1:])), "bundle", "env.tar")
    monkeypatch.setattr(builds, "this_platform", lambda: "osx-arm64")
    assert "torch-scatter, which only a linux-64 machine can build" in gpuenv(*EXPORT).err
    assert sorted(os.listdir()) == ["conda-lock.yml", "environment.yml"]
