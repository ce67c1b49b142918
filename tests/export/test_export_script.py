"""What setup.sh does before it has an installer. tests/live runs the rest."""

import ast
import importlib.util
import itertools
import os
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from gpuenv.export.exporter import write_export
from gpuenv.export.setup_script.gpu_rules import known_capabilities
from gpuenv.export.setup_script.script import runtime_files, script_plan
from gpuenv.install.environment import Environment
from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.driver import Driver, branches
from gpuenv.model.machine.target import Target
from gpuenv.model.release import Release
from gpuenv.model.request import Policy
from gpuenv.packages.torch.architectures import arch_list_for
from gpuenv.rules.gpus import find_card
from gpuenv.runtime.setup.script.main import joint_arch_list
from gpuenv.tables import rows, settings
from tests.conftest import RTX_3080
from tests.support.exports import HOSTILE, bare_path, run, smi, with_functions
from tests.support.servers.packages import tarball
from tests.support.servers.server import Server
from tests.support.servers.world import PYTHON

GEFORCE = "NVIDIA GeForce RTX 3080:8.6"


@pytest.fixture
def lock(solved, world):
    lock = solved(*RTX_3080)
    write_export(lock, "script", "setup.sh")
    world.requests.clear()
    return lock


@pytest.fixture
def setup(lock, machine, tmp_path):
    """Runs the script with the stand-in driver and little else on PATH."""
    path = f"{machine.root}:{bare_path(tmp_path / 'bare')}"
    return lambda *arguments, **variables: run("./setup.sh", *arguments, env=os.environ | variables | {"PATH": path})


@pytest.mark.parametrize(
    ("driver", "gpu", "words"),
    [
        ("470.82.01", GEFORCE, "needs driver 525.60.13 or newer, not 470.82.01"),
        ("470.82.01", "Tesla K80:3.7", "no machine code for the Tesla K80 (sm_37): its kernels start at sm_70"),
        ("590.44", "Tesla V100-SXM2-16GB:7.0", "last driver branch is 580"),
        ("470.82.01", "Prototype $(touch PWNED):8.6", "needs driver 525.60.13"),
    ],
)
def test_a_machine_that_cannot_run_the_lock_downloads_nothing(setup, machine, world, driver, gpu, words):
    machine.smi(smi(driver, gpu))
    before = sorted(Path().iterdir())
    result = setup()
    assert (result.returncode, world.requests, sorted(Path().iterdir())) == (1, [], before)
    assert words in result.stderr


def test_check_looks_at_the_visible_gpus(setup, machine):
    assert setup("--check").returncode == 3
    machine.smi(smi("570.86.10", "NVIDIA GeForce RTX 4090:8.9", "Tesla P100-PCIE-16GB:6.0"))
    assert setup("--check").returncode == 1
    codes = {"0": 0, "GPU-0a": 0, "1": 1, "0,1": 1, "0,7,1": 0, "": 3, "-1": 3, "MIG-1": 1}
    assert {
        value: setup("--check", CUDA_VISIBLE_DEVICES=value, CUDA_DEVICE_ORDER="PCI_BUS_ID").returncode
        for value in codes
    } == codes


@pytest.mark.parametrize(
    ("script", "code", "words"),
    [
        ("echo Failed to initialize NVML: Driver/library version mismatch; exit 18", 1, "version mismatch"),
        ("exec sleep 60", 1, "hangs"),
        ("echo No devices were found; exit 6", 3, "has no GPU"),
    ],
)
def test_check_with_a_driver_in_trouble(setup, machine, script, code, words):
    machine.smi(script)
    result = setup("--check", GPUENV_DETECT_TIMEOUT="1" if "sleep" in script else "20")
    assert (result.returncode, words in result.stderr) == (code, True), result.stderr


def test_without_nvidia_smi_the_kernel_module_is_read(lock, machine):
    machine.write("version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module  418.87.01  Wed Sep 25\nGCC version: 7\n")
    machine.write("gpus/0000:00:04.0/information", "Model: \t\t Tesla T4\nIRQ: 11\nGPU UUID: \t GPU-12-ab\n")
    result = with_functions("setup.sh", f'ask_kernel {machine.root}; echo "$driver $gpu_capabilities $gpu_ids"')
    assert result.stdout == "418.87.01 7.5 GPU-12-ab\n"


