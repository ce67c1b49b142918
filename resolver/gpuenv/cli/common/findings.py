"""Findings as text and as JSON, for `doctor` and `explain`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields

from gpuenv.diagnose.finding import Finding


def detail_lines(finding: Finding) -> list[str]:
    """Return the lines that follow a finding's summary: its evidence, its consequences and its fix."""
    lines = [f"Evidence: {line}" for line in finding.evidence]
    lines += (f"Because of this: {other.summary} [{other.id}]" for other in finding.consequences)
    return [*lines, f"Fix: {finding.fix}"]


def finding_json(finding: Finding) -> dict[str, object]:
    """Return the documented keys, without those that a command adds to a finding for its own use."""
    keys = {field.name: getattr(finding, field.name) for field in fields(Finding)}
    return keys | {"consequences": list(map(finding_json, finding.consequences))}


def print_findings(findings: Sequence[Finding]) -> None:
    for number, finding in enumerate(findings, 1):
        print(f"{number}. {finding.summary} [{finding.id}]", *detail_lines(finding), sep="\n   ", end="\n\n")
