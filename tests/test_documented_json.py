"""Every key that the docs show for a command's --json is there, with its type. More keys may be added.

A shape is a type, a value, a list that stands for one or more of its entry, a mapping of the keys that must be there,
or a tuple of shapes of which one must fit.
"""

import json
import re
from pathlib import Path

import pytest

from tests.conftest import RTX_3080
from tests.support.clinic import doctor, patient  # noqa: F401
from tests.support.gpu.gpu_machine import plug_in, verify  # noqa: F401
from tests.support.pages import in_backticks, page, table
from tests.support.servers.gpu_world import publish  # noqa: F401
from tests.support.servers.world import PYTHON, tag

# ruff: noqa: F811

HERE = (*RTX_3080, "--python", PYTHON)
TEXT_OR_NULL = (str, None)
SENTENCES = ([], [str])
STATUS = ("passed", "failed", "skipped")

ERROR = {"error": str, "exit_code": int}
HOST = {
    **dict.fromkeys(("status", "detail", "source", "driver", "platform", "glibc"), str),
    "gpus": [{"name": str, "capability": str, "memory_mib": int}],
    "wsl": bool,
    "container": bool,
}
REQUEST = {
    **dict.fromkeys(("specs", "build", "channels"), SENTENCES),
    **dict.fromkeys(("python", "cuda", "torch_index"), TEXT_OR_NULL),
    "source": str,
    "allow_ptx_jit": bool,
    "strict_driver": bool,
}
TARGET = {"name": TEXT_OR_NULL, "capability": str, "driver": TEXT_OR_NULL, "wsl": bool, "platform": str, "glibc": str}
BUILD = {
    **dict.fromkeys(("framework", "version", "source", "platform", "cuda"), str),
    "cudnn": TEXT_OR_NULL,
    "code": [str],
    "evidence": ("measured", "declared", "inferred"),
}
SOURCE_BUILD = {
    **dict.fromkeys(("name", "version", "location", "sha256"), str),
    "arguments": SENTENCES,
    "variables": dict,
    "gigabytes_per_job": int,
    "known": bool,
}
LOCK_CHANGE = {"name": str, "before": TEXT_OR_NULL, "after": TEXT_OR_NULL, "part": str}
PART = {"label": str, "platform": str, "for_gpu": bool, "download_size": int}
PART |= dict.fromkeys(("packages", "left_out", "other_versions"), list)
SOLVED = {
    "solved": True,
    "request": REQUEST,
    "targets": [TARGET],
    "builds": [BUILD],
    "needs": {"driver": str, "glibc": str, "cuda": str},
    "source_builds": ([], [SOURCE_BUILD]),
    "stack": {"python": str, "cuda": str, **dict.fromkeys(("cudnn", "nccl", "nvcc", "gxx"), TEXT_OR_NULL)},
    "packages": [{"name": str, "version": str, "manager": ("conda", "pip")}],
    "download_size": int,
    "parts": [PART],
    "why_not_newer": TEXT_OR_NULL,
    "warnings": SENTENCES,
    "files": {"environment": str, "lock": str},
    "exclude_newer": TEXT_OR_NULL,
    "lock_changes": (None, [], [LOCK_CHANGE]),
}
GPU_PACKAGE = {
    **dict.fromkeys(("name", "version", "cuda", "evidence"), str),
    **dict.fromkeys(("torch", "why_not_newer"), TEXT_OR_NULL),
    "needs": [str],
    "through_ptx": [str],
    "cpu_only": bool,
}
GPU_PACKAGES = {"not_judged": list, "gpu_packages": [GPU_PACKAGE]}
INSTALLED = {"prefix": str}
ALTERNATIVE = {"description": str, "command": ("solve", "add"), "args": [str], "solved": bool}
REFUSED = {"solved": False, "reason": str, "alternatives": [ALTERNATIVE]}
UPDATED = SOLVED | {"files": SOLVED["files"] | {"pyproject": TEXT_OR_NULL}, "prefix": TEXT_OR_NULL}
UP_TO_DATE = {"up_to_date": True}
INSTALL = INSTALLED | {"reused": bool, "notes": SENTENCES}
REMARK = {"text": str, "reason": str, "flag": TEXT_OR_NULL, "file": str, "line": int}
ACCOUNT = {
    "files_read": [str],
    "changes": [{"name": str, "before": str, "after": TEXT_OR_NULL, "reason": str, "file": str, "line": int}],
    "left_out": [REMARK],
    "set_aside": [REMARK],
}
PROJECT = {
    "project": {"from": [str], "given": REQUEST, "folders": list, "relax": bool, "project_sources": bool, "files": dict}
}
NVCC = {"status": STATUS, "reason": str}
CHECK = {
    "ok": bool,
    "stale": (None, *SENTENCES),
    "nvcc": (None, NVCC),
    "hosts": [{"host": str, "status": STATUS, "reason": str, "targets": ([], [TARGET])}],
}
VERIFY = {"verified": bool, "checks": [{"name": str, "status": STATUS, "detail": str, "blocked": bool}]}
FINDING = {"id": str, "summary": str, "evidence": SENTENCES, "fix": str, "consequences": list}
WAY_OUT = {
    "command": str,
    "args": [str],
    "prefix": str,
    "solved": bool,
    "why_not_solved": TEXT_OR_NULL,
    "changes": SENTENCES,
    "left_out": SENTENCES,
    "remaining": SENTENCES,
}
DOCTOR = {"findings": [FINDING], "seen": dict, "notes": SENTENCES, "way_out": (None, WAY_OUT)}
EXPLAIN = {
    "findings": [FINDING],
    "installation_at_fault": bool,
    "question": TEXT_OR_NULL,
    "facts": [{"name": str, "value": str, "source": ("log", "flag", "machine")}],
    "notes": SENTENCES,
}
INSPECT = {
    **dict.fromkeys(("file", "python", "cuda", "cudnn", "driver"), str),
    "package": {"name": str, "version": str},
    "links": SENTENCES,
    "opens": SENTENCES,
    "torch": TEXT_OR_NULL,
    "verdicts": ([], [{"host": str, "status": STATUS, "reason": str}]),
    "machine_code": [str],
    "ptx": SENTENCES,
    "libraries": [dict],
    "gpus": [dict],
}
IMPORT = {"module": str, "status": STATUS, "error": TEXT_OR_NULL, "file": str, "line": int}
REVIVED = {
    "code": dict,
    "command_status": (None, int),
    "prefix": str,
    "unbuilt": dict,
    "steps": [{"fixes": [{"spec": str, "reason": str}], "kept": bool, "outcome": str}],
    "imports": [IMPORT],
}
EXPORT = {"format": str, "paths": SENTENCES, "text": TEXT_OR_NULL, "notes": SENTENCES}
PART = {"platform": str, "for_gpu": bool}
PARTS = {"part": PART, "parts": [PART]}
NAMED = {"name": str, "version": str, "manager": ("conda", "pip", "source", "editable")}
FACTS = {"cuda": str, "torch": TEXT_OR_NULL, "code": [str], "needs": list, "cpu_only": bool, "evidence": str}
LISTED = {"build": TEXT_OR_NULL, "requested": bool, "judged": bool, "gpu": (None, FACTS)}
NEWER = {"requested": bool, "available": TEXT_OR_NULL, "args": SENTENCES, "newest": str, "blocked_by": TEXT_OR_NULL}
REASON = {"kind": ("requested", "added", "unrecorded"), "text": str, "file": TEXT_OR_NULL, "line": (None, int)}
WHY = {"reasons": [REASON], "limits": SENTENCES, "needed_by": [str], "paths": [{"names": [str], "reason": REASON}]}
JUPYTER_KERNEL = {**dict.fromkeys(("name", "display_name", "folder", "prefix"), str), "removed": bool}
SIZES = {"size": int, "unshared": int}
STATE = ("current", "replaced", "unfinished", "orphaned")
SPACE = {"path": str, "prefix": str, "state": STATE, "kept": TEXT_OR_NULL}
CACHE = {"path": str, "contents": [SIZES | {"kind": str}], "environments": [SIZES | SPACE]}
FREED = {
    "dry_run": bool,
    "size": int,
    "environments": [str],
    "packages": int,
    "notes": SENTENCES,
    "failures": SENTENCES,
}
SHAPES_OF_ROWS = {
    "`cache info`": CACHE | dict.fromkeys(("size", "prune_frees", "clean_frees"), int),
    "`cache prune`, `cache clean`": FREED,
    "`list`": PARTS | {"packages": [NAMED | LISTED]},
    "`list --outdated`": PARTS | {"outdated": [NAMED | NEWER]},
    "`why`": PARTS | {"packages": [NAMED | WHY]},
    "Any error": ERROR,
    "`solve`": SOLVED | INSTALLED,
    "`solve`, on [GPU packages](../concepts/gpu-packages.md)": GPU_PACKAGES,
    "`solve`, `add` or `remove`, refused": REFUSED,
    "`solve --locked`": UP_TO_DATE,
    "`add`, `remove`": UPDATED,
    "`solve` with `--from` or `--relax`, solved or refused": ACCOUNT | PROJECT,
    "`revive`": REVIVED | SOLVED,
    "`install`": INSTALL,
    "`kernel`": JUPYTER_KERNEL,
    "`check`": CHECK,
    "`export`": EXPORT,
    "`doctor`, `explain`": DOCTOR,
    "`verify`": VERIFY,
    "`inspect`": INSPECT,
}
OLD_PROJECT = "torch==1.4.0\npkg-resources==0.0.0\nnvidia-nccl-cu12==2\noldie @ git+http://127.0.0.1/oldie.git\n"


