"""Choosing one Python and one CUDA from all the lines that name them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuenv.model.origin import Origin
from gpuenv.model.request import Request
from gpuenv.project.remarks import Change, Remark
from gpuenv.project.scan import Line
from gpuenv.project.specs.markers import allowed_pythons

OVERRIDDEN = "the command line says otherwise"


@dataclass
class Choices:
    given: Request
    """What the command line asks for. Its Python and CUDA override the project's."""
    changes: list[Change]
    set_aside: list[Remark]
    origins: dict[str, Origin] = field(default_factory=dict)
    _python: str | None = None
    _cuda: str | None = None

    @property
    def python(self) -> str | None:
        return self.given.python or self._python

    @property
    def cuda(self) -> str | None:
        return self.given.cuda or self._cuda

    def read_python(self, versions: str, line: Line) -> None:
        """Narrow the Python by a line. Its patch release is ignored, since each channel has its own."""
        versions = re.sub(r"^==(\d)$", r"==\1.*", versions)
        try:
            specifier = SpecifierSet(re.sub(r"==(\d+\.\d+)[\w.*]*", r"==\1.*", versions))
        except InvalidSpecifier:
            raise line.origin.error(f"{versions!r} is not a Python version.") from None
        if line.alternatives:
            ranges = [replace(self.given, python=re.sub(r"^==(\d+\.\d+).*", r"\1", text)) for text in line.alternatives]
            minors = allowed_pythons(replace(self.given, python=str(specifier)))
            specifier &= ",".join(f"!={minor}.*" for minor in minors if not any(r.allows_python(minor) for r in ranges))
        joint = specifier & replace(self.given, python=self._python).python_specifier
        if self.given.python:
            self.set_aside.append(Remark(str(line), OVERRIDDEN, line.origin))
        if self.given.python or not specifier:
            return
        if self._python and joint.is_unsatisfiable():
            self._disagree("python", str(self._python), line)
            return
        minor = re.search(r"==(\d+\.\d+)\.\*", str(joint))
        self._python = minor[1] if minor else str(joint)
        self.origins.setdefault("python", line.origin)

    def read_cuda(self, versions: str, line: Line) -> bool:
        """Narrow the CUDA by a line. Returns False if the line does not name a single release."""
        match = re.fullmatch(r"=*(\d{1,2}(?:\.\d+)?)(?:\.[\w.*]*)?", versions)
        if match and self.given.cuda:
            self.set_aside.append(Remark(str(line), OVERRIDDEN, line.origin))
        elif match:
            if f"{match[1]}.".startswith(f"{self._cuda or match[1]}."):
                self._cuda = match[1]
                self.origins.setdefault("cuda", line.origin)
            elif self._cuda and not self._cuda.startswith(f"{match[1]}."):
                self._disagree("cuda", self._cuda, line)
        return bool(match)

    def _disagree(self, what: str, earlier: str, line: Line) -> None:
        label = {"python": "Python", "cuda": "CUDA"}[what]
        reason = f"{self.origins[what]} asks for {label} {earlier}"
        self.changes.append(Change(what, str(line), f"{label} {earlier}", reason, line.origin))
