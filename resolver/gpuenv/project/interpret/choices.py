"""Choosing one Python and one CUDA from all the lines that name them."""

from __future__ import annotations

import re
from dataclasses import replace

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuenv.project.interpret.draft import OVERRIDDEN, Draft
from gpuenv.project.scan import Line, is_page
from gpuenv.project.specs.markers import allowed_pythons
from gpuenv.project.specs.values import narrows


def read_python(versions: str, line: Line, draft: Draft) -> None:
    """Narrow the draft's Python by a line. Its patch release is ignored, since each channel has its own."""
    request, versions = draft.request, re.sub(r"^==(\d)$", r"==\1.*", versions)
    try:
        specifier = SpecifierSet(re.sub(r"==(\d+\.\d+)[\w.*]*", r"==\1.*", versions))
    except InvalidSpecifier:
        raise line.origin.error(f"{versions!r} is not a Python version.") from None
    if line.alternatives:
        ranges = [replace(request, python=re.sub(r"^==(\d+\.\d+).*", r"\1", text)) for text in line.alternatives]
        minors = allowed_pythons(replace(request, python=str(specifier)))
        specifier &= ",".join(f"!={minor}.*" for minor in minors if not any(r.allows_python(minor) for r in ranges))
    joint = specifier & request.python_specifier
    if draft.given.python:
        draft.put_aside(line, OVERRIDDEN)
    elif specifier and request.python and joint.is_unsatisfiable():
        draft.overrule(line, "python", draft.chosen_by["python"], f"Python {request.python}")
    elif specifier:
        minor = re.search(r"==(\d+\.\d+)\.\*", str(joint))
        draft.request = replace(request, python=minor[1] if minor else str(joint))
        draft.origins["python"] = draft.chosen_by.setdefault("python", line).origin


def read_cuda(versions: str, line: Line, draft: Draft) -> None:
    """Narrow the draft's CUDA by a line."""
    earlier, match = draft.request.cuda, re.fullmatch(r"=*(\d{1,2}(?:\.\d+)?)(?:\.[\w.*]*)?", versions)
    if not match:
        draft.put_aside(line, "it names no one CUDA release")
    elif draft.given.cuda:
        draft.put_aside(line, OVERRIDDEN)
    elif is_page(line.origin.path):
        # A page's CUDA is an example, which readers change to suit their machines.
        if "." in match[1] and not draft.cuda_hint:
            draft.cuda_hint = replace(line, text=match[1])
    elif not earlier or narrows(match[1], earlier):
        draft.request = replace(draft.request, cuda=match[1])
        draft.origins["cuda"] = draft.chosen_by.setdefault("cuda", line).origin
    elif not narrows(earlier, match[1]):
        draft.overrule(line, "cuda", draft.chosen_by["cuda"], f"CUDA {earlier}")
