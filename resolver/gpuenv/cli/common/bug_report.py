"""A diagnosis as Markdown for a bug tracker, without the user's name or credentials."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from importlib.metadata import version

from gpuenv.cli.common.findings import detail_lines
from gpuenv.cli.common.output import format_rows
from gpuenv.diagnose.environment.report import Diagnosis

_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|(^|_)KEY($|_)", re.IGNORECASE)
_SECRET_SETTING = re.compile(
    r"\b(\w*(?:token|secret|password|_key|apikey)['\"]?\s*[=:]\s*['\"]?)[^\s'\"]+", re.IGNORECASE
)
_HOME = re.compile(r"(/home\d*|/Users)/[^/\s:]+")
_END = r"(?![\w.-]*\w)"


def masked(text: str) -> str:
    """Mask home folders, the user's name in paths, and the values of secret variables. URLs are masked already."""
    text = _SECRET_SETTING.sub(r"\1***", text)
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= 8:
            text = text.replace(value, "***")
    home = os.path.expanduser("~")
    for folder in sorted({home, os.path.realpath(home)} - {"/"}, key=len, reverse=True):
        text = re.sub(rf"(?<![\w/.]){re.escape(folder)}{_END}", "~", text)
    text = _HOME.sub(r"\1/USER", text)
    # Clusters keep each user's work in a folder such as /scratch/NAME.
    for user in {os.environ.get("USER"), os.environ.get("LOGNAME"), os.path.basename(home)}:
        if user and user not in ("root", "home"):
            text = re.sub(rf"(?<=/){re.escape(user)}{_END}", "USER", text)
    return text


def _code_block(lines: Iterable[str]) -> str:
    """Mask and fence the lines. The fence outruns any backticks inside, so that nothing is read as Markdown."""
    text = masked("\n".join(lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def as_markdown(diagnosis: Diagnosis) -> str:
    parts = [f"## gpuenv doctor {version('gpuenv')}", diagnosis.verdict]
    for number, finding in enumerate(diagnosis.findings, 1):
        parts += [f"### {number}. `{finding.id}`", _code_block([finding.summary, *detail_lines(finding)])]
    parts += ["### Environment", _code_block(format_rows(diagnosis.seen))]
    if diagnosis.notes:
        parts += ["### Notes", _code_block(diagnosis.notes)]
    return "\n\n".join(parts)
