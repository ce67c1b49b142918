"""`--host` with what nvidia-smi, sinfo and kubectl print. The samples were written after those tools' manuals."""

import json
import os
from pathlib import Path

import pytest

from gpuenv import api
from gpuenv.errors import InputError

A100, T4, V100 = "A100-SXM4-80GB 8.0", "Tesla T4 7.5", "Tesla V100-SXM2-32GB 7.0"
QUERY = """\
index, name, driver_version, memory.total [MiB], power.limit [W], compute_cap
0, NVIDIA A100-SXM4-80GB, 535.183.01, 81920 MiB, 400.00 W, 8.0
1, NVIDIA A100-SXM4-80GB, 535.183.01, 81920 MiB, 400.00 W, 8.0
0, Tesla T4, 550.120, 15360 MiB, 70.00 W, 7.5
"""
SINFO = """\
PARTITION NODELIST GRES AVAIL_FEATURES
cpu* cpu[01-04] (null) avx512
gpu a[1-8] gpu:nvidia_a100-sxm4-80gb:4(S:0,2),mps:400,bandwidth:lustre:no_consume:4G (null)
gpu v1 gpu:tesla_v100-sxm2-32gb:2(S:0),gpu:t4:1(S:1) (null)
"""


def node(name, processor="amd64", capacity=None, **labels):
    labels = {f"nvidia.com/{key.replace('__', '-').replace('_', '.')}": value for key, value in labels.items()}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/arch": processor, **labels}},
        "status": {"capacity": {"cpu": "64", **(capacity or {})}, "nodeInfo": {"architecture": processor}},
    }


def gpu_node(name, product, driver, processor="amd64"):
    return node(name, processor, {"nvidia.com/gpu": "4"}, gpu_product=product, cuda_driver__version_full=driver)


def nodes(*items):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=4)


def read(text, driver=None, encoding="utf-8", newline="\n"):
    Path("fleet").write_text(text, encoding=encoding, newline=newline)
    return sorted(
        f"{t.name} {t.capability} {t.driver}" for t in api.select_fleet(hosts=["fleet"], driver=driver).targets
    )


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def without_units(text):
    return text.replace(" MiB", "").replace(" W", "")


def without_header(text):
    return text.partition("\n")[2]


@pytest.mark.parametrize(
    "text",
    [
        QUERY,
        without_units(QUERY),
        without_header(QUERY),
        without_units(without_header(QUERY)),
        QUERY + "\n" + QUERY,
        "".join(f"node-{number}: {line}\n" for number, line in enumerate(QUERY.splitlines())),
        QUERY.replace(", ", ";"),
        QUERY.replace("driver_version", "Driver Version"),
        QUERY.replace("8.0", "[N/A]"),
        # Each machine may be asked for other fields, and an old driver leaves out the brand.
        "name, driver_version\nTesla T4, 550.120\ndriver_version, name\n535.183.01, A100-SXM4-80GB\n",
        "P4, 535.183.01, 312.45, 2.0, A100-SXM4-80GB\nP0, 550.120, 70.00, 1.1, Tesla T4\n",
    ],
)
def test_the_csv_of_nvidia_smi(text):
    assert read(text) == [f"{A100} 535.183.01", f"{T4} 550.120"]


def test_a_card_that_gpuenv_does_not_know_is_taken_by_its_capability():
    for header in ("name, compute_cap, driver_version\n", ""):
        assert read(header + "NVIDIA Z900, 12.0, 580.82.07\n") == ["Z900 12.0 580.82.07"]
    assert read("compute_cap, driver_version\n8.6, 550.120\n") == ["None 8.6 550.120"]


@pytest.mark.parametrize(
    ("text", "cards"),
    [
        (SINFO, [A100, T4, V100]),
        (without_header(SINFO), [A100, T4, V100]),
        (SINFO.replace(" ", " |"), [A100, T4, V100]),
        ("GRES                \n(null)              \ngpu:t4:no_consume:2 \ngpu:0\n", [T4]),
        ("gpu:nvidia_a100_3g.40gb:2(S:0-1),gpu:a100_1g.10gb+me:1,shard:a100:8\n", ["A100 8.0"]),
        ("gpu:t4:4 gpu:t4:0(IDX:N/A)\n", [T4]),
        # The features speak where the type does not. The nodes' names never do.
        ("NODELIST GRES AVAIL_FEATURES\na10 gpu:2 avx512,t4,16\np4 gpu:tesla:4 gpu_k80\n", ["Tesla K80 3.7", T4]),
    ],
)
def test_the_gres_of_sinfo(text, cards):
    assert read(text, "470.256") == [f"{card} 470.256" for card in cards]


