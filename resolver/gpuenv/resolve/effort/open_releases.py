"""Which releases of a framework the other wheels accept, whatever they run on. One answer covers many builds."""

from __future__ import annotations

from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.version import Version

from gpuenv.backends.problems import AlsoNeeded, WheelProblem
from gpuenv.model.outcome import Conflict
from gpuenv.resolve.context import Context
from gpuenv.resolve.effort.failures import is_proof


@dataclass(frozen=True)
class OpenReleases:
    framework: str
    versions: list[Version]
    """Those of its builds, the oldest first."""
    others: WheelProblem
    """The request without the framework."""
    on_pypi: bool
    """Whether what the framework itself needs counts. The builds of other sources need other things."""
    context: Context

    def newest_accepted(self, up_to: Version | None = None) -> Version | None:
        wheels = self.context.wheels_or_none(self._question(up_to or self.versions[-1]))
        return Version(wheels[self.framework].version) if wheels else None

    def last_ruled_out(self, rejected: Version, accepted: Version) -> Version:
        """Return the latest release up to which none is accepted. It lies between two for which that is known."""
        between = [version for version in self.versions if rejected < version < accepted]
        # Without the framework's own needs, nothing of it is fetched, and the answers serve for every source.
        return [rejected, *between][bisect_left(between, True, key=replace(self, on_pypi=False)._may_accept)]

    def _may_accept(self, up_to: Version) -> bool:
        with suppress(AlsoNeeded):
            outcome = self.context.wheels_or_conflict(self._question(up_to))
            return not (isinstance(outcome, Conflict) and is_proof(outcome))
        return True

    def _question(self, up_to: Version) -> WheelProblem:
        return replace(
            self.others,
            requirements=(f"{self.framework}<={up_to}", *self.others.requirements),
            offered=() if self.on_pypi else tuple((self.framework, str(version), ()) for version in self.versions),
        )