def differences(value, shape, where="json"):
    if isinstance(shape, tuple):
        return min((differences(value, choice, where) for choice in shape[::-1]), key=len)
    if isinstance(shape, dict) and isinstance(value, dict):
        missing = [f"{where}.{key} is missing" for key in shape if key not in value]
        found = (differences(value[key], shape[key], f"{where}.{key}") for key in shape if key in value)
        return missing + [line for lines in found for line in lines]
    if isinstance(shape, list) and isinstance(value, list) and shape and value:
        return [line for entry in value for line in differences(entry, shape[0], f"{where}[]")]
    fits = type(value) is shape or (type(value), value) == (type(shape), shape)
    return [] if fits else [f"{where} is {value!r}, not {shape!r}"]


def words_in(shape):
    """The keys of a shape, and the texts that it allows as values."""
    if isinstance(shape, dict):
        return {*shape, *words_in(list(shape.values()))}
    if isinstance(shape, (list, tuple)):
        return {word for part in shape for word in words_in(part)}
    return {shape} if isinstance(shape, str) else set()


def keys_in(text):
    names = (name.partition(":")[0] for name in in_backticks(text))
    return {name for name in names if re.fullmatch("[a-z_]+", name)} - {"solve", "verify", "false", "null"}


@pytest.fixture
def answers(gpuenv):
    """Runs a command with --json, and holds its exit code and its output to what is expected."""

    def run(*arguments, code, shape):
        result = gpuenv(*arguments, "--json")
        assert result.code == code, result
        assert differences(result.json, {"version": 1} | shape) == []
        return result.json

    return run