def test_the_labels_of_kubernetes_nodes():
    old_labels = {"cuda_driver_major": "550", "cuda_driver_minor": "120", "cuda_driver_rev": ""}
    new_card = {"gpu_compute_major": "12", "gpu_compute_minor": "0", "cuda_driver__version_full": "580.82.07"}
    listed = nodes(
        node("control"),
        node("emptied", capacity={"nvidia.com/gpu": "0"}),
        gpu_node("a-1", "NVIDIA-A100-SXM4-80GB", "535.183.01"),
        gpu_node("a-2", "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb-SHARED", "570.86.15"),
        node("t-1", gpu_product="Tesla-T4-SHARED", **old_labels),
        node("z-1", gpu_product="NVIDIA-Z900", **new_card),
    )
    assert read(listed) == ["A100 8.0 570.86.15", f"{A100} 535.183.01", f"{T4} 550.120", "Z900 12.0 580.82.07"]
    assert read(json.dumps(gpu_node("t-1", "Tesla-T4", "550.120", "arm64"))) == [f"{T4} 550.120"]
    assert api.select_fleet(hosts=["fleet"]).targets[0].platform == "linux-aarch64"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [QUERY, without_header(QUERY), SINFO, nodes(gpu_node("t", "Tesla-T4", "550.120"))])
def test_a_file_from_windows_reads_the_same(text, encoding):
    assert read(text, "535", encoding, "\r\n") == read(text, "535")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\n", "fleet is empty. --host reads the output of any of these:\n  gpuenv detect --json\n  nvidia-smi"),
        ("|   0  NVIDIA A100-SXM4-80GB    On  |\n", "fleet is not a list of GPUs"),
        ("name\nTesla T4\n", "driver of the Tesla T4 (sm_75) (line 2). Add driver_version"),
        ("GeForce RTX 4090, 450.00\n", "does not give the driver"),
        ("Tesla T4, 550.67, 312.45\n", "line 1: either of 550.67 and 312.45 could be the driver"),
        (QUERY + "Failed to initialize NVML: Driver/library version mismatch\n", "line 5: 'Failed to initialize"),
        (without_header(QUERY) + "No devices were found\n", "line 4: it names no GPU"),
        ("name, driver_version\nNVIDIA Z900, 580.82.07\n", "line 2: gpuenv does not know the GPU 'NVIDIA Z900'"),
        ("name, driver_version\nTesla T4, 12.4\n", "line 2: '12.4' is not a driver version"),
        (SINFO, "(line 3). Slurm does not list drivers.\nName the oldest driver"),
        ("PARTITION AVAIL NODELIST\ngpu up a[1-8]\n", "lists no NVIDIA GPU. If the machines have any, this shows them"),
        ("GRES\ngpu:4\n", "line 2: the GPUs have no type.\nThe nodes' features may name the card"),
        ("GRES AVAIL_FEATURES\ngpu:4 t4,v100\n", "line 2: the GPUs have no type.\nLeave those nodes out"),
        ("gpu:t4:2\ngpu:mi250:8\n", "line 2: the GPU type 'mi250' is not the name of one NVIDIA card"),
        ("gpu:rtx6000:8\n", "'rtx6000' is not the name of one NVIDIA card"),
        # `sinfo -O Gres` has 20 characters, and what is left of an A100 must not be taken for an A10.
        ("gpu:t4:16,gpu:a10", "'gpu:a10' looks cut off"),
        ("gpu:a100:4(S:0-1),gp", "looks cut off"),
        ("gpu:nvidia_a100:4(S:avx512", "looks cut off"),
        (nodes(node("control")), "lists no NVIDIA GPU"),
        (nodes(node("g-1", gpu_product="Tesla-T4")), "(node g-1). The node lacks the label nvidia.com/cuda.driver-"),
        (nodes(node("g-1", capacity={"nvidia.com/mig-1g.5gb": "7"})), "node g-1: it has GPUs, but no label"),
        (nodes(node("g-1", gpu_present="true")), "node g-1: it has GPUs, but no label"),
        (nodes(gpu_node("g-1", "Z900", "580.82.07")), "node g-1: gpuenv does not know the GPU 'Z900'"),
        (nodes(gpu_node("g-1", "Tesla-T4", "550.120", "ppc64le")), "no environments for its processor, ppc64le"),
        (nodes({"kind": "Pod"}), "item 1: it is a Pod, not a Node"),
        (nodes(node("control"), 7), "item 2: it does not have the form"),
        (nodes(node("control"))[:-9], "fleet is not valid JSON"),
    ],
)
def test_no_gpu_is_guessed_or_passed_over(text, words):
    with pytest.raises(InputError) as error:
        read(text)
    assert words in str(error.value)


