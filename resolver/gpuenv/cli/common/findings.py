"""Findings as text and as JSON, for `doctor` and `explain`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpuenv.model.urls import redact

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


def print_findings(findings: Sequence[Finding]) -> None:
    for number, finding in enumerate(findings, 1):
        lines = [f"{number}. {finding.summary} [{finding.id}]"]
        lines += (f"   Evidence: {line}" for line in finding.evidence)
        lines += (f"   Because of this: {other.summary} [{other.id}]" for other in finding.consequences)
        print(redact("\n".join([*lines, f"   Fix: {finding.fix}", ""])))