def test_another_platform_or_an_older_glibc(setup, lock):
    for other, words in (
        (lock.with_changes(glibc=Release(2, 99)), "needs glibc 2.99"),
        (lock.with_changes(platform="linux-aarch64"), "is for linux-aarch64"),
    ):
        write_export(other, "script", "setup.sh")
        result = setup("--ignore-gpu")
        assert (result.returncode, words in result.stderr) == (1, True), result.stderr


@pytest.mark.parametrize(
    ("arguments", "policy"),
    [
        (("flash-attn", *RTX_3080), Policy()),
        (RTX_3080, Policy(allow_ptx_jit=True, strict_driver=True)),
        (("--gpu", "T4", "--driver", "410.79"), Policy(allow_ptx_jit=True)),
    ],
)
def test_the_scripts_verdict_is_the_locks(solved, arguments, policy):
    lock = solved(*arguments)
    lock = replace(lock, request=replace(lock.request, **asdict(policy)))
    write_export(lock, "script", "setup.sh")
    edges = ["410.47", "410.48", "411.31", "525.60", "525.60.09", "525.60.13", "527.41", "528.33", "570.25", "570.26"]
    drivers = [*edges, *(f"{branch}.01" for branch in branches()[::2]), "470.256.02", "580.95.05", "1000.1"]
    gpus = [*known_capabilities(), Capability(8, 5), Capability(12, 7), Capability(20, 0)]
    cases = list(itertools.product(("linux", "wsl"), gpus, drivers))
    commands = "".join(f"system={system}; gpu_problem X {gpu} {driver}; echo @\n" for system, gpu, driver in cases)
    refused = [bool(text.strip()) for text in with_functions("setup.sh", commands).stdout.split("@")[:-1]]
    expected = [
        bool(lock.problems(Target(capability=gpu, driver=Driver(driver), wsl=system == "wsl")))
        for system, gpu, driver in cases
    ]
    assert [case for case, one, other in zip(cases, refused, expected, strict=True) if one != other] == []
    assert set(expected) == {True, False}


def test_a_name_gives_the_capability_that_gpuenv_gives_it(lock):
    names = [f"NVIDIA {row['name']}" for row in rows("gpus")]
    names += ["Tesla V100-SXM3-32GB", "GeForce RTX 2070 with Max-Q Design", "A100-SXM4-40GB MIG 1g.5gb"]
    commands = (
        "".join(f"add_gpu '{name}'\n" for name in (*names, "Prototype")) + 'printf "%s\\n" "${gpu_capabilities[@]}"'
    )
    expected = [str(find_card(name).capability) for name in names]
    assert with_functions("setup.sh", commands).stdout.splitlines() == [*expected, ""]


@pytest.mark.parametrize("specs", [(), ("torch==1.4.0", "--allow-ptx-jit")])
def test_this_machines_gpu_joins_the_architectures_as_in_install(solved, specs):
    lock = solved("--gpu", "T4", *specs)
    plan = script_plan(lock)
    assert len(plan["capabilities"]) > 5
    for name, facts in plan["capabilities"].items():
        targets = [*lock.targets, Target(capability=Capability.parse(name))]
        assert joint_arch_list([plan["arch_list"], facts["arch_list"]]) == arch_list_for(lock, targets)


def test_a_micromamba_with_another_hash_is_never_run(setup, world, tmp_path):
    pin = settings("export")["micromamba"]
    archive = tmp_path / f"mirror/conda-forge/linux-64/micromamba-{pin['version']}-{pin['build']}.tar.bz2"
    archive.parent.mkdir(parents=True)
    archive.write_bytes(tarball({"bin/micromamba": "#!/bin/sh\ntouch PWNED\n"}))
    with Server(tmp_path / "mirror") as mirror:
        mirror.login = "me:hunter2"
        alias = mirror.url.replace("://", "://me:hunter2@") + "/t/hunter2"
        changed = setup(CONDA_CHANNEL_ALIAS=alias)
        archive.unlink()
        absent = setup(CONDA_CHANNEL_ALIAS=alias)
    assert (changed.returncode, "does not have the locked hash" in changed.stderr) == (4, True), changed.stderr
    assert (absent.returncode, "Cannot download micromamba" in absent.stderr) == (4, True), absent.stderr
    assert "hunter2" not in changed.stdout + changed.stderr + absent.stdout + absent.stderr
    assert (Path("PWNED").exists(), list((tmp_path / "cache").rglob("micromamba*"))) == (False, [])


