"""The last step of an install: making a finished slot the environment at PREFIX."""

import itertools
import os
from pathlib import Path
from typing import List, Optional

from ..location import is_relocated, is_same, linked_slot, original_slot, unfinished_mark
from .carry import Carrier, notes_on_dropped
from .changes.exchange import undo_unfinished
from .contents import Contents
from .removal import remove_replaced


def linked_environment(link: Path) -> Optional[Path]:
    """Return the folder of PREFIX's environment. A project that was moved or copied has it beside PREFIX."""
    slot = linked_slot(link)
    if not slot:
        return link if not link.is_symlink() and original_slot(link) else None
    candidates = (link.with_name(slot.parent.name) / slot.name, slot)
    return next((path.resolve() for path in candidates if path.is_dir()), None)


def _replace_link(link: Path, slot: Path) -> List[str]:
    """Make PREFIX a link to the slot. Anything else that is there is moved aside, with a note."""
    notes = []
    if link.is_dir() and not link.is_symlink() and not any(link.iterdir()):
        link.rmdir()
    elif os.path.lexists(str(link)) and not linked_slot(link):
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

    Raises SetupError, and leaves PREFIX as it is, if a package that was installed by hand would be lost.
    """
    previous, notes = None, []
    if not is_same(link, slot):
        previous, new = linked_environment(link), Contents(slot)
        new.record_generated()
        if is_relocated(link):
            notes.append(f"{link} had been moved or copied from another place, so it was made anew.")
        if previous:
            undo_unfinished(previous)
            old = Contents(previous)
            notes += notes_on_dropped(old) if afresh else Carrier(old, new, link).carry()
        unfinished_mark(slot).unlink()
        notes += _replace_link(link, slot)
    return notes + remove_replaced(slot, previous)