def test_solve_and_check_take_a_list(gpuenv, solved):
    Path("sinfo.txt").write_text(SINFO)
    lock = solved("torch", "--host", "sinfo.txt", "--driver", "535")
    assert [str(target.capability) for target in lock.targets] == ["7.0", "7.5", "8.0"]
    pool = [gpu_node(f"a-{number}", "NVIDIA-A100-SXM4-80GB", "535.183.01") for number in range(5)]
    odd = gpu_node("old", "Tesla-T4", "470.256.02"), gpu_node("arm", "Tesla-T4", "535.183.01", "arm64")
    Path("nodes.json").write_text(nodes(*pool, *odd))
    result = gpuenv("check", "--host", "nodes.json", "--json")
    verdicts = {verdict["host"]: verdict["status"] for verdict in result.json["hosts"]}
    assert verdicts == {
        "nodes.json: a-0, a-1 and 3 more": "passed",
        "nodes.json: old": "failed",
        "nodes.json: arm": "failed",
    }
    assert (result.code, gpuenv("check", "--host", "sinfo.txt").code) == (1, 2)
    upgraded = gpuenv("check", "--host", "sinfo.txt", "--driver", "590").out
    assert "passed   sinfo.txt: a[1-8]" in upgraded
    assert "Driver 590 is too new for the Tesla V100" in upgraded


def test_a_pipe_is_read_once(solved):
    solved("torch", "--gpu", "H100", "--driver", "535")
    reading, writing = os.pipe()
    with open(reading), open(writing, "w") as pipe:
        pipe.write(QUERY)
        pipe.close()
        assert [target.name for target in solved("--host", f"/dev/fd/{reading}").targets] == [
            "Tesla T4",
            "A100-SXM4-80GB",
        ]


def test_the_offers_for_a_fleet_that_needs_several_locks_name_its_cards(gpuenv):
    listed = [("k", "Tesla-K80", "470.256.02"), ("b", "NVIDIA-B200", "580.82.07"), ("g", "NVIDIA-H200", "580.82.07")]
    Path("nodes.json").write_text(nodes(*(gpu_node(*each) for each in listed)))
    refusal = gpuenv("solve", "torch", "--host", "nodes.json", "--json").json
    assert "one for Tesla K80 on driver 470.256.02" in refusal["reason"]
    assert [gpuenv("solve", *offer["args"]).code for offer in refusal["alternatives"]] == [0, 0]
    locks = map(api.read_lock, Path().glob("group-*"))
    assert sorted(f"{t.name} {t.driver}" for lock in locks for t in lock.targets) == [
        "B200 580.82.07",
        "H200 580.82.07",
        "Tesla K80 470.256.02",
    ]


def test_arguments_keep_a_whole_file_and_the_processor_of_a_card_from_it():
    Path("fleet").write_text(nodes(gpu_node("a", "NVIDIA-L4", "550.120", "arm64"), gpu_node("b", "Tesla-T4", "535.54")))
    fleet = api.select_fleet(hosts=["fleet"])
    assert fleet.args() == ["--host", "fleet"]
    first = api.Fleet(fleet.members[:1])
    assert first.args() == ["--gpu", "L4", "--driver", "550.120", "--platform", "linux-aarch64"]
