"""The judge's verdict on one answer of gpuenv."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum

from packaging.version import Version

from .answers import Answer, solve
from .cases import Case
from .judge import Environment, Finding, lacks_gpu_code
from .witnesses import find_witness


class Verdict(Enum):
    TRUE_YES = "true yes"
    TRUE_NO = "true no"
    SOURCE_BUILD = "to be compiled"
    UNDECIDED = "undecided"
    FALSE_YES = "FALSE YES"
    FALSE_NO = "FALSE NO"
    BAD_ALTERNATIVE = "BAD ALTERNATIVE"
    ERROR = "ERROR"

    @property
    def is_wrong(self) -> bool:
        return self.value.isupper()


def lock_findings(case: Case, answer: Answer) -> list[Finding]:
    return Environment([archive for archive, wanted in answer.locked() if wanted], case.machine).findings()


def judge_lock(case: Case, answer: Answer) -> tuple[Verdict, list[str]]:
    findings = lock_findings(case, answer)
    subject = next((archive for archive, _ in answer.locked() if archive.name == case.subject), None)
    compiled = any(build["name"] == case.subject for build in answer.report["source_builds"])
    if not compiled:
        if not subject:
            findings.append(Finding(f"the lock has no {case.subject}"))
        elif not subject.is_wheel and not subject.is_conda:
            findings.append(Finding(f"{subject} is a source distribution, to be built without torch and nvcc"))
        elif lacks_gpu_code(subject):
            findings.append(Finding(f"{subject} has no GPU code"))
    if certain := [finding.text for finding in findings if finding.certain]:
        return Verdict.FALSE_YES, certain
    if compiled or not subject:
        return Verdict.SOURCE_BUILD, []
    if witness := find_witness(case, Version(subject.version)):
        return Verdict.FALSE_NO, [f"{subject} is locked, but {witness}"]
    return Verdict.UNDECIDED if findings else Verdict.TRUE_YES, [str(subject), *(one.text for one in findings)]


def faults_of_alternatives(program: str, case: Case, answer: Answer) -> Iterator[str]:
    """Solve each alternative that is offered as solved, and judge its lock unless it is for another machine."""
    for alternative in answer.report["alternatives"]:
        if not alternative["solved"]:
            continue
        arguments = alternative["args"]
        offered = solve(program, arguments, answer.folder.parent)
        if offered.code:
            yield f"`{' '.join(arguments)}` exits with {offered.code}"
        elif {case.machine.gpu, case.machine.driver} <= set(arguments) and "--no-gpu-check" not in arguments:
            yield from (f"`{' '.join(arguments)}`: {one.text}" for one in lock_findings(case, offered) if one.certain)


def judge_answer(program: str, case: Case, answer: Answer) -> tuple[Verdict, list[str]]:
    """Return the verdict, and the lines of evidence for it."""
    if answer.code == 0:
        return judge_lock(case, answer)
    if answer.code != 1 or "Traceback" in answer.errors:
        return Verdict.ERROR, [f"exit code {answer.code}", (answer.output + answer.errors)[-600:]]
    reason = answer.report["reason"]
    if witness := find_witness(case, None):
        return Verdict.FALSE_NO, [witness, reason]
    if faults := list(faults_of_alternatives(program, case, answer)):
        return Verdict.BAD_ALTERNATIVE, faults
    return Verdict.TRUE_NO, [reason]
