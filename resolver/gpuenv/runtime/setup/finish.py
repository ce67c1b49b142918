"""What `gpuenv install` and setup.sh both do to an environment once its packages are in.

All that this code knows of the lock is in a plan, which export/setup_plan.py makes and describes. It works on any
environment by its path, so gpuenv runs it under its own Python, and setup.sh under the environment's.
"""

import json
from pathlib import Path
from typing import Any, Callable, Dict, List, Mapping, Optional

from ..errors import Exit, SetupError
from ..location import (
    INSTALLED_LOCK,
    RECORD,
    WITHOUT_GPU,
    is_relocated,
    linked_slot,
    note_prefix,
    read_record,
    record_location,
    short_digest,
    site_packages,
    slot_key,
    unfinished_mark,
    write_record,
)
from ..probe.package_code import framework_code, listed, missing_from, why_not_run
from .activation import write_activation
from .bytecode.compiling import COMPILED, compile_modules, is_wanted
from .changes.holdings import HOLDINGS, Holdings
from .hard_links import open_to_readers, unshare_editable_files
from .integrity import holds_packages
from .sources.addons import Addons
from .stack_flag import clear_executable_stacks
from .switch import switch_to

_FINISHED_FOR = Path("share/gpuenv/finished-for.json")
"""A digest of the machines for which the framework was last checked, and the activation written."""


def current_slot(link: Path) -> Optional[Path]:
    """Return the slot that PREFIX leads to, if that was completed where it is."""
    is_complete = linked_slot(link) and not is_relocated(link) and (link / INSTALLED_LOCK).exists()
    return link.resolve() if is_complete else None


class Finisher:
    """`sources` has the folder or archive of each source build. The functions are those of gpuenv's Progress."""

    def __init__(
        self,
        plan: Dict[str, Any],
        sources: Mapping[str, Path],
        cache: Path,
        step: Callable[[str], None],
        detail: Callable[[str], None],
        advance: Callable[[str, float], None],
    ) -> None:
        self._cache, self._advance = cache, advance
        self._plan, self._step, self._detail = plan, step, detail
        self._machines = short_digest(json.dumps([plan["arch_list"], plan["probe"]], sort_keys=True))
        self._unaffected: Optional[Path] = None
        """A slot whose framework need not be read again, nor its activation written."""
        self._addons = Addons(plan, sources, cache, step, detail, advance)
        self.key = short_digest(" ".join([plan["packages_digest"], *self._addons.keys.values()]))
        """A digest of the packages and add-ons that the environment holds. The lock's text has no part in it."""
        self.holdings = Holdings(plan, self._addons.keys)

    def matches_current(self, link: Path) -> bool:
        """Return whether PREFIX leads to a slot that was completed where it is, with these packages and add-ons."""
        slot = current_slot(link)
        return bool(slot and slot_key(slot) == self.key)

    def records(self, slot: Path, lock_text: str, later: List[str]) -> Dict[Path, str]:
        """Return the texts that make a finished slot this plan's, once the wheels have been exchanged."""
        location = json.dumps(dict(read_record(slot / RECORD), key=self.key))
        return {HOLDINGS: self.holdings.text(later), INSTALLED_LOCK: lock_text, RECORD: location}

    def is_intact(self, slot: Path) -> bool:
        """Return whether the slot still has the locked packages, and add-ons that load."""
        return holds_packages(slot, self._plan["packages"]) and self._addons.all_load(slot)

    def require_current(self, link: Path) -> None:
        """Raise unless PREFIX holds this plan already. This is all that a user who may only read it can do."""
        if not (self.matches_current(link) and self.is_intact(link.resolve())):
            raise SetupError(
                Exit.EXTERNAL,
                f"{link} differs from the lock, and is read-only for you. "
                "Have its owner install the lock, or make an environment of your own with -p.",
            )

    def finish_slot(self, slot: Path, link: Path, lock_text: str, afresh: bool) -> List[str]:
        """Complete a slot and switch PREFIX to it. Return notes for the user.

        A slot that is reused gets only the steps that depend on the machine, and those that gpuenv 0.1.0 lacked.
        """
        is_new = unfinished_mark(slot).exists()
        if is_new:
            self._step("Checking the installed libraries")
            for path in clear_executable_stacks(slot):
                self._detail(f"Cleared the executable-stack flag of {path.relative_to(slot)}")
        if not (slot / RECORD).exists():
            unshare_editable_files(slot, is_in_use=not is_new)
        if is_new:
            open_to_readers(slot, like=slot)
        record_location(slot, link, self.key)
        if not read_record(slot / HOLDINGS):
            write_record(slot / HOLDINGS, self.holdings.text([]))
        note_prefix(self._cache, link)
        self.finish_prefix(slot, lock_text, with_builds=is_new)
        notes = self._compile(slot)
        if is_new and link.exists():
            self._step("Replacing the earlier environment")
        return notes + switch_to(slot, link, afresh)

    def _compile(self, slot: Path) -> List[str]:
        """Give the slot its bytecode, if it lacks some. It works without, so a failure is only a note."""
        if not is_wanted() or (slot / COMPILED).exists():
            return []
        fault = compile_modules(slot, slot / "bin/python", self._cache, self._advance)
        if fault:
            return [f"Not all bytecode was compiled, so imports may be slow until the next install: {fault}"]
        (slot / COMPILED).touch()
        return []

    def finish_prefix(self, prefix: Path, lock_text: str, with_builds: bool) -> None:
        """Do the steps that an environment from another installer needs too."""
        if prefix != self._unaffected:
            self._suit_machines(prefix)
        if with_builds:
            self._addons.build(prefix)
        self._addons.refresh_projects(prefix)
        write_record(prefix / INSTALLED_LOCK, lock_text)

    def _suit_machines(self, prefix: Path) -> None:
        self._check_targets(prefix)
        if self._plan["probe"]["without_gpu"]:
            write_record(prefix / WITHOUT_GPU, "")
        elif (prefix / WITHOUT_GPU).exists():
            (prefix / WITHOUT_GPU).unlink()
        frameworks = [build["framework"] for build in self._plan["builds"]]
        write_activation(
            prefix, self._plan["cuda"], self._plan["arch_list"], frameworks, self._plan["probe"]["cuda_compat"]
        )
        write_record(prefix / _FINISHED_FOR, json.dumps({"machines": self._machines}))

    def prepare_exchange(self, slot: Path) -> None:
        """Before ordinary wheels are exchanged, check the slot against the targets, unless it was finished for them."""
        if read_record(slot / _FINISHED_FOR).get("machines") == self._machines:
            self._unaffected = slot
        else:
            self._check_targets(slot)

    def _check_targets(self, prefix: Path) -> None:
        for build in self._plan["builds"]:
            self._check_code(prefix, build)

    def _check_code(self, prefix: Path, build: Dict[str, str]) -> None:
        """Hold the targets against what the installed framework really contains, whatever the catalog said."""
        code, probe = framework_code(build["framework"], str(site_packages(prefix))), self._plan["probe"]
        missing = missing_from(code, probe)
        faults = [f"has no code for the {missing}: it holds {listed(code)}"] if missing else []
        faults += [why_not_run(code, target, build["cuda"]) for target in probe["targets"] if target["newest_ptx"]]
        for fault in filter(None, faults):
            raise SetupError(
                Exit.NO,
                f"The real binary differs from the {build['evidence']} facts in the lock, so it was not installed.\n"
                f"{build['label']} {fault}.\n"
                f"Solve again with '{build['framework']}!={build['version']}' added to the lock's request.",
            )
