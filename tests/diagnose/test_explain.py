"""`gpuenv explain` as a command: what it says, where its facts come from, and the commands that it offers."""

import io
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.diagnose.test_explain_logs import CLEAN, REPORTS, read

NO_IMAGE = "RuntimeError: CUDA error: no kernel image is available for execution on the device\n"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
NUMPY = "A module that was compiled using NumPy 1.x cannot be run in\nNumPy 2.1.0 as it may crash.\n"
TENSORRT = (
    "W tensorflow/stream_executor/platform/default/dso_loader.cc:64] Could not load dynamic library 'libnvinfer.so.7'; "
    "dlerror: libnvinfer.so.7: cannot open shared object file: No such file or directory\n"
    "W tensorflow/compiler/tf2tensorrt/utils/py_utils.cc:38] TF-TRT Warning: Cannot dlopen some TensorRT libraries.\n"
)


@pytest.fixture
def explain(gpuenv):
    def run(log, *flags):
        Path("job.log").write_text(log, encoding="utf-8")
        return gpuenv("explain", "job.log", *flags)

    return run


def tree(log, **flags):
    return [(found.id, *(other.id for other in found.consequences)) for found in read(log.encode(), **flags).findings]


def facts(result):
    return {fact["name"]: (fact["value"], fact["source"]) for fact in result.json["facts"]}


def test_a_finding_has_its_evidence_its_fix_and_its_sources(explain):
    result = explain("step 1\n" + REPORTS["hopper-on-cu117"]["log"], "--driver", "535.104")
    assert result.code == 1
    assert "no machine code for the H100 (sm_90): its kernels stop at sm_86. [gpu-too-new]" in result.out
    assert "Evidence: line 2: NVIDIA H100 80GB HBM3 with CUDA capability sm_90" in result.out
    assert "`gpuenv solve torch --gpu H100 --driver 535.104 --verify`" in result.out
    assert result.out.endswith("GPU     H100 (sm_90), from the log\nDriver  535.104, from --driver\n")


@pytest.mark.parametrize(
    ("context", "gpu", "cause", "reason"),
    [
        ("", "Tesla K40c", "gpu-too-old", "most likely dropped"),
        ("", "RTX 5090", "gpu-too-new", "most likely predates"),
        ("torch==1.3.1\n", "Tesla K40c", "gpu-too-old", "kernels start at sm_37"),
        ("PyTorch version: 2.8.0+cu128\n", "GTX 1080", "gpu-too-old", "kernels start at sm_70"),
        ("PyTorch version: 1.1.0\nCUDA used to build PyTorch: 9.0\n", "T4", "gpu-too-new", "CUDA 9.0 predates"),
        ("PyTorch version: 2.8.0+cu128\n", "RTX 5090", "gpu-too-new", "a compiled extension or library lacks them"),
        ("", "T4", "no-kernel-image", "does not tell"),
    ],
)
def test_the_card_and_the_build_decide_between_too_new_and_too_old(context, gpu, cause, reason):
    (found,) = read((context + NO_IMAGE).encode(), gpu).findings
    assert found.id == cause
    assert reason in found.summary


@pytest.mark.parametrize("flags", [(), ("--gpu", "K80", "--gpu", "H100")])
def test_it_asks_when_it_cannot_tell(explain, flags):
    result = explain(NO_IMAGE, "--json", *flags)
    assert result.code == 1
    assert [found["id"] for found in result.json["findings"]] == ["no-kernel-image"]
    assert result.json["question"].startswith("Which build is installed?" if flags else "Which GPU was it?")


@pytest.mark.parametrize(
    ("context", "flags", "cause", "fact"),
    [
        ("|   0  GeForce GT 730     WDDM  |\n", (), "gpu-too-old", ("GeForce GT 730", "log")),
        ("", ("--gpu", "gt 710"), "gpu-too-old", ("gt 710", "flag")),
        ("", ("--gpu", "NVIDIA RTX A1234"), "no-kernel-image", ("RTX A1234", "flag")),
        ("GeForce GT 730\n", ("--gpu", "sm_35"), "gpu-too-old", None),
    ],
)
def test_a_card_that_the_table_lacks_is_judged_by_its_series(explain, machine, context, flags, cause, fact):
    machine.nvml(gpus="NVIDIA GeForce RTX 5090:12.0")
    result = explain(context + NO_IMAGE, "--json", *flags)
    assert [found["id"] for found in result.json["findings"]] == [cause]
    assert facts(result) == {"gpu": fact or ("sm_35 GPU", "flag")}


