"""Findings as text and as JSON, for `doctor` and `explain`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpuenv.credentials import redact

if TYPE_CHECKING:
    from gpuenv.diagnose.finding import Finding


def findings_json(findings: Sequence[Finding]) -> list[dict[str, object]]:
    return [
        {
            "id": finding.id,
            "summary": redact(finding.summary),
            "evidence": [redact(line) for line in finding.evidence],
            "fix": redact(finding.fix),
            "consequences": findings_json(finding.consequences),
        }
        for finding in findings
    ]


def detail_lines(finding: Finding) -> list[str]:
    """Return the lines that follow a finding's summary: its evidence, its consequences and its fix."""
    lines = [f"Evidence: {line}" for line in finding.evidence]
    lines += (f"Because of this: {other.summary} [{other.id}]" for other in finding.consequences)
    return [*lines, f"Fix: {finding.fix}"]


def print_findings(findings: Sequence[Finding]) -> None:
    for number, finding in enumerate(findings, 1):
        print(redact("\n   ".join([f"{number}. {finding.summary} [{finding.id}]", *detail_lines(finding)])), end="\n\n")
