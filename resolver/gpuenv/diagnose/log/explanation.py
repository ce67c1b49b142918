"""The causes that a log shows, root cause first."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import BinaryIO, NamedTuple

from gpuenv.diagnose.finding import Finding
from gpuenv.diagnose.log.facts import FRAMEWORKS, Fact, Facts, Flags
from gpuenv.diagnose.log.patterns import Hit
from gpuenv.diagnose.log.signatures import LogMatches, Signature, Weight, signatures
from gpuenv.diagnose.log.wording import finding
from gpuenv.host.fleet import DriverNames
from gpuenv.tables import settings

UNDECIDED = "no-kernel-image"


@dataclass(frozen=True, kw_only=True)
class Explanation:
    findings: tuple[Finding, ...]
    facts: tuple[Fact, ...]
    notes: tuple[str, ...]
    """Notes on messages that name no cause, and on flags that the log overruled."""

    @property
    def question(self) -> str | None:
        """The question whose answer would tell a card that is too new from one that is too old, if that is open."""
        return next((found.fix for found in self.findings if found.id == UNDECIDED), None)

    @property
    def installation_at_fault(self) -> bool | None:
        """Whether any of the causes lies in the installation, or None if no cause was found."""
        causes = settings("causes")
        return any(causes[found.id].get("installation", True) for found in self.findings) if self.findings else None


class _Candidate(NamedTuple):
    cause: str
    weight: Weight
    hits: list[Hit]
    reason: str = ""


def explain(binary_file: BinaryIO, *, gpus: Sequence[str] = (), driver: DriverNames = None) -> Explanation:
    """Read a log to its end. `gpus` and `driver` stand in where it names none, and after them this machine."""
    flags = Flags(gpus, driver)
    matches = LogMatches(binary_file)
    matched = [(signature, found) for signature in signatures() if (found := matches.of_signature(signature))]
    if any(entry.cause and entry.weight != Weight.GUESS and entry.card != "confirms" for entry, _ in matched):
        matched = [(entry, found) for entry, found in matched if entry.weight != Weight.GUESS]
    needed = {settings("causes")[entry.cause].get("needs") for entry, _ in matched if entry.cause}
    facts = Facts(matches, flags, needed)
    candidates = [
        candidate for entry, found in matched if entry.cause for candidate in _candidates_of(entry, found, facts)
    ]
    clear = [candidate for candidate in candidates if candidate.weight != Weight.GUESS]
    findings = tuple(_findings(_merged(clear or candidates[:1]), facts))
    # A note on a vague message asks for more detail. That is not needed once there is more than a guess.
    noted = (entry for entry, _ in matched if entry.note and not (clear and entry.weight == Weight.HINT))
    notes = (*(entry.note for entry in noted), *facts.overruled())
    return Explanation(findings=findings, facts=tuple(facts.listed()), notes=notes)


def _candidates_of(signature: Signature, found: list[Hit], facts: Facts) -> Iterator[_Candidate]:
    """Yield the cause that a signature names, or the one that the card shows instead."""
    verdict = None
    if signature.card and (facts.cards or facts.unlisted):
        from gpuenv.diagnose.log.missing_kernels import by_build, by_card, by_series

        verdict = by_build(facts)
        if signature.card == "decides" or (signature.card == "suggests" and not any(map(facts.value, FRAMEWORKS))):
            verdict = verdict or by_card(facts) or by_series(facts)
    if verdict:
        yield _Candidate(verdict.cause, signature.weight, found, verdict.reason)
    elif signature.card not in ("confirms", "suggests"):
        yield _Candidate(signature.cause, signature.weight, found)


def _merged(candidates: Iterable[_Candidate]) -> list[_Candidate]:
    """Merge the candidates into one for each cause, with errors before warnings and then root causes first."""
    merged: dict[str, _Candidate] = {}
    for new in sorted(candidates, key=lambda candidate: candidate.weight):
        old = merged.get(new.cause, new._replace(hits=[]))
        merged[new.cause] = old._replace(hits=old.hits + new.hits, reason=old.reason or new.reason)
    # A message that says which way the card misses its build settles those that do not.
    decided = merged.get("gpu-too-old") or merged.get("gpu-too-new")
    if decided and (undecided := merged.pop(UNDECIDED, None)):
        weight = min(decided.weight, undecided.weight)
        merged[decided.cause] = decided._replace(weight=weight, hits=decided.hits + undecided.hits)
    depth = list(settings("causes"))
    return sorted(merged.values(), key=lambda candidate: (candidate.weight, depth.index(candidate.cause)))


def _explains(root: _Candidate, other: _Candidate) -> bool:
    if root.weight == Weight.HINT and other.weight != Weight.HINT:
        return False
    return other.cause in settings("causes")[root.cause].get("explains", ())


def _findings(candidates: list[_Candidate], facts: Facts) -> Iterator[Finding]:
    """Yield a finding for each root cause, in the place of its most serious consequence."""
    families: dict[str, tuple[_Candidate, list[_Candidate]]] = {}
    for candidate in candidates:
        root = candidate
        # `explains` only points down the table of causes, so this ends.
        while deeper := next((other for other in candidates if _explains(other, root)), None):
            root = deeper
        _, consequences = families.setdefault(root.cause, (root, []))
        if candidate is not root:
            consequences.append(candidate)
    quoted: set[int] = set()

    def word_finding(candidate: _Candidate) -> Iterator[Finding]:
        """Yield the candidate's finding, unless better candidates have explained all of its lines."""
        lines = {hit.line for hit in candidate.hits}
        if not lines <= quoted:
            quoted.update(lines)
            yield finding(candidate.cause, candidate.hits, facts, candidate.reason, candidate.weight)

    for root, consequences in families.values():
        if root.weight != Weight.HINT or candidates[0].weight != Weight.ERROR:
            for found in word_finding(root):
                yield replace(found, consequences=tuple(each for other in consequences for each in word_finding(other)))
