"""A diagnosis as Markdown for a bug tracker, without the user's name or credentials."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import TYPE_CHECKING

from gpuenv.cli.common.findings import detail_lines
from gpuenv.cli.common.output import format_rows
from gpuenv.diagnose.finding import Finding

if TYPE_CHECKING:
    from gpuenv.diagnose.environment.report import Diagnosis

_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|(^|_)KEY($|_)", re.IGNORECASE)
_SECRET_SETTING = re.compile(
    r"\b(\w*(?:token|secret|password|_key|apikey)['\"]?\s*[=:]\s*['\"]?)[^\s'\"]+", re.IGNORECASE
)
_TOKEN = re.compile(
    r"(?i:(?<=bearer )|(?<=authorization: basic )|(?<=-token )|(?<=-password )|(?<=-key ))[^\s'\"]+"
    r"|\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[a-z]-|pypi-|nvapi-|AKIA|eyJ)[\w.-]{16,}"
)
# A name on Windows or a Mac may have spaces in it.
_HOME = re.compile(r"((?i:[/\\]Users)[/\\]+)[^/\\:\n'\"]{1,64}(?=[/\\])|([/\\](?:home\d*|Users)[/\\]+)[^/\\\s:'\"]+")
_ACCOUNT = re.compile(r"(?<![\w.+-])(?!\w+\.so)[\w.+-]{1,64}@(?!GLIBC|CXXABI|GCC_|lib)[A-Za-z][\w.-]*")
_NAMED_USER = re.compile(r"(?i)\b((?:user(?:name)?|logname|owner|account)['\"]?\s*[=:]\s*['\"]?)[^\s'\"]+")
_PART = r"[^/\\\s:;,'\"`()\[\]<>=]+"
_PATH = re.compile(rf"(?:\b[A-Za-z]:(?:[/\\]+{_PART}(?: {_PART}){{0,3}}(?=[/\\]))*|{_PART})?(?:[/\\]+{_PART})+")
_IN_PACKAGES = re.compile(r"(?:site|dist)-packages.*")
_SHARED_FOLDER = re.compile(r"/(?:usr|lib|lib64|bin|dev|proc|etc)/|(?i:[a-z]:[/\\]+(?:program files|windows))")
_CODE_FILE = re.compile(r"[^/\\]+\.(?:py|so[\d.]*|dll|pyd|exe|dylib|cuh?|cc?|cpp|h|whl)$|\b(?:nvcc|gcc|g\+\+|ld)$")
_END = r"(?![\w.-]*\w)"


def masked(text: str) -> str:
    """Mask home folders, the user's name in paths, and the values of secret variables. URLs are masked already."""
    text = _TOKEN.sub("***", _SECRET_SETTING.sub(r"\1***", text))
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= 8:
            text = text.replace(value, "***")
    home = os.path.expanduser("~")
    for folder in sorted({home, os.path.realpath(home)} - {"/"}, key=len, reverse=True):
        text = re.sub(rf"(?<![\w/.]){re.escape(folder)}{_END}", "~", text)
    text = _HOME.sub(r"\1\2USER", text)
    # Clusters keep each user's work in a folder such as /scratch/NAME.
    for user in {os.environ.get("USER"), os.environ.get("LOGNAME"), os.path.basename(home)}:
        if user and user not in ("root", "home"):
            text = re.sub(rf"(?<=/){re.escape(user)}{_END}", "USER", text)
    return text


def code_block(lines: Iterable[str]) -> str:
    """Mask and fence the lines. The fence outruns any backticks inside, so that nothing is read as Markdown."""
    text = masked("\n".join(lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def anonymous(line: str) -> str:
    """Take accounts, and all folders but the system's and a package's own, out of a line of a log.

    The log may be anyone's, and any folder may bear a name, so no list of names would do.
    """

    def shortened(path: re.Match[str]) -> str:
        is_word = not re.match(r"[/\\~]|[A-Za-z]:", path[0]) and path[0].count("/") == 1 and "." not in path[0]
        if is_word or _SHARED_FOLDER.match(path[0]):
            return path[0]
        kept = _IN_PACKAGES.search(path[0]) or _CODE_FILE.search(path[0])
        return f".../{kept[0] if kept else ''}"

    line = _ACCOUNT.sub("USER@HOST", _NAMED_USER.sub(r"\1USER", _TOKEN.sub("***", line)))
    return _PATH.sub(shortened, _HOME.sub(r"\1\2USER", line))


def _report(command: str, verdict: str, findings: Iterable[Finding], sections: Mapping[str, Sequence[str]]) -> str:
    parts = [f"## gpuenv {command} {version('gpuenv')}", verdict]
    for number, finding in enumerate(findings, 1):
        parts += [f"### {number}. `{finding.id}`", code_block([finding.summary, *detail_lines(finding)])]
    parts += (part for title, lines in sections.items() if lines for part in (f"### {title}", code_block(lines)))
    return "\n\n".join(parts)


def as_markdown(diagnosis: Diagnosis) -> str:
    sections = {"Environment": list(format_rows(diagnosis.seen)), "Notes": diagnosis.notes}
    return _report("doctor", diagnosis.verdict, diagnosis.findings, sections)


def log_as_markdown(
    verdict: str, findings: Iterable[Finding], facts: Sequence[tuple[str, str]], notes: Sequence[str]
) -> str:
    """Return the report of `gpuenv explain`. Of the log, only the lines of evidence are in it."""
    quoted = (replace(finding, evidence=tuple(map(anonymous, finding.evidence))) for finding in findings)
    known = list(format_rows(facts)) if facts else []
    return _report("explain", verdict, quoted, {"Known of the run": known, "Notes": notes})
