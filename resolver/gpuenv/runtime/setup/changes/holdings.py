"""The record of what a slot holds, from which an install tells whether another lock differs only in ordinary wheels."""

import json
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional

from ...location import read_record
from ..integrity import holds_packages

HOLDINGS = Path("share/gpuenv/holdings.json")


class Earlier(NamedTuple):
    wheels: Dict[str, List[str]]
    later: List[str]
    """The names of the wheels that came after the slot's add-ons were built, if it has any."""


class Holdings:
    """What the environment of a plan holds. `addons` has the key of each source build."""

    def __init__(self, plan: Dict[str, Any], addons: Dict[str, str]) -> None:
        self._expected = plan["packages"]
        self._fixed = {"packages": plan["fixed_digest"], "addons": addons}
        self.wheels: Dict[str, List[str]] = plan["ordinary_wheels"]
        """The version and the hash of each, by its name."""

    def text(self, later: List[str]) -> str:
        return json.dumps({"fixed": self._fixed, "wheels": self.wheels, "later": later}, sort_keys=True)

    def earlier(self, slot: Path) -> Optional[Earlier]:
        """Return a slot's ordinary wheels, if all else in it is as in this plan, and nothing was removed by hand."""
        record = read_record(slot / HOLDINGS)
        if record.get("fixed") != self._fixed:
            return None
        versions = {name: version for name, version in self._expected["pip"].items() if name not in self.wheels}
        versions.update((name, version) for name, (version, _) in record["wheels"].items())
        is_intact = holds_packages(slot, dict(self._expected, pip=versions))
        return Earlier(record["wheels"], record["later"]) if is_intact else None