def test_the_shapes_here_have_every_key_of_the_table_of_outcomes():
    rows = dict(table(page("commands.md"), "Outcome"))
    assert set(rows) == set(SHAPES_OF_ROWS)
    for outcome, text in rows.items():
        assert keys_in(text) <= words_in(SHAPES_OF_ROWS[outcome]), outcome


def test_the_shapes_here_have_every_key_of_the_other_pages():
    assert keys_in(dict(table(page("doctor.md"), "Option"))["`--json`"]) == words_in(DOCTOR)
    assert keys_in(str(table(page("explain.md"), "Key"))) == words_in(EXPLAIN)
    profile = json.loads(re.search(r"```json\n(.*?)```", page("files.md"), re.DOTALL)[1])
    assert (differences(profile, HOST), set(profile)) == ([], {"version", *HOST})


@pytest.mark.parametrize(
    "command",
    [
        ["solve", "--gpu", "no such card"],
        ["solve", "--no-such-flag"],
        ["check"],
        ["verify"],
        ["kernel"],
        ["doctor", "-p", "absent"],
        ["explain", "absent.log"],
        ["inspect", "absent.whl"],
    ],
    ids=" ".join,
)
def test_bad_input(answers, command):
    answers(*command, code=2, shape=ERROR | {"exit_code": 2})


def test_install(gpuenv, answers):
    answers("install", code=2, shape=ERROR)
    gpuenv("solve", *HERE)
    assert [answers("install", code=0, shape=INSTALL)["reused"] for _ in range(2)] == [False, True]


def test_a_failure_of_the_network(answers):
    answers("solve", *RTX_3080, "--offline", code=4, shape=ERROR | {"exit_code": 4})


