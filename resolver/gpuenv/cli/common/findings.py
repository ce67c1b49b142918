"""Findings as text, for `doctor` and `explain`."""

from __future__ import annotations

from collections.abc import Sequence

from gpuenv.diagnose.finding import Finding


def detail_lines(finding: Finding) -> list[str]:
    """Return the lines that follow a finding's summary: its evidence, its consequences and its fix."""
    lines = [f"Evidence: {line}" for line in finding.evidence]
    lines += (f"Because of this: {other.summary} [{other.id}]" for other in finding.consequences)
    return [*lines, f"Fix: {finding.fix}"]


def print_findings(findings: Sequence[Finding]) -> None:
    for number, finding in enumerate(findings, 1):
        print(f"{number}. {finding.summary} [{finding.id}]", *detail_lines(finding), sep="\n   ", end="\n\n")
