"""The causes that a log shows, root cause first."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import BinaryIO, NamedTuple

from gpuenv.diagnose.finding import Finding
from gpuenv.diagnose.log.facts import FRAMEWORKS, Fact, Facts, Flags
from gpuenv.diagnose.log.patterns import Sighting
from gpuenv.diagnose.log.signatures import Sightings, Signature, Weight, signatures
from gpuenv.diagnose.log.wording import finding
from gpuenv.host.fleet import DriverNames
from gpuenv.tables import settings

UNDECIDED = "no-kernel-image"


@dataclass(frozen=True, kw_only=True)
class Explanation:
    findings: tuple[Finding, ...]
    facts: tuple[Fact, ...]
    notes: tuple[str, ...]
    """What to make of messages that name no cause, and of flags that the log overruled."""

    @property
    def question(self) -> str | None:
        """What has to be known to tell a card that is too new from one that is too old."""
        return next((found.fix for found in self.findings if found.id == UNDECIDED), None)

    @property
    def installation_at_fault(self) -> bool | None:
        """None when no cause was found."""
        causes = settings("causes")
        return any(causes[found.id].get("installation", True) for found in self.findings) if self.findings else None


class _Suspect(NamedTuple):
    cause: str
    weight: Weight
    sightings: list[Sighting]
    reason: str = ""


def explain(binary_file: BinaryIO, *, gpus: Sequence[str] = (), driver: DriverNames = None) -> Explanation:
    """Read a log to its end. `gpus` and `driver` stand in where it names none, and after them this machine."""
    flags = Flags.parse(gpus, driver)
    seen = Sightings(binary_file)
    fired = [(signature, found) for signature in signatures() if (found := seen.of_signature(signature))]
    if any(entry.cause and entry.weight != Weight.GUESS and entry.card != "confirms" for entry, _ in fired):
        fired = [(entry, found) for entry, found in fired if entry.weight != Weight.GUESS]
    needed = {settings("causes")[entry.cause].get("needs") for entry, _ in fired if entry.cause}
    facts = Facts(seen, flags, needed)
    suspects = [suspect for entry, found in fired if entry.cause for suspect in _judged(entry, found, facts)]
    clear = [suspect for suspect in suspects if suspect.weight != Weight.GUESS]
    findings = tuple(_folded(_merged(clear or suspects[:1]), facts))
    # A note on a vague message asks for more detail, of which a finding leaves no need, unless it is a guess.
    noted = (entry for entry, _ in fired if entry.note and not (clear and entry.weight == Weight.HINT))
    notes = (*(entry.note for entry in noted), *facts.overruled())
    return Explanation(findings=findings, facts=tuple(facts.listed()), notes=notes)


def _judged(signature: Signature, found: list[Sighting], facts: Facts) -> Iterator[_Suspect]:
    """The cause that a signature names, unless the card says otherwise."""
    verdict = None
    if signature.card and (facts.cards or facts.unlisted):
        from gpuenv.diagnose.log.kernels import by_build, by_card, by_series

        verdict = by_build(facts)
        if signature.card == "decides" or (signature.card == "suggests" and not any(map(facts.value, FRAMEWORKS))):
            verdict = verdict or by_card(facts) or by_series(facts)
    if verdict:
        yield _Suspect(verdict.cause, signature.weight, found, verdict.reason)
    elif signature.card not in ("confirms", "suggests"):
        yield _Suspect(signature.cause, signature.weight, found)


def _merged(suspects: Iterable[_Suspect]) -> list[_Suspect]:
    """One for each cause: errors before warnings, and among equals the deeper cause first."""
    merged: dict[str, _Suspect] = {}
    for new in sorted(suspects, key=lambda suspect: suspect.weight):
        old = merged.get(new.cause, new._replace(sightings=[]))
        merged[new.cause] = old._replace(sightings=old.sightings + new.sightings, reason=old.reason or new.reason)
    # A message that says which way the card misses its build settles those that do not.
    decided = merged.get("gpu-too-old") or merged.get("gpu-too-new")
    if decided and (undecided := merged.pop(UNDECIDED, None)):
        weight = min(decided.weight, undecided.weight)
        merged[decided.cause] = decided._replace(weight=weight, sightings=decided.sightings + undecided.sightings)
    depth = list(settings("causes"))
    return sorted(merged.values(), key=lambda suspect: (suspect.weight, depth.index(suspect.cause)))


def _explains(root: _Suspect, other: _Suspect) -> bool:
    if root.weight == Weight.HINT and other.weight != Weight.HINT:
        return False
    return other.cause in settings("causes")[root.cause].get("explains", ())


def _folded(suspects: list[_Suspect], facts: Facts) -> Iterator[Finding]:
    """Each root takes the place of its gravest consequence."""
    families: dict[str, tuple[_Suspect, list[_Suspect]]] = {}
    for suspect in suspects:
        root = suspect
        # `explains` only points down the table of causes, so this ends.
        while deeper := next((other for other in suspects if _explains(other, root)), None):
            root = deeper
        _, consequences = families.setdefault(root.cause, (root, []))
        if suspect is not root:
            consequences.append(suspect)
    quoted: set[int] = set()

    def worded(suspect: _Suspect) -> Iterator[Finding]:
        """Nothing for a cause whose every line has a better reading already."""
        lines = {sighting.line for sighting in suspect.sightings}
        if not lines <= quoted:
            quoted.update(lines)
            yield finding(suspect.cause, suspect.sightings, facts, suspect.reason, suspect.weight)

    for root, consequences in families.values():
        if root.weight != Weight.HINT or suspects[0].weight != Weight.ERROR:
            for found in worded(root):
                yield replace(found, consequences=tuple(each for other in consequences for each in worded(other)))
