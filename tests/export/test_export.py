"""The files of `gpuenv export`. tests/live hands them to the tools that come from conda-forge."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from dockerfile_parse import DockerfileParser
from packaging.pylock import Pylock
from uv import find_uv_bin

from gpuenv.errors import InputError
from gpuenv.export.exporter import FORMATS, render_export, write_export
from gpuenv.model.package import SourceBuild
from gpuenv.model.release import Release
from gpuenv.tables import tomllib
from tests.conftest import RTX_3080
from tests.support.exports import HOSTILE, apptainer_sections, from_git, run, served, with_functions
from tests.support.servers.world import PYTHON, SITE

HERE = (*RTX_3080, "--python", PYTHON)


def with_source(lock, location, **fields):
    source = SourceBuild(name="ops", location=location, gigabytes_per_job=1, known=False, **{"version": "0", **fields})
    return lock.with_changes(source_builds=(source,))


def dockerfile(lock, folder="."):
    write_export(lock, "dockerfile", Path(folder, "Dockerfile"))
    return DockerfileParser(str(folder))


def test_every_format_is_made_offline_and_is_the_same_printed_or_written(gpuenv, solved, world):
    solved(*HERE, "torch-scatter")
    world.requests.clear()
    for kind in FORMATS:
        name = "pylock.toml" if kind == "pylock" else kind
        printed, written = gpuenv("export", kind), gpuenv("export", kind, ".", "-o", name)
        assert (printed.code, written.code, printed.out) == (0, 0, Path(name).read_text())
        assert kind in gpuenv("export", "--help").out
    assert world.requests == []
    assert gpuenv("export", "environment").out == Path("environment.yml").read_text()
    assert [os.access(name, os.X_OK) for name in ("script", "setup.sh", "dockerfile")] == [True, True, False]


@pytest.mark.parametrize(
    ("source", "missing"),
    [
        ("pip", {"explicit": "wheels, with torch 2.10.0", "pylock": f"Python {PYTHON}, nvcc", "pixi": "the hashes"}),
        ("conda", {"requirements": "torch 2.10.0 (CUDA 12.9, conda-forge)", "pixi": "--no-deps pinned==1.0"}),
    ],
)
def test_a_file_says_what_it_cannot_hold(gpuenv, solved, source, missing):
    solved(*HERE, "--source", source, "torch-scatter", "pinned")
    for kind, words in missing.items():
        result = gpuenv("export", kind)
        for said in (result.out, result.err):
            assert (words in said, "source build of torch-scatter 2.1.2" in said) == (True, True), said


def test_no_file_is_lost(gpuenv, solved):
    solved(*HERE)
    Path("setup.sh").write_text("#!/bin/sh\necho mine\n")
    for arguments in (("script", "-o", "setup.sh"), ("dockerfile", "-o", "Dockerfile")):
        result = gpuenv("export", *arguments)
        assert (result.code, "setup.sh was not written by gpuenv" in result.err) == (2, True)
    assert (Path("setup.sh").read_text(), Path("Dockerfile").exists()) == ("#!/bin/sh\necho mine\n", False)
    assert [gpuenv("export", "script", "-o", "setup.sh", *flag).code for flag in (["--force"], [])] == [0, 0]
    written = Path("setup.sh").read_text()
    for edited in (written + "echo more\n", written.replace("/usr/bin/env bash", "/bin/bash", 1)):
        Path("setup.sh").write_text(edited)
        assert "edited since" in gpuenv("export", "script", "-o", "setup.sh").err


def test_bad_input(gpuenv, solved):
    assert "There is no lock" in gpuenv("export", "script").err
    solved(*HERE)
    Path("other.yml").write_bytes(Path("conda-lock.yml").read_bytes())
    cases = {
        ("docker",): "Choose from script, dockerfile",
        ("pylock", "-o", "lock.toml"): "only as pylock.toml",
        ("pixi", "-o", "."): "not a regular file",
        ("pixi", "-o", os.devnull, "--force"): "not a regular file",
        ("pixi", "-o", "other.yml/a/pixi.toml"): "other.yml is a file",
        ("pixi", "other.yml", "-o", "other.yml"): "the lock itself",
        ("pixi", "other.yml", "-o", "conda-lock.yml"): "where a lock goes",
        ("dockerfile", "-o", "setup.sh"): "the script that the container file runs",
    }
    for arguments, words in cases.items():
        result = gpuenv("export", *arguments)
        assert (result.code, words in result.err) == (2, True), result.err


def test_explicit_lists_dependencies_first(solved):
    lock = solved(*HERE, "--source", "conda")
    lines = render_export(lock, "explicit").text.partition("@EXPLICIT\n")[2].splitlines()
    place = {package.name: lines.index(f"{package.url}#{package.sha256}") for package in lock.managed_by("conda")}
    pairs = [(name, p.name) for p in lock.managed_by("conda") for name in p.dependencies if name in place]
    assert ("sysroot_linux-64", "gxx_linux-64") in pairs
    assert [pair for pair in pairs if place[pair[0]] > place[pair[1]]] == []


@pytest.mark.parametrize("name", ["requirements.txt", "pylock.toml"])
@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_pip_and_uv_install_the_wheels_and_refuse_a_changed_one(solved, world, tmp_path, tool, name):
    # One has a source distribution, and the other a package from git. pip takes long to build either.
    more = ["config"] if name == "requirements.txt" else from_git(tmp_path / "repository")
    lock = solved(*HERE, *(more if tool == "uv" else ["six"]))
    write_export(served(lock, world) if name == "pylock.toml" else lock, Path(name).stem, name)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    if tool == "pip":
        install = [sys.executable, "-m", "pip", "--python", "venv", "install", "--no-cache-dir"]
    else:
        install = [find_uv_bin(), "--no-python-downloads", "pip", "install", "--python", "venv", "--no-cache"]
    install += ["--no-deps", "--index-url", f"{world.url}/simple", "-r", name]
    world.tampered = r"six-.*whl$"
    refused = run(*install)
    assert (refused.returncode != 0, "hash" in refused.stderr.lower()) == (True, True), refused.stderr
    world.tampered = None
    result = run(*install)
    assert result.returncode == 0, result.stderr
    installed = {path.stem.replace("_", "-") for path in Path("venv", SITE).glob("*.dist-info")}
    assert installed == {f"{package.name}-{package.version}" for package in lock.managed_by("pip")}


def test_a_package_from_git(gpuenv, solved, world, tmp_path):
    lock = solved(*HERE, *from_git(tmp_path / "repository"))
    line = f"oldie @ {lock.find('oldie').url}"
    result = gpuenv("export", "requirements")
    assert (f"--no-deps '{line}'" in result.err, "\noldie" in result.out) == (True, False)
    assert line in yaml.safe_load(gpuenv("export", "environment").out)["dependencies"][-1]["pip"]
    assert "from a folder of this machine" in gpuenv("export", "dockerfile").err
    remote = replace(lock.find("oldie"), url=f"git+http://me:hunter2@127.0.0.1:9/a.git@{'0' * 40}")
    lock = lock.with_changes(packages=(*lock.managed_by("conda"), remote))
    assert "curl git" in render_export(lock, "dockerfile").text
    assert "hunter2" not in render_export(lock, "script").text


def test_a_script_is_not_made_from_a_lock_that_install_would_refuse(solved):
    with pytest.raises(InputError, match="gives no hash for the source"):
        render_export(with_source(solved(*HERE), "http://127.0.0.1:9/ops.zip"), "script")


def test_containers_and_pixi_ask_for_the_lowest_driver_and_not_the_locks_cuda(solved):
    lock = solved(*HERE, "--gpu", "H100")
    parser = dockerfile(lock)
    assert (str(lock.cuda), parser.envs["NVIDIA_REQUIRE_CUDA"]) == ("12.8", "cuda>=12.0,driver>=525.60.13")
    assert (parser.envs["TORCH_CUDA_ARCH_LIST"], parser.baseimage) == ("8.6;9.0", "debian:12-slim")
    commands = " ".join(step["value"] for step in parser.structure if step["instruction"] == "RUN")
    assert ("nvidia" in commands, "cuda" in commands) == (False, False)
    assert '"cuda>=12.0,driver>=525.60.13"' in apptainer_sections(render_export(lock, "apptainer").text)["environment"]
    assert tomllib.loads(render_export(lock, "pixi").text)["system-requirements"]["cuda"] == "12.0"


def test_what_an_image_cannot_have(solved, tmp_path):
    lock = solved(*HERE)
    assert dockerfile(lock.with_changes(glibc=Release(2, 39))).baseimage == "debian:13-slim"
    local = replace(lock.packages[0], url="file:///channel/linux-64/a-1-0.conda")
    cases = {
        "no base image": lock.with_changes(glibc=Release(2, 99)),
        "cannot reach the source of ops": with_source(lock, str(tmp_path / "elsewhere")),
        "from a folder of this machine": lock.with_changes(packages=(local, *lock.packages[1:])),
    }
    for words, case in cases.items():
        with pytest.raises(InputError, match=words):
            render_export(case, "dockerfile")


def test_a_dockerignore_is_written_where_there_is_none(solved):
    plain = solved(*HERE)
    lock, file = with_source(plain, str(Path("ops").absolute())), Path(".dockerignore")
    assert file not in write_export(plain, "dockerfile", "Dockerfile").paths
    assert file in write_export(lock, "dockerfile", "Dockerfile").paths
    assert "**/.gpuenv\n" in file.read_text()
    file.write_text("data\n")
    notes = write_export(lock, "dockerfile", "Dockerfile").notes
    assert (file.read_text(), "Add .gpuenv to .dockerignore" in notes[-1]) == ("data\n", True)


def test_hostile_text_stays_text(solved):
    plain = solved(*HERE, "six")
    folder = Path(HOSTILE).absolute()
    lock = with_source(plain, str(folder), version=HOSTILE)
    odd = "http://127.0.0.1:9/$(touch${IFS}PWNED)`id`'\";~"
    lock = replace(
        lock,
        targets=(replace(lock.targets[0], name=HOSTILE),),
        channels=(odd,),
    ).with_changes(
        packages=tuple(replace(p, url=f"{odd}/linux-64/{p.filename}") for p in lock.packages), no_deps=("six",)
    )
    texts = {kind: render_export(lock, kind).text for kind in FORMATS}
    assert all(text.isascii() for text in texts.values())

    for kind, count in {
        "explicit": len(lock.managed_by("conda")) + 1,
        "requirements": len(lock.managed_by("pip")),
    }.items():
        lines = [line for line in texts[kind].splitlines() if not line.startswith("#")]
        assert (len(lines), set("".join(lines)) & set("$`'\";")) == (count, set())
    assert len(Pylock.from_dict(tomllib.loads(texts["pylock"])).packages) == len(lock.managed_by("pip"))
    assert tomllib.loads(texts["pixi"]).keys() == tomllib.loads(render_export(plain, "pixi").text).keys()
    assert list(yaml.safe_load(texts["environment"])) == ["name", "channels", "dependencies", "variables"]
    steps = [step for step in dockerfile(lock).structure if step["instruction"] != "COMMENT"]
    assert [step["instruction"] for step in steps] == [
        *("FROM", "COPY", "RUN"),
        *("FROM", "RUN", "COPY", "RUN", "COPY", "RUN", "ENV", "ENTRYPOINT", "CMD"),
    ]

    folder.mkdir()
    (folder / "setup.py").touch()
    picking = re.sub(r"--mount=\S+", "", steps[2]["value"]).replace("/mnt/context", ".").replace("/opt/", "stage/")
    assert (run("sh", "-ec", picking).returncode, Path("stage/gpuenv/sources/ops/setup.py").exists()) == (0, True)
    sections = apptainer_sections(texts["apptainer"])
    assert run("sh", "-ec", sections["setup"], env=os.environ | {"APPTAINER_ROOTFS": "image"}).returncode == 0
    assert (Path("image/opt/gpuenv/sources/ops/setup.py").exists(), "{{" in texts["apptainer"]) == (True, False)

    Path("out").mkdir()
    printed = with_functions("setup.sh", 'unpack_part out; printf "%s\\0" "$targets" "${source_locations[0]}"')
    assert printed.stdout.split("\0") == [str(lock.targets[0]), HOSTILE, ""]
    assert json.loads(Path("out/plan.json").read_text())["probe"]["targets"][0]["gpu"] == lock.targets[0].gpu
    assert list(Path().rglob("PWNED")) == []


def test_no_export_holds_credentials(solved, world, monkeypatch):
    world.login = "me:hunter2"
    secret = world.url.replace("://", "://me:hunter2@") + "/t/hunter2"
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"{secret}/conda")
    monkeypatch.setenv("PIP_INDEX_URL", f"{secret}/simple")
    lock = with_source(
        solved(*HERE, f"six @ {secret}/simple/six/six-1.16.0-py3-none-any.whl"), f"{secret}/ops.zip#a", sha256="0" * 64
    )
    exports = [render_export(lock, kind) for kind in FORMATS]
    assert [export for export in exports if "hunter2" in repr(export)] == []
    assert f"{world.url}/ops.zip\n" in exports[0].text
    assert lock.find("torch").url in render_export(lock, "pylock").text