def test_this_machine_tells_the_capability_of_its_own_unlisted_card(explain, machine):
    machine.nvml(driver="470.82", gpus="NVIDIA GeForce GT 730:3.5")
    assert facts(explain("GeForce GT 730\n" + NO_IMAGE, "--json"))["gpu"] == ("GeForce GT 730 (sm_35)", "machine")


def test_an_unlisted_card_does_not_stand_in_the_way_of_another_cause(explain):
    answer = explain(OOM, "--gpu", "NVIDIA RTX A1234", "--json").json
    assert [found["id"] for found in answer["findings"]] == ["gpu-out-of-memory"]
    assert "'RTX A1234' does not tell gpuenv the card's capability" in answer["notes"][0]


def test_facts_come_from_the_log_then_the_flags_then_this_machine(explain, machine):
    machine.nvml(driver="470.82", gpus="Tesla K80:3.7")
    here = explain(NO_IMAGE, "--json")
    assert facts(here) == {"gpu": ("Tesla K80 (sm_37)", "machine"), "driver": ("470.82", "machine")}
    assert "`gpuenv solve torch --verify`" in here.json["findings"][0]["fix"]
    flags = ("--gpu", "rtx3080", "--driver", "535", "--json")
    assert facts(explain(NO_IMAGE, *flags)) == {"gpu": ("GeForce RTX 3080 (sm_86)", "flag"), "driver": ("535", "flag")}
    logged = explain("GPU 0: Tesla P40\nNvidia driver version: 525.60.13\n" + NO_IMAGE, *flags)
    assert facts(logged) == {"gpu": ("Tesla P40 (sm_61)", "log"), "driver": ("525.60.13", "log")}
    assert [note.rpartition(", so ")[2] for note in logged.json["notes"]] == [
        "--gpu was not used.",
        "--driver was not used.",
    ]


def test_this_machine_says_nothing_of_another_one(explain, machine):
    machine.nvml()
    other_driver = explain("Driver Version: 418.67\n" + NO_IMAGE, "--json")
    assert facts(other_driver) == {"driver": ("418.67", "log")}
    other_card = explain(REPORTS["runtime-insufficient"]["log"], "--gpu", "V100", "--json")
    assert "driver" not in facts(other_card)
    # For a named card, `solve` would assume the newest driver. Without the flag it asks the machine.
    assert "`gpuenv solve cupy --no-torch --verify`" in other_card.json["findings"][0]["fix"]


def test_the_driver_is_left_alone_when_its_answer_does_not_matter(explain, machine):
    machine.smi(f"touch {machine.root}/asked; exit 9")
    explain(OOM)
    assert not (machine.root / "asked").exists()
    explain(NO_IMAGE)
    assert (machine.root / "asked").exists()


def test_the_drivers_cuda_number_gives_its_branch(explain):
    result = explain("torch 2.1.0+cu121\n" + REPORTS["torch-driver-too-old"]["log"])
    assert "Driver 470 is too old for the build's CUDA 12.1, which needs 525.60.13 or newer." in result.out


def test_the_driver_that_is_called_for_is_never_one_that_is_already_met():
    def summary(log, driver):
        return read(log.encode(), driver=driver).findings[0].summary

    insufficient = "torch 2.8.0+cu128\n" + REPORTS["runtime-insufficient"]["log"]
    assert "needs 570." in summary(insufficient, "535")
    assert "needs" not in summary(insufficient, "580")
    assert "CUDA 12.6, which came with driver 560." in summary(REPORTS["container-needs-newer"]["log"], "550")


