"""What `gpuenv explain` tells the user to do: it names the package that failed, and suits the system."""

import re
from pathlib import Path

import pytest

from tests.diagnose.test_explain_logs import REPORTS, findings_of

ONLY_ON_LINUX = re.compile(r"gpuenv (solve|doctor|detect|revive)|LD_LIBRARY_PATH|\b(export|sudo|apt|patchelf|dmesg) ")
FRAME = 'Traceback (most recent call last):\n  File "{}", line 1, in run\n    run()\n'


@pytest.mark.parametrize("name", [name for name, report in REPORTS.items() if {"says", "never"} & set(report)])
def test_the_fix_fits_the_case(name):
    found = findings_of(REPORTS[name])[0]
    text = f"{found.summary} {found.fix}"
    assert [words for words in REPORTS[name].get("says", ()) if words not in text] == [], text
    assert [words for words in REPORTS[name].get("never", ()) if words in text] == [], text


def test_pypis_apex_is_never_offered():
    (found,) = findings_of(REPORTS["apex-is-not-installed"])
    assert "solve torch apex" in found.fix
    assert not re.search("pip install[^`]* apex", found.fix)


def fixes_under(path, unless, share=slice(None)):
    """The fix of each log that says nothing against it, when a frame in that file is put before it."""
    for name, report in list(REPORTS.items())[share]:
        if "cause" in report and not re.search(unless, report["log"], re.IGNORECASE):
            yield from ((name, found.fix) for found in findings_of(report, FRAME.format(path))[:1])


def test_native_windows_gets_no_command_for_linux():
    of_linux = r"\.so\b|/\w+/|glibc|wsl|tegra|manylinux|docker|container|nvml|nvrm|modprobe|slurm|srun|shm|shared mem"
    of_linux += r"|bus error|sigbus|signal 7|exitcode|nccl|lcuda"
    of_linux += r"|fabric|system.not|executable stack|libcuda|shared.library|cdi|runtime|cuinit"
    fixes = dict(fixes_under(r"C:\work\train.py", of_linux))
    assert len(fixes) > 100
    assert {name: fix for name, fix in fixes.items() if ONLY_ON_LINUX.search(fix)} == {}


@pytest.mark.parametrize(("third", "module"), list(enumerate(["jax", "tensorflow", "onnxruntime"])))
def test_no_one_is_given_torch_who_does_not_use_it(third, module):
    of_torch = "torch|apex|xformers|vllm|flash|mmcv|triton|deepspeed|bitsandbytes|cuda.setup|THC|aten|c10|rasterize"
    of_torch += "|mamba|pointops|OpNamespace|detectron|pyramid|zope|unencrypted|peft|diffusers|fused_|amp_c"
    of_torch += "|minkowski|cryptacular|velruse|cpu_?adam|transformer_inference|gloo|memory_efficient"
    of_torch += "|async_io|TH/|bfloat16|no kernel found|half|_plugin|tinycudann|local-rank|model architectures|spconv"
    fixes = dict(fixes_under(f"/env/lib/python3.11/site-packages/{module}/core.py", of_torch, slice(third, None, 3)))
    assert sum(f"gpuenv solve {module}" in fix for fix in fixes.values()) > 15
    assert {name: fix for name, fix in fixes.items() if re.search(r"(solve|install)[^`]* '?\"?torch", fix)} == {}


@pytest.mark.parametrize(
    "line",
    [
        "/home/ada/env/lib/python3.10/site-packages/torch/lib/x.so",
        r"C:\Users\Ada Lovelace\AppData\Local\env\Lib\site-packages\torch\lib\x.dll",
        r"'D:\\Ada Lovelace\\env\\x.dll'",
        "/mnt/c/Users/Ada Lovelace/work/x.py",
        r"\\wsl$\Ubuntu\home\ada\x.py",
        "PATH=/usr/bin:/gpfs/projects/lovelace/bin:/scratch/ada",
        "/tmp/torchinductor_ada/ab/x.py ~ada/x.py",
        "(base) ada@lovelace-pc:~$ USER=ada mail ada.lovelace@example.org",
        "https://ada:s3cret@example.org/lovelace/x?sig=s3cret --token s3cret Authorization: Bearer s3cret",
        "HF_TOKEN=s3cret hf_s3crets3crets3crets3cret ```",
    ],
)
def test_markdown_has_no_ones_name_or_secret(gpuenv, line):
    Path("job.log").write_text(f"{line} RuntimeError: CUDA out of memory at {line}\n")
    result = gpuenv("explain", "job.log", "--markdown")
    assert result.code == 1
    assert re.search(r"### 1\. `gpu-out-of-memory`\n\n```+text\n", result.out)
    assert "CUDA out of memory" in result.out
    assert not re.search(r"(?i)(?<![a-z])ada\b|lovelace|s3cret", result.out), result.out


def test_markdown_keeps_what_a_maintainer_needs(gpuenv):
    Path("job.log").write_text(REPORTS["vllm-keeps-its-release"]["log"])
    out = gpuenv("explain", "job.log", "--markdown", "--gpu", "A100").out
    assert ".../site-packages/vllm/_C.abi3.so: undefined symbol: _ZN3c10" in out
    assert "A100 (sm_80), from --gpu" in out
    Path("job.log").write_text("KeyError: 'label'\n")
    assert "gpuenv doctor" in gpuenv("explain", "job.log", "--markdown").out
    assert gpuenv("explain", "job.log", "--markdown", "--json").code == 2


def test_markdown_has_no_name_from_the_advice_that_a_fix_quotes(gpuenv):
    advice = "Please set CUDA_HOME to /gpfs/lovelace/cuda as ada@example.org does."
    Path("job.log").write_text(f"RuntimeError: The CUDA compiler is missing. {advice}\n")
    out = gpuenv("explain", "job.log", "--markdown").out
    assert "Please set CUDA_HOME to ... as ... does." in " ".join(out.split()).partition("itself says")[2]
    assert not re.search("ada|lovelace", out)
