"""The last steps of an install, for gpuenv and setup.sh alike: making a finished slot the environment at PREFIX."""

import itertools
import os
from pathlib import Path
from typing import List, Optional

from ..location import RECORD, built_in, is_relocated, is_same, record_location, slot_behind, unfinished_mark
from .carry import CannotCarry, Carrier, left_behind
from .contents import Contents
from .hard_links import unshare_editable_files
from .removal import remove_replaced


def prepare_slot(slot: Path, link: Path) -> None:
    """What a slot needs between its packages and its activation. One that gpuenv 0.1.0 made gets it on reuse."""
    if not (slot / RECORD).exists():
        unshare_editable_files(slot, is_in_use=not unfinished_mark(slot).exists())
    record_location(slot, link)


def environment_behind(link: Path) -> Optional[Path]:
    """The folder of the environment that PREFIX stands for. A project that was moved or copied has it beside PREFIX."""
    slot = slot_behind(link)
    if not slot:
        return link if not link.is_symlink() and built_in(link) else None
    candidates = (link.with_name(slot.parent.name) / slot.name, slot)
    return next((path.resolve() for path in candidates if path.is_dir()), None)


def _point(link: Path, slot: Path) -> List[str]:
    notes = []
    if link.is_dir() and not link.is_symlink() and not any(link.iterdir()):
        link.rmdir()
    elif os.path.lexists(str(link)) and not slot_behind(link):
        names = (link.with_name(f"{link.name}.before-gpuenv-{number}") for number in itertools.count(1))
        aside = next(path for path in names if not os.path.lexists(str(path)))
        link.rename(aside)
        notes.append(f"What was at {link} has been moved to {aside}.")
    draft = link.with_name(f".{link.name}.{slot.name}.tmp")
    draft.symlink_to(slot)
    draft.replace(link)
    return notes


def switch_to(slot: Path, link: Path, afresh: bool) -> List[str]:
    """Point PREFIX at the slot, with what the user added to the last one unless `afresh`. Returns notes for the user.

    Raises CannotCarry, and leaves PREFIX as it is, if a package that was installed by hand would be lost.
    """
    previous, notes = None, []
    if not is_same(link, slot):
        previous, new = environment_behind(link), Contents(slot)
        new.record_generated()
        if is_relocated(link):
            notes.append(f"{link} had been moved or copied from another place, so it was made anew.")
        try:
            if previous:
                notes += left_behind(Contents(previous)) if afresh else Carrier(Contents(previous), new, link).carry()
        except CannotCarry as error:
            raise CannotCarry(
                f"{link} was left as it is. These were installed in it by hand, and cannot be carried over:{error}\n"
                "Add them to the lock or uninstall them. To go on without them, install with --force."
            ) from error
        unfinished_mark(slot).unlink()
        notes += _point(link, slot)
    return notes + remove_replaced(slot, previous)
