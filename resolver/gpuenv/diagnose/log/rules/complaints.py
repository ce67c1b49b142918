"""The cause that a message's own words state, for a message that no signature knows."""

from __future__ import annotations

import re
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.diagnose.log.failures import Message
from gpuenv.diagnose.log.owners import Scene, listed_owners, owner_of_module
from gpuenv.diagnose.log.rules.reading import Reading, known_package
from gpuenv.diagnose.log.rules.sentences import Complaint, complaints_in, complaints_table
from gpuenv.model.build import FRAMEWORKS
from gpuenv.tables import settings

_NUMBER = r"[0-9]+(?:\.[0-9]+)*"
_INSTALLED = re.compile(
    rf"\b(?:found|have|got|detected|installed|current|using|running|but)\b[^<>=\d]{{0,40}}(?:==)?({_NUMBER})"
)
_BEFORE_SOFTWARE, _AFTER_SOFTWARE = "version of|please install", "version|(?:is not|not|to be|must be) installed"
_VAGUE = ("broken", "unavailable")
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "~=": "!=", "!=": "=="}


def is_passed_over(message: Message) -> bool:
    """Return whether a message misleads, or working programs print it, or the program goes on as it says."""
    text, rest = message.text.lower(), re.sub(r"(?m)^\S*warn\w*\(.*", "", message.hit.after)
    has_more_words = re.search(r"[a-z]{2} \w", rest)
    goes_on = has_more_words and not message.is_error and re.search(complaints_table()["going_on"], text)
    is_misleading = re.search(complaints_table()["not_read"], text)
    return bool(goes_on or is_misleading or re.search(settings("signatures")["slots"]["harmless"], text))


def by_complaint(message: str, scene: Scene) -> Reading | None:
    """Take the first complaint that is about a known subject, and that leads to a cause for it.

    The reading is general if the message only says that something does not work, and so may go on to say why.
    """
    for complaint in complaints_in(message):
        wanted = _wanted(complaint)
        if _is_met(wanted, message.lower()) and complaint.subject_kind == "cuda":
            return Reading("dependency-too-old", complaints_table()["misjudged"])
        if wanted and complaint.kind in ("bounded", "excluded", "mismatched"):
            complaint = complaint._replace(kind=_direction(wanted, message.lower()))
        read = _of_subject if complaint.subject_kind else _of_package
        if reading := read(complaint, wanted, message.lower(), scene):
            spelling = re.search(re.escape(complaint.subject), message, re.IGNORECASE)
            values = {
                "subject": spelling[0] if spelling else complaint.subject,
                "wanted": f"of the release that is asked for ({wanted})" if wanted else "of a release that it supports",
            }
            return reading._replace(values={**values, **reading.values}, general=complaint.kind in _VAGUE)
    return None


def _wanted(complaint: Complaint) -> SpecifierSet:
    """Return the versions that would do. A bare `== 2.1` means the whole series."""
    limits = re.findall(rf"([<>=~!]+) ({_NUMBER})", complaint.bound)
    if complaint.kind == "excluded":
        limits = [(_OPPOSITE[sign], number) for sign, number in limits[:1]]
    series = (("==" if sign == "~=" else sign, number) for sign, number in limits)
    return SpecifierSet(
        ",".join(sign + number + ".*" * (sign in ("==", "!=") and number.count(".") < 2) for sign, number in series)
    )


def _is_met(wanted: SpecifierSet, message: str) -> bool:
    """Return whether the version that a message has found is within the range that it asks for."""
    found = _INSTALLED.findall(message)
    return bool(wanted and found) and all(version in wanted for version in found)


def _direction(wanted: SpecifierSet, message: str) -> str:
    """Return which way the installed release misses a range, by its version if the message has that."""
    signs = {limit.operator[0] for limit in wanted}
    if signs in ({">"}, {"<"}):
        return "too_old" if signs == {">"} else "too_new"
    edges = [Version(limit.version.removesuffix(".*")) for limit in wanted]
    for installed in map(Version, _INSTALLED.findall(message)):
        if installed not in wanted:
            return "too_old" if installed < min(edges) else "too_new"
    return "mismatched"


def _outcome(subject: dict[str, Any], kind: str) -> Reading | None:
    """Look a complaint up in a subject's entry, following those that stand in for it."""
    like = complaints_table()["like"]
    entry = subject.get(kind) or like.get(kind)
    if isinstance(entry, dict):
        values = {key: value for key, value in entry.items() if key not in ("cause", "card")}
        return Reading(entry["cause"], values, card=entry.get("card", ""))
    if entry in subject or entry in like.values():
        return _outcome(subject, entry)
    return Reading(entry) if entry else None


def _is_about_a_release(complaint: Complaint, message: str) -> bool:
    """Return whether a message speaks of its subject's release, as in "your torch" or "torch 2.1"."""
    name = re.escape(complaint.subject)
    before, after = r"(?:version|release)s? of|installed|current|your|this", r"(?:installed with )?version|release|v?\d"
    return bool(re.search(rf"(?:{before})\W+{name}|{name}\W*(?:{after})", message))