def test_a_source_is_found_however_the_mirror_links_to_it(lock, tmp_path):
    with Server(tmp_path) as mirror:
        mirror.login = "me:secret"
        links = {"a": "../../files/a.zip#sha256=0", "b": "/files/b.zip", "c": f"{mirror.url}/files/c.zip"}
        (tmp_path / "files").mkdir()
        for name, link in links.items():
            (tmp_path / "simple" / name).mkdir(parents=True)
            (tmp_path / "simple" / name / "index.html").write_text(f'<a href="old-{name}.zip"></a><a href="{link}">')
            (tmp_path / f"files/{name}.zip").write_text(name)
        index = mirror.url.replace("://", "://me:secret@") + "/simple"
        result = with_functions(
            "setup.sh", f'pip_index={index}; for n in a b c; do get "$(on_pip_index $n.zip $n)"; done'
        )
    assert result.stdout == "abc", result.stderr


def test_bad_usage(setup, world, tmp_path):
    Path("mine").mkdir()
    Path("mine/thesis").touch()
    cases = {
        ("--fast",): "no option --fast",
        ("-p",): "needs a value",
        ("-p", "a", "-p", "b"): "takes one value",
        ("--check", "--verify"): "not both",
        ("--prefix=mine",): "gpuenv did not make it",
        ("-p", ".", "--force"): "holds the current folder",
        ("--verify", "-p", HOSTILE): "There is no environment",
        ("--build-from", "apex=mine"): "does not build from source",
        ("--build-from", "apex"): "takes NAME=PATH",
    }
    for arguments, words in cases.items():
        result = setup(*arguments)
        assert (result.returncode, words in result.stderr) == (2, True), result.stderr
    assert "Set XDG_DATA_HOME" in setup("-p", "a b", HOME=str(tmp_path / "my home")).stderr
    assert (world.requests, Path("PWNED").exists()) == ([], False)
    assert run(shutil.which("sh"), "setup.sh", "--help").stdout.startswith("Usage: setup.sh")
    (tmp_path / "bare/bzip2").unlink()
    assert "needs bzip2" in setup().stderr


def test_activate_sh_does_what_conda_does_under_strict_options_and_twice(gpuenv, monkeypatch):
    assert gpuenv("solve", *RTX_3080, "--python", PYTHON, "--install").code == 0
    scripts = Path(".gpuenv/env/etc/conda/activate.d")
    (scripts / "~cuda-nvcc_activate.sh").write_text('export TORCH_CUDA_ARCH_LIST="5.0$UNSET"; false; true\n')
    (scripts / "other.csh").write_text("setenv A 1\n")
    monkeypatch.setenv("CPATH", "/mine")
    names = ("CONDA_PREFIX", "CUDA_HOME", "TORCH_CUDA_ARCH_LIST", "CPATH", "CXX")
    twice = "source .gpuenv/env/activate.sh; " * 2
    result = run("bash", "-euc", f"{twice} [[ $- == *e*u* ]]; printenv {' '.join(names)}")
    expected = Environment.at().variables()
    assert (result.stdout.splitlines(), result.stderr) == ([expected[name] for name in names], "")
    assert expected["TORCH_CUDA_ARCH_LIST"] == "8.6"


def test_the_script_embeds_the_modules_that_it_runs_and_no_others():
    texts = {".".join(("runtime", *path.with_suffix("").parts)): text for path, text in runtime_files().items()}
    modules = {
        name
        for name in texts
        if not name.endswith(("__init__", ".kernel", ".operator", ".regenerate", ".editable_hook"))
    }
    started = ("setup.script.main", "setup.sources.build", "setup.sources.editable", "probe.main", "probe.addons")
    waiting = [f"runtime.{name}" for name in (*started, "setup.bytecode.worker")]
    reached = set()
    while waiting:
        reached.add(module := waiting.pop())
        for node in ast.walk(ast.parse(texts[module])):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
                names = [f"{base}.{alias.name}" for alias in node.names] if f"{base}.__init__" in texts else [base]
                waiting += set(names) - reached
    assert reached == modules