def test_detect(answers, machine):
    absent = {"source": TEXT_OR_NULL, "driver": TEXT_OR_NULL, "gpus": []}
    answers("detect", code=0, shape=HOST | absent | {"status": "no-driver"})
    machine.nvml(init="18")
    answers("detect", code=1, shape=HOST | absent | {"status": "driver-library-mismatch"})
    machine.nvml()
    answers("detect", code=0, shape=HOST | {"status": "ok"})


def test_solve_for_the_first_time_and_again(answers):
    answers("solve", "torch", *RTX_3080, code=0, shape=SOLVED | {"lock_changes": None, "why_not_newer": str})
    answers("solve", code=0, shape=SOLVED | {"lock_changes": []})
    more = {"lock_changes": [LOCK_CHANGE], "source_builds": [SOURCE_BUILD]}
    answers("solve", "torch-scatter", "six", code=0, shape=SOLVED | more)


def test_a_dry_run_and_then_changes_of_the_lock(answers):
    answers("solve", "torch", *RTX_3080, "--dry-run", code=0, shape=SOLVED | {"files": None})
    answers("solve", "torch", *RTX_3080, code=0, shape=SOLVED)
    answers("add", "six", code=0, shape=UPDATED | {"lock_changes": [LOCK_CHANGE], "prefix": None})
    answers("add", "torch==1.4.0", code=1, shape=REFUSED)
    answers("remove", "six", code=0, shape=UPDATED)
    answers("solve", "--locked", code=0, shape=UP_TO_DATE)
    answers("solve", "--locked", "--gpu", "T4", code=1, shape=ERROR | {"exit_code": 1})


def test_solve_with_a_gpu_package(answers, publish):
    publish("speech", "1.0", "sm_70 compute_70 @12.2", opens=["libcublas.so.12"])
    answers("solve", "speech", *RTX_3080, code=0, shape=SOLVED | GPU_PACKAGES)


def test_solve_with_a_date_and_an_assumed_driver(answers, growing):
    more = {"exclude_newer": "2025-03-01", "request": REQUEST | {"exclude_newer": "2025-03-01"}}
    more["targets"] = [TARGET | {"driver": None}]
    answers("solve", "--gpu", "A100", "--exclude-newer", "2025-03-01", code=0, shape=SOLVED | more)


def test_solve_with_constraints_and_other_sources(answers, world):
    Path("constraints.txt").write_text("low<2\n")
    sources = f"--extra-index-url {world.url}/future\n--find-links {world.url}/simple/six/\n"
    Path("requirements.txt").write_text(f"{sources}-c constraints.txt\ntorch==2.10.0\nlow\n")
    Path("pyproject.toml").write_text('[tool.uv]\noverride-dependencies = ["six<2"]\n')
    request = REQUEST | {key: [str] for key in ("constraints", "overrides", "indexes", "links")}
    flags = ("--from", "requirements.txt", "--from", "pyproject.toml", "--project-sources")
    answers("solve", *flags, *RTX_3080, code=0, shape=SOLVED | {"request": request})


def test_export(answers, solved):
    solved(*RTX_3080)
    answers("export", "explicit", code=0, shape=EXPORT | {"paths": [], "text": str, "notes": [str]})
    answers("export", "dockerfile", "-o", "Dockerfile", code=0, shape=EXPORT | {"paths": [str], "text": None})
    answers("export", "bundle", code=2, shape=ERROR)


def test_cache(answers, gpuenv, solved):
    solved("six", "--no-torch", "--python", PYTHON, *RTX_3080)
    assert [gpuenv("install", "--force").code for _ in range(2)] == [0, 0]
    answers("cache", "info", code=0, shape=SHAPES_OF_ROWS["`cache info`"])
    answers("cache", "prune", "--dry-run", code=0, shape=FREED)
    answers("cache", "clean", code=0, shape=FREED)


def test_list_and_why(answers, solved):
    solved("trainer", "low<2", *RTX_3080)
    for row, arguments in {"`list`": [], "`list --outdated`": ["low"], "`why`": ["numpy"]}.items():
        answers(*row.strip("`").split(), *arguments, code=0, shape=SHAPES_OF_ROWS[row])


def test_a_refusal(answers):
    refusal = answers("solve", "torch==1.4.0", *RTX_3080, code=1, shape=REFUSED)
    answers("solve", *refusal["alternatives"][0]["args"], code=0, shape=SOLVED)