def _is_about_an_operation(complaint: Complaint, message: str) -> bool:
    """Tell "not supported on CUDA", which no installation changes, from "not supported on CUDA 11"."""
    is_about_support = complaint.kind in ("lacks", "unsupported", "mismatched") and not complaint.bound
    return is_about_support and not _is_about_a_release(complaint, message)


def _of_subject(complaint: Complaint, wanted: SpecifierSet, message: str, scene: Scene) -> Reading | None:
    table = complaints_table()
    subject = table["subjects"][complaint.subject_kind]
    if not subject.get("is_specific") and _is_about_an_operation(complaint, message):
        return None
    if complaint.subject_kind == "card" and wanted:
        # A number beside "GPUs" counts them.
        return None
    is_of_two_builds = complaint.subject_kind == "cuda" and complaint.kind == "mismatched" and not wanted
    if is_of_two_builds and re.search("(?:were|are) (?:compiled|built)", message):
        return _extension_beside_framework(None, message)
    if "when_building" in subject and complaint.kind != "not_built" and scene.shows(table["building"]):
        subject = table["subjects"][subject["when_building"]]
    return _outcome(subject, complaint.kind)


def _means_a_package(complaint: Complaint, message: str, *, is_known: bool) -> bool:
    """Return whether a word stands for a package. The less the tables know of it, the more the message has to show."""
    word, name, table = complaint.subject, re.escape(complaint.subject), complaints_table()
    if word in table["not_subjects"].split() or _is_about_an_operation(complaint, message):
        return False
    is_called_one = re.search(
        rf"(?:(?:package|library):? ['`\"]|pip3? install(?: -\S+)*\W+){name}\b"
        rf"|{name}\W+(?:python )?(?:package|library)(?:[.,:]|$| (?:is|was|to|for|but|not|which)\b)",
        message,
    )
    is_software = bool(is_called_one or re.search("importerror|modulenotfound|packagenotfound", message))
    if is_known and word not in table["everyday"].split():
        # What cannot be found or loaded may be a folder that is named after a package, such as wandb.
        may_be_a_file = complaint.kind in ("absent", "broken") and not complaint.of_software
        return is_software or not may_be_a_file or word in listed_owners() or _is_about_a_release(complaint, message)
    if complaint.of_software:
        has_release = re.search(r"\d\.\d+\.\d", complaint.bound)
        is_plain = re.search(rf"(?:{_BEFORE_SOFTWARE})\W+{name}|{name}\W+(?:{_AFTER_SOFTWARE})", message)
        # Datasets and file formats have versions too, which are whole numbers.
        is_whole_number = re.search(rf"{name}\W+version\W+\d+(?!\.?\d)", message)
        return bool(is_software or has_release or (is_plain and not is_whole_number))
    return bool(is_called_one or (is_known and is_software)) and complaint.kind in ("absent", "unavailable", "lacks")


def _of_package(complaint: Complaint, wanted: SpecifierSet, message: str, scene: Scene) -> Reading | None:
    package, table = known_package(complaint.subject), complaints_table()
    if not _means_a_package(complaint, message, is_known=bool(package)):
        return None
    # "Only implemented with torch" does not say that it is missing, and nor is a package whose code has run.
    if complaint.kind == "unavailable" and (package in map(known_package, scene.callers) or "only" in message):
        return None
    if complaint.kind == "mismatched" and not wanted and (pair := _extension_beside_framework(package, message)):
        return pair
    if not (reading := _outcome(table["package"], complaint.kind)):
        return None
    if f"{package}{wanted}" == "numpy<2":
        return Reading("numpy2-with-old-build")
    if wanted:
        # These are pip's words for a clash that it has installed all the same.
        cause = "conflicting-pins" if "which is incompatible" in message else "import-time-bound"
        values = {"spec": f"{package}{wanted}", "fix": table["fixes"]["in_range"]} if package else {}
        return Reading(cause, {**reading.values, "fix": table["fixes"]["by_hand"], **values})
    if package and reading.cause in ("module-missing", "dependency-too-old"):
        return Reading(reading.cause, {**reading.values, "spec": package})
    is_absent = reading.cause in ("module-missing", "extension-not-built")
    return reading if is_absent else Reading(reading.cause, {**reading.values, "fix": table["fixes"]["by_hand"]})


def _extension_beside_framework(package: str | None, message: str) -> Reading | None:
    """Return the cause for a compiled package and its framework of which a message says that they do not match."""
    owners = [owner for owner in map(owner_of_module, re.findall(r"[\w-]+", message)) if owner and owner.is_extension]
    has_framework = any(name in message for name in FRAMEWORKS)
    if not (has_framework and (owners or (package in FRAMEWORKS and re.search("compiled|built", message)))):
        return None
    return Reading("torchvision-mismatch" if "torchvision" in message else "extension-abi-mismatch")
