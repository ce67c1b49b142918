"""Write data/tables/gpus-pci.csv from the PCI ID Project's list, which names the chip of every NVIDIA card.

Most Linux systems have the list: Debian's package is pci.ids, and Fedora's is hwdata. Use the newest that you can get.
"""

import argparse
import csv
import io
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from gpuenv.files import write_atomically
from gpuenv.model.machine.capability import Capability

CHIPS = {
    "GF1[01]0": "2.0",
    "GF1[01][4-9]": "2.1",
    "GK10[467]": "3.0",
    "GK1[18]0|GK208": "3.5",
    "GK210": "3.7",
    "GM10[78]": "5.0",
    "GM20[046]": "5.2",
    "GP100": "6.0",
    "GP10[2-8]": "6.1",
    "GV100": "7.0",
    "TU1[01][2-7]": "7.5",
    "GA100": "8.0",
    "GA10[2-7]": "8.6",
    "AD10[2-7]": "8.9",
    "GH100": "9.0",
    "GB10[02]": "10.0",
    "GB110": "10.3",
    "GB10B": "11.0",
    "GB20[2-7]": "12.0",
    "GB20B": "12.1",
}
"""The compute capability of each chip, from Fermi on."""
_BEFORE_FERMI = re.compile(r"NV|G\d|GT2|MCP|C\d")
_DEVICE = re.compile(r"^\t[0-9a-f]{4}  (?P<chip>[A-Z]{2}\d\d[\dB])[A-Z]*(?: / \S+)? \[(?P<names>.+)\]$", re.MULTILINE)
_NEVER_SOLD = re.compile(
    r"Sample|Dev ?ID|SKU|FAKE|USM|vGPU|Generic|Service Provider|NVSwitch|DRIVE|Tegra|Skinny|Stella|IceCube|PCIe Faber"
    r"|\bES|\bINT|-ES|-INT|-CS|\b(G[FKMH]|AD)[12]\d\d\b(?<!GH200)|\b[DNQ]\d\d[A-Z]\d?-|^NB1|^EX|^GEN3|^TS4|TITAN Ada"
)
_WITH_ARM_PROCESSOR = re.compile(r"\b(GH200|GB[23]00|GB10|T4G|Jetson|Spark)\b")


def single_names(text: str) -> Iterator[str]:
    """The names in an entry such as `Quadro RTX 6000/8000`, `A2 / A16` or `GeForce RTX 3070 Mobile / Max-Q`."""
    first, *others = (part.strip() for part in re.sub(r" \(.*?\)", "", text).split("/"))
    yield first
    series = re.match(r"(?:[A-Za-z]+ )*", first)
    for other in others:
        if re.fullmatch(r"\d+ ?GB|T10-\d|Mobile.*|Max-Q.*", other):
            continue
        yield other if not series or re.match("[A-Za-z]{3}", other) else series[0] + other


def cards(text: str) -> Iterator[tuple[Capability, str, str]]:
    """The capability, name and chip of every card of NVIDIA's in the list."""
    nvidia = re.search(r"^10de .*\n(?:[\t#].*\n)*", text, re.MULTILINE)
    if not nvidia:
        sys.exit("The file has no section for NVIDIA. Is it pci.ids?")
    for chip, names in dict.fromkeys(_DEVICE.findall(nvidia[0])):
        if _NEVER_SOLD.search(names) or _BEFORE_FERMI.match(chip):
            continue
        capability = next((value for pattern, value in CHIPS.items() if re.fullmatch(pattern, chip)), None)
        if not capability:
            print(f"Left out {names}: add its chip, {chip}, to CHIPS.", file=sys.stderr)
            continue
        for name in single_names(names.replace("Geforce", "GeForce")):
            yield Capability.parse(capability), name, chip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", type=Path, nargs="?", default=Path("/usr/share/misc/pci.ids"))
    parser.add_argument("--table", type=Path, default=Path(__file__).parents[1] / "data/tables/gpus-pci.csv")
    options = parser.parse_args()
    text = options.list.read_text(encoding="utf-8")
    chips = {(capability, name): chip for capability, name, chip in cards(text)}
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(["name", "capability", "platform", "chip"])
    for (capability, name), chip in sorted(chips.items()):
        writer.writerow([name, capability, "linux-aarch64" if _WITH_ARM_PROCESSOR.search(name) else "", chip])
    write_atomically(options.table, table.getvalue())
    version = re.search(r"Version: (\S+)", text)
    print(f"Wrote {len(chips)} names from version {version and version[1]} of the list to {options.table}.")


if __name__ == "__main__":
    main()