def test_consequences_are_folded_under_their_root():
    missing = REPORTS["tensorflow-wants-cudart"]["log"]
    assert tree(missing + REPORTS["jax-dso-version"]["log"]) == [
        ("driver-library-mismatch", "driver-not-visible", "missing-cuda-library")
    ]
    assert tree(REPORTS["nvcc-arch"]["log"] + REPORTS["torch-checks-nvcc"]["log"]) == [
        ("nvcc-torch-mismatch", "unknown-cuda-arch")
    ]
    no_gpus = "RuntimeError: No CUDA GPUs are available\n"
    assert tree(REPORTS["torch-driver-too-old"]["log"] + no_gpus) == [("driver-too-old", "driver-not-visible")]
    assert tree(REPORTS["runtime-insufficient"]["log"] + REPORTS["no-driver"]["log"]) == [("driver-not-visible",)]


def test_an_error_outranks_a_warning_and_silences_a_hint():
    hint = "RuntimeError: cuDNN error: CUDNN_STATUS_NOT_INITIALIZED\n"
    assert tree(NUMPY + hint + OOM) == [("gpu-out-of-memory",), ("numpy2-with-old-build",)]
    assert "not the only one" in read(hint.encode()).findings[0].summary


def test_a_guess_is_called_one_and_gives_way_to_all_but_a_warning():
    nccl, driver = (REPORTS[name]["log"] for name in ("own-check-of-nccl", "own-check-of-the-driver"))
    (found,) = read((driver + nccl).encode()).findings
    assert found.id == "nccl-version-mismatch"
    assert "This is a guess" in found.summary
    assert tree(nccl + NUMPY) == [("nccl-version-mismatch",), ("numpy2-with-old-build",)]
    assert tree("Using NCCL, which is too old\n" + NUMPY) == [("numpy2-with-old-build",)]
    assert tree(nccl + "std::bad_alloc\n") == [("host-oom-kill",)]


def test_a_complaint_counts_only_on_its_subjects_line():
    assert tree("Using NCCL, which is too old\n") == [("nccl-version-mismatch",)]
    assert tree("Using NCCL\nThe checkpoint is too old\n") == []


def test_a_guess_keeps_the_request_for_more_detail():
    explanation = read(REPORTS["nccl-without-debug"]["log"].encode())
    assert [found.id for found in explanation.findings] == ["nccl-transport"]
    assert "NCCL_DEBUG=INFO" in explanation.notes[0]


def test_a_minor_mismatch_counts_only_when_the_build_failed():
    warning = REPORTS["minor-mismatch"]["log"]
    assert tree(warning) == []
    assert tree(warning + "RuntimeError: Error compiling objects for extension\n") == [("nvcc-torch-mismatch",)]


def test_a_vague_error_is_put_on_the_card_unless_the_build_is_known_to_fit():
    failed = "RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm`\n"
    assert tree("torch 1.4.0\n" + failed, gpu="RTX 3080") == [("gpu-too-new",)]
    assert tree("torch 2.5.1\n" + failed, gpu="RTX 3080") == []
    assert "This is a guess" in read(failed.encode(), "RTX 3080").findings[0].summary
    assert tree(failed, gpu="T4") == []


@pytest.mark.parametrize("name", ["torchrun-sigkill", "torch-oom", "label-range", "dataloader-bus"])
def test_it_says_when_the_installation_is_not_at_fault(explain, name):
    result = explain(REPORTS[name]["log"], "--json")
    assert (result.code, result.json["installation_at_fault"]) == (1, False)
    assert result.json["findings"][0]["summary"].startswith("The installation is not at fault")


def test_tensorrt_warnings_are_harmless(explain):
    result = explain(TENSORRT)
    assert result.code == 0
    assert "TensorRT warnings are harmless: the installation is not at fault" in result.out
    assert "harmless" not in explain(REPORTS["tensorrt-wants-cublas"]["log"]).out


