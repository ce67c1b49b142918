"""The channels and indexes that a project names."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from gpuenv.model.build import CONDA_FORGE
from gpuenv.model.request import Request
from gpuenv.model.urls import is_url
from gpuenv.project.remarks import Remark
from gpuenv.project.scan import Kind, Line

SOURCES_FLAG = "--project-sources"
_TORCH_INDEX = re.compile(r"(.+/whl(?:/nightly|/test)?)(?:/(?:cu\d+|cpu|lts/.*))?(?:/torch(?:_\w+\.html)?)?/?")
_ANACONDA = re.compile(r"defaults|anaconda|main|free|pkgs/\w+|.*/pkgs/(main|free|r|msys2)/?")


def with_sources(request: Request, lines: Iterable[Line], allowed: bool) -> tuple[Request, list[Remark]]:
    """Add the project's channels and indexes if they are allowed. The remarks are about those that were not added."""
    remarks = []
    for line in lines:
        if line.kind == Kind.CHANNEL and line.text not in (CONDA_FORGE, "nodefaults"):
            usable = re.fullmatch(r"\w[\w./-]*|https?://\S+", line.text) and not _ANACONDA.fullmatch(line.text)
            if usable and allowed:
                request = replace(request, channels=tuple(dict.fromkeys((*request.channels, line.text))))
            else:
                flag = SOURCES_FLAG if usable else None
                remarks.append(Remark(f"channel {line.text}", "conda-forge is used instead", line.origin, flag))
        elif line.kind in (Kind.INDEX, Kind.LINKS):
            if not is_url(line.text) or "${" in line.text:
                remarks.append(Remark(line.text, "a source on one machine cannot be locked", line.origin))
            elif not allowed:
                remarks.append(Remark(line.text, "PyPI is used instead", line.origin, SOURCES_FLAG))
            elif torch := _TORCH_INDEX.fullmatch(line.text):
                request = replace(request, torch_index=request.torch_index or torch[1])
            elif line.kind == Kind.INDEX:
                request = replace(request, indexes=tuple(dict.fromkeys((*request.indexes, line.text))))
            else:
                request = replace(request, links=tuple(dict.fromkeys((*request.links, line.text))))
    return request, remarks
