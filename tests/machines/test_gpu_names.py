"""The names of cards, as drivers, clusters and clouds spell them."""

import subprocess
import sys
from pathlib import Path

import pytest

from gpuenv.export.exporter import write_export
from gpuenv.rules.gpus import find_card, listed_cards
from tests.conftest import RTX_3080
from tests.support.exports import with_functions

FROM_DRIVERS = {
    "5.0": ["Tesla M10", "GRID M10-8Q", "GeForce GTX 750", "GeForce 930MX"],
    "5.2": ["Tesla M4", "GRID M60-2Q", "Quadro M6000 24GB"],
    "6.0": ["GRID P100C-12Q"],
    "6.1": ["Tesla P6", "P106-100", "GRID P40-24Q", "NVIDIA TITAN X (Pascal)"],
    "7.0": ["GRID V100-32Q", "GRID V100DX-32C", "Tesla V100-DGXS-32GB", "Tesla PG503-216"],
    "7.5": ["Quadro RTX 3000", "Quadro RTX 3000 with Max-Q Design", "GRID T4-2B4", "GRID RTX6000P-24Q", "NVIDIA T550"],
    "8.0": ["GRID A100D-7-80C", "NVIDIA A100X", "NVIDIA PG506-232", "NVIDIA CMP 170HX"],
    "8.6": ["NVIDIA RTX A1000", "NVIDIA RTX A500 Laptop GPU", "NVIDIA A10-24Q", "NVIDIA RTXA6000-48Q", "NVIDIA A10M"],
    "8.9": ["NVIDIA L40S-48Q", "NVIDIA RTX 5880 Ada Generation", "NVIDIA RTX 3000 Ada Generation Laptop GPU"],
    "9.0": ["NVIDIA H100XM-80C", "NVIDIA H100L-94C", "NVIDIA GH200 144G HBM3e"],
    "12.0": ["NVIDIA RTX PRO 500 Blackwell Generation Laptop GPU", "NVIDIA RTX 6000D"],
}
FROM_PEOPLE = {
    "3.5": ["K40", "k20"],
    "7.0": ["v100-32", "v10032gb", "nvidia-tesla-v100"],
    "7.5": ["t416gb", "RTX 8000", "2x 2080Ti", "titan rtx"],
    "8.0": [
        "a10080gb",
        "a100sxm480gb",
        "8xA100",
        "a100_80",
        "gpu:a100:4",
        "A100 x8",
        "A100x8",
        "nvidia-a100-80gb",
        "a100_3g.40gb",
    ],
    "8.6": ["4x A6000", "4 \N{MULTIPLICATION SIGN} RTX 3090", "Quadro RTX A6000", "A10G", "a1024gb", "A400"],
    "8.9": ["RTX 5880 Ada", "rtx6000ada", "l4048gb", "RTX 4090D", "RTX 2000E Ada", "L2"],
    "9.0": ["H10080GB", "h100nvl", "HGX H200", "h200141gb", "NVIDIA H100 Tensor Core GPU"],
    "10.0": ["B100", "GB200 NVL72"],
    "12.0": ["RTX 6000 Pro", "rtxpro6000", "RTX 5090 FE"],
}


def cases(table):
    return [(name, capability) for capability, names in table.items() for name in names]


@pytest.mark.parametrize(("name", "capability"), cases(FROM_DRIVERS) + cases(FROM_PEOPLE))
def test_a_name_gives_its_capability_and_a_name_that_gives_it_again(name, capability):
    card = find_card(name)
    assert (str(card.capability), find_card(card.name).capability) == (capability, card.capability)


@pytest.mark.parametrize(
    "name",
    ["A100G", "A", "Ti", "laptop", "GTX 3080", "RTX 3085", "RTX 4090 Ti", "H1000", "A25 16GB", "A100 H100", "T44-1Q"],
)
def test_a_near_miss_is_refused(name):
    with pytest.raises(ValueError, match="Unknown GPU"):
        find_card(name)


@pytest.mark.parametrize("name", ["RTX 3000", "RTX 4500", "titan", "GeForce GT 730", "GTX 860M", "4x RTX 6000"])
def test_a_name_that_several_chips_share_is_refused(name):
    with pytest.raises(ValueError, match=r"ambiguous.*--gpu sm_"):
        find_card(name)


def test_a_list_of_cards_is_told_to_repeat_the_flag():
    with pytest.raises(ValueError, match="--gpu A100 --gpu 'RTX 4090'"):
        find_card("A100, RTX 4090")


def capability_or_nothing(name):
    try:
        return str(find_card(name).capability)
    except ValueError:
        return ""


def test_no_listed_name_is_taken_for_another_chip():
    assert [card for card in listed_cards() if capability_or_nothing(card.name) not in ("", str(card.capability))] == []


def test_the_setup_script_gives_a_name_the_same_capability(solved):
    write_export(solved(*RTX_3080), "script", "setup.sh")
    names = [*(card.name for card in listed_cards()), *(name for name, _ in cases(FROM_DRIVERS)), "A100G", "RTX 3085"]
    commands = "".join(f"add_gpu '{name}'\n" for name in names) + 'printf "%s\\n" "${gpu_capabilities[@]}"'
    answers = dict(zip(names, with_functions("setup.sh", commands).stdout.splitlines(), strict=True))
    assert {name: answer for name, answer in answers.items() if answer != capability_or_nothing(name)} == {}


def test_the_refresh_script_reads_the_pci_id_list(tmp_path):
    (tmp_path / "pci.ids").write_text(
        "#\tVersion: 2030.01.02\n"
        "1002  Another vendor\n\t0001  GA102 [Radeon 1]\n"
        "10de  NVIDIA Corporation\n"
        "\t0001  TU102GL [Quadro RTX 1111/2222]\n\t\t1028 0001  GA102 [Board 3]\n"
        "\t0002  AD103M / GN21-X11 [GeForce RTX 3333 Max-Q / Mobile]\n"
        "\t0003  GA107GL [A4 / A5]\n"
        "\t0004  GA102 [GeForce RTX 4444 Engineering Sample]\n"
        "\t0005  GA104 High Definition Audio Controller\n"
        "\t0006  GZ100 [Z100]\n"
        "10df  A later vendor\n\t0001  GA102 [Adapter 1]\n"
    )
    script = Path(__file__).parents[2] / "scripts/refresh_gpus.py"
    command = [sys.executable, script, tmp_path / "pci.ids", "--table", tmp_path / "table.csv"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert [line.split(",")[:2] for line in (tmp_path / "table.csv").read_text().splitlines()[1:]] == [
        ["Quadro RTX 1111", "7.5"],
        ["Quadro RTX 2222", "7.5"],
        ["A4", "8.6"],
        ["A5", "8.6"],
        ["GeForce RTX 3333 Max-Q", "8.9"],
    ]
    assert "GZ100" in result.stderr
