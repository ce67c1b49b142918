"""Which of a machine's GPUs CUDA_VISIBLE_DEVICES leaves to programs."""

from __future__ import annotations

import os
from dataclasses import replace

from gpuenv.host.profile import Gpu
from gpuenv.host.queries import DriverReport, ask_cuda


def visible_gpus(report: DriverReport, timeout: float) -> tuple[tuple[Gpu, ...], str]:
    """Return the GPUs that CUDA shows, and a sentence if there are none or it is not certain which they are."""
    setting, gpus = os.environ.get("CUDA_VISIBLE_DEVICES"), report.gpus
    if setting is None or not gpus:
        return gpus, ""
    entries = [entry.strip() for entry in setting.split(",")]
    chosen = _selected_indexes(entries, report)
    if len(set(chosen)) < len(chosen):
        return (), f"CUDA_VISIBLE_DEVICES={setting!r} names a GPU twice, so CUDA shows none."
    # A slice's id does not say which card it is on.
    sliced = any(entry.startswith("MIG-") for entry in entries[: len(chosen) + 1])
    if not (chosen or sliced):
        return (), f"CUDA_VISIBLE_DEVICES={setting!r} hides every GPU of this machine."
    mixed_cards = len({(gpu.name, gpu.capability) for gpu in gpus}) > 1
    # CUDA counts from the fastest card, and nvidia-smi by the bus. Whether CUDA counts a lost card is not documented.
    reordered = report.lost or (mixed_cards and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID")
    if not (sliced or (reordered and any(entry.isdigit() for entry in entries[: len(chosen)]))):
        return tuple(gpus[index] for index in chosen), ""
    if not mixed_cards:
        return gpus[: len(chosen) or None], ""
    if seen := ask_cuda(timeout):
        memory = {gpu.name: gpu.memory_mib for gpu in gpus}
        return tuple(replace(gpu, memory_mib=memory.get(gpu.name)) for gpu in seen), ""
    return gpus, (
        f"CUDA did not say which card CUDA_VISIBLE_DEVICES={setting!r} means, so all are taken into account. "
        "To leave some out, name a card's UUID there, or set CUDA_DEVICE_ORDER=PCI_BUS_ID."
    )


def _selected_indexes(entries: list[str], report: DriverReport) -> list[int]:
    """Return the indexes of the named GPUs. As in CUDA, the list ends at its first entry that names no card."""
    chosen = []
    for entry in entries:
        if entry.isascii() and entry.isdigit():
            matches = [int(entry)] * (int(entry) < len(report.gpus) + report.lost)
        else:
            uuids = (gpu.uuid or "" for gpu in report.gpus)
            matches = [index for index, uuid in enumerate(uuids) if entry.startswith("GPU-") and uuid.startswith(entry)]
        if len(matches) != 1:
            break
        chosen += matches
    return chosen