@pytest.mark.parametrize(
    "log",
    [
        CLEAN,
        "",
        "Traceback (most recent call last):\nKeyError: 'label'\n",
        "slurmstepd: error: *** JOB 7 CANCELLED DUE TO TIME LIMIT ***\nsrun: task 0: Exited with exit code 137\n",
        "Retrying (Retry(total=0)) after connection broken\nERROR: No matching distribution found for torch\n",
    ],
    ids=["clean", "empty", "program", "time-limit", "network"],
)
def test_it_says_when_it_does_not_know(explain, log):
    result = explain(log)
    assert result.code == 0
    assert "gpuenv does not know why" in result.out
    answer = explain(log, "--json").json
    assert (answer["findings"], answer["installation_at_fault"]) == ([], None)


@pytest.mark.parametrize("log", [NO_IMAGE, "ERROR: ResolutionImpossible\n"], ids=["specs", "project"])
def test_a_fix_is_a_command_that_solves(explain, gpuenv, log):
    Path("requirements.txt").write_text("torch==1.4.0\n")
    result = explain(log, "--gpu", "RTX 3080", "--driver", "550.120", "--json")
    command = shlex.split(re.search(r"`gpuenv (solve .*?)(?: --verify)?`", result.json["findings"][0]["fix"])[1])
    assert gpuenv(*command).code == 0
    assert Path("conda-lock.yml").exists()


@pytest.mark.parametrize(
    ("name", "context", "specs"),
    [
        ("tensorflow-wants-cudart", "TensorFlow version: 2.13.0\n", "tensorflow==2.13.0"),
        ("plain-jaxlib", "", "jax"),
        ("flash-attn-cxx11", "torch 2.7.0+cu128\n", "torch==2.7.0 flash-attn"),
        ("vision-symbol", "torch==2.1.0\n", "torch==2.1.0 torchvision"),
    ],
)
def test_a_fix_names_the_logs_framework_and_add_on(name, context, specs):
    (found,) = read((context + REPORTS[name]["log"]).encode()).findings
    assert f"`gpuenv solve {specs} --gpu 'GeForce RTX 4090' --driver 550.120 " in found.fix


def test_evidence_is_short_unrepeated_and_free_of_secrets(explain):
    line = (
        "ERROR: No matching distribution found for torch at https://me:hunter2@example.org/"
        + "x" * 150
        + " \x07\x1b]0;"
    )
    result = explain("".join(f"[rank{rank}]: {line}{'y ' * 9000}\n" for rank in range(8)))
    assert result.out.count("Evidence:") == 1
    assert len(result.out) < 800
    assert not re.search("hunter2|[\x07\x1b]", result.out)


def test_a_program_gets_the_findings_without_credentials():
    (found,) = read(b"ERROR: No matching distribution found for torch at https://me:hunter2@example.org/\n").findings
    assert found.evidence[0].endswith(" at https://example.org/")


@pytest.mark.parametrize("arguments", [[], ["-"]])
def test_it_reads_a_pipe(arguments):
    command = [sys.executable, "-m", "gpuenv", "explain", *arguments]
    result = subprocess.run(command, input=OOM.encode("utf-16"), capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (1, b"")
    assert b"[gpu-out-of-memory]" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.log"], "Cannot read the log absent.log: No such file"),
        (["."], "Is a directory"),
        (["job.log.gz"], "zcat FILE | gpuenv explain"),
        (["job.log", "--gpu", "RTX 3081"], "Unknown GPU"),
        (["job.log", "--driver", "12.4"], "looks like a CUDA version"),
        ([], "Name a log file, or pipe one in"),
    ],
)
def test_bad_input_is_named(gpuenv, monkeypatch, arguments, message):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdin", Terminal())
    Path("job.log").write_text(OOM)
    result = gpuenv("explain", *arguments, "--json")
    assert result.code == 2
    assert message in result.json["error"]


def test_of_several_machines_the_one_with_the_logs_card_gives_the_driver(explain):
    machines = ("--gpu", "T4", "--driver", "470", "--gpu", "RTX 4090", "--driver", "580")
    assert facts(explain("GPU 0: NVIDIA GeForce RTX 4090\n" + NO_IMAGE, *machines, "--json"))["driver"] == (
        "580",
        "flag",
    )
    assert facts(explain(NO_IMAGE, *machines, "--json"))["driver"] == ("470", "flag")
    assert explain(NO_IMAGE, *machines, "--gpu", "A100").code == 2
