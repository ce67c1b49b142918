"""The causes that a log shows, root cause first."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import BinaryIO, NamedTuple

from gpuenv.diagnose.finding import Finding
from gpuenv.diagnose.log.facts import Fact, Facts, Flags
from gpuenv.diagnose.log.failures import last_messages
from gpuenv.diagnose.log.fixes.wording import finding
from gpuenv.diagnose.log.owners import Scene
from gpuenv.diagnose.log.patterns import Hit
from gpuenv.diagnose.log.rules.table import RULES
from gpuenv.diagnose.log.signatures import LogMatches, Signature, Weight, signatures
from gpuenv.host.fleet import DriverNames
from gpuenv.model.build import FRAMEWORKS
from gpuenv.rules.toolkit import toolkit, toolkits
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
    card: str = ""
    """What the card may do to the cause, as in the signature."""


def explain(binary_file: BinaryIO, *, gpus: Sequence[str] = (), driver: DriverNames = None) -> Explanation:
    """Read a log to its end. `gpus` and `driver` stand in where it names none, and after them this machine."""
    flags = Flags(gpus, driver)
    matches = LogMatches(binary_file)
    matched = [(signature, found) for signature in signatures() if (found := matches.of_signature(signature))]
    read = _read(matched, matches)
    known = [each for each in read if each.weight != Weight.GUESS and each.card != "confirms"]
    if all(each.weight == Weight.WARNING for each in known):
        read = _with_stated(read, matches, {hit.line for each in known for hit in each.hits})
    if known:
        read = [each for each in read if each.weight != Weight.GUESS]
    facts = Facts(
        matches, flags, {settings("causes")[each.cause].get("needs") for each in read if each.card != "postdates"}
    )
    candidates = [
        candidate for each in read for candidate in _held_against_card(_held_against_driver(each, facts), facts)
    ]
    clear = [candidate for candidate in candidates if candidate.weight != Weight.GUESS]
    findings = tuple(_findings(_merged(clear or candidates[:1]), facts))
    # A note on a vague message asks for more detail. That is not needed once there is more than a guess.
    noted = (entry for entry, _ in matched if entry.note and not (clear and entry.weight == Weight.HINT))
    notes = (*(entry.note for entry in noted), *facts.overruled())
    return Explanation(findings=findings, facts=tuple(facts.listed()), notes=notes)


def _read(matched: Sequence[tuple[Signature, list[Hit]]], matches: LogMatches) -> list[_Candidate]:
    """Return the causes that the rules find and the signatures name. Guesses come in the order of the table."""
    named = {
        entry: _Candidate(entry.cause, entry.weight, [_with(hit, entry.values) for hit in found], card=entry.card)
        for entry, found in matched
        if entry.cause and (not entry.system or entry.system in Scene(found[0], matches.text).systems)
    }
    known = {hit.line for each in named.values() if each.weight != Weight.GUESS for hit in each.hits}
    read = []
    for entry, found in sorted(matched, key=lambda pair: pair[0].weight == Weight.GUESS or not pair[0].rule):
        read += [named[entry]] if entry in named else []
        for hit in found if entry.rule else ():
            reading = RULES[entry.rule](hit, Scene(hit, matches.text))
            if reading and not (reading.general and hit.line in known):
                weight = Weight.ERROR if reading.is_certain else entry.weight
                read.append(_Candidate(reading.cause, weight, [_with(hit, reading.values)]))
    return read


def _with_stated(read: list[_Candidate], matches: LogMatches, known_lines: Collection[int]) -> list[_Candidate]:
    """Add the cause that the log's last messages state in their own words: before other guesses, unless it is vague."""
    from gpuenv.diagnose.log.rules.complaints import by_complaint, is_passed_over

    for message in last_messages(matches.ending) if matches.ending else ():
        hit, text, is_error = message
        if hit.line in known_lines or is_passed_over(message):
            continue
        scene = Scene(hit, matches.text)
        if reading := by_complaint(text, scene) or by_complaint(hit.whole, scene):
            # Only an error counts beside a warning that a signature knows.
            weight = Weight.STATED if is_error and known_lines else Weight.GUESS
            stated = _Candidate(reading.cause, weight, [_with(hit, reading.values)], card=reading.card)
            on_its_line = [each for each in read if reading.general and each.hits[0].line == hit.line]
            return [*on_its_line, stated, *(each for each in read if each not in on_its_line)]
    return read


def _with(hit: Hit, values: Mapping[str, str]) -> Hit:
    return hit._replace(values={**hit.values, **values})


def _held_against_driver(candidate: _Candidate, facts: Facts) -> _Candidate:
    """CUDA also calls a driver too old when it sees none. That is the cause if the driver runs the build's CUDA."""
    if "if_or_unseen" not in candidate.hits[0].values or not facts.driver:
        return candidate
    from gpuenv.diagnose.log.releases import newest_cuda

    owner = facts.scene(candidate.hits[0]).owner
    cuda = facts.cuda
    if owner and owner.is_extension:
        # The framework's CUDA need not be this package's.
        cuda = None if owner.framework else newest_cuda(owner.name)
    is_new_enough = facts.driver.meets((toolkit(cuda) if cuda else toolkits()[-1]).linux.floor)
    return candidate._replace(cause="driver-not-visible") if is_new_enough else candidate


def _held_against_card(candidate: _Candidate, facts: Facts) -> Iterator[_Candidate]:
    """Yield the candidate, or the cause that the card shows instead."""
    verdict = None
    if candidate.card and (facts.cards or facts.unlisted):
        from gpuenv.diagnose.log.missing_kernels import by_build, by_card, by_generation, by_package, by_series

        scene = facts.scene(candidate.hits[0])
        verdict = by_generation(facts) if candidate.card == "postdates" else by_build(facts, scene)
        if candidate.card == "decides" or (candidate.card == "suggests" and not any(map(facts.value, FRAMEWORKS))):
            verdict = verdict or by_package(facts, scene) or by_card(facts, scene) or by_series(facts)
    if verdict:
        yield candidate._replace(cause=verdict.cause, reason=verdict.reason)
    elif candidate.card not in ("confirms", "suggests", "postdates"):
        yield candidate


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