def test_a_project_that_is_refused_and_then_relaxed(answers):
    Path("requirements.txt").write_text(OLD_PROJECT)
    answers("solve", "--from", ".", *RTX_3080, code=1, shape=REFUSED | ACCOUNT)
    answers("solve", "--from", ".", "--relax", *RTX_3080, code=0, shape=SOLVED | ACCOUNT | PROJECT)


def test_revive(answers, growing):
    growing.wheel("timm", "1.0", files={"timm/__init__.py": "import omegaconf"})
    growing.wheel("omegaconf", "1.0")
    Path("train.py").write_text("import timm\n")
    answers("revive", *HERE, "--compile-only", code=0, shape=REVIVED | VERIFY | PROJECT)


def test_check(answers):
    Path("requirements.txt").write_text("torch\n")
    answers("solve", "--from", ".", *RTX_3080, code=0, shape=SOLVED | PROJECT)
    host = CHECK["hosts"][0] | {"targets": [TARGET]}
    passed, failed = ([host | {"status": status}] for status in ("passed", "failed"))
    answers("check", *RTX_3080, code=0, shape=CHECK | {"ok": True, "stale": [], "nvcc": None, "hosts": passed})
    answers("check", "--gpu", "K80", code=1, shape=CHECK | {"ok": False, "hosts": failed})
    answers("check", code=3, shape=CHECK | {"ok": False})
    Path("requirements.txt").write_text("torch\nsix\n")
    answers("check", *RTX_3080, code=1, shape=CHECK | {"ok": False, "stale": [str]})
    Path("requirements.txt").unlink()
    answers("check", *RTX_3080, code=0, shape=CHECK | {"stale": None})


def test_a_lock_that_needs_the_machines_nvcc(answers):
    more = {"request": REQUEST | {"nvcc": str}, "needs": SOLVED["needs"] | {"nvcc": str}}
    answers("solve", "horovod", "--nvcc", "11.7", *RTX_3080, code=0, shape=SOLVED | more)
    answers("check", *RTX_3080, code=0, shape=CHECK | {"nvcc": NVCC})


def test_the_commands_on_an_environment(answers):
    answers("solve", "torch", *HERE, "--install", code=0, shape=SOLVED | INSTALLED)
    # The world's nvcc cannot compile, so these two find a fault.
    answers("solve", "--verify", code=1, shape=SOLVED | INSTALLED | VERIFY)
    answers("verify", code=1, shape=VERIFY | {"verified": False})
    answers("doctor", "--gpu", "K80", code=1, shape=DOCTOR)


def test_kernel(answers, growing):
    growing.wheel("ipykernel", "7.0", files={"ipykernel_launcher.py": ""})
    answers("solve", "ipykernel", "--no-torch", *HERE, "--install", code=0, shape=INSTALLED)
    answers("kernel", code=0, shape=JUPYTER_KERNEL | {"name": "gpuenv-project", "removed": False})
    answers("kernel", "--remove", code=0, shape=JUPYTER_KERNEL | {"removed": True})


def test_verify_says_yes(answers, verify, plug_in, patient):
    plug_in("NVIDIA A100-SXM4-40GB:8.0:108")
    answers("verify", "-p", patient.prefix, code=0, shape=VERIFY | {"verified": True})


def test_doctor_says_yes(doctor):
    result = doctor(*RTX_3080)
    assert (result.code, differences(result.json, DOCTOR | {"version": 1, "findings": []})) == (0, [])


def test_explain(answers):
    Path("log").write_text("RuntimeError: CUDA error: no kernel image is available for execution on the device\n")
    answers("explain", "log", *RTX_3080, code=1, shape=EXPLAIN | {"installation_at_fault": True})
    answers("explain", "log", code=1, shape=EXPLAIN | {"question": str, "facts": list})
    Path("log").write_text("All is well.\n")
    answers("explain", "log", code=0, shape=EXPLAIN | {"findings": [], "installation_at_fault": None, "facts": list})


def test_inspect(answers, world):
    answers("inspect", world.root / f"simple/torch/torch-2.0.1-{tag('3.9')}.whl", code=0, shape=INSPECT)
    nothing = dict.fromkeys(("python", "cuda", "cudnn", "driver"), TEXT_OR_NULL)
    nothing |= {"machine_code": [], "libraries": [], "gpus": list}
    answers("inspect", world.root / "simple/six/six-1.16.0-py3-none-any.whl", code=0, shape=INSPECT | nothing)
