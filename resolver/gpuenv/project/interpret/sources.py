"""The channels and indexes that a project names."""

from __future__ import annotations

import re
from dataclasses import replace

from gpuenv.model.build import CONDA_FORGE
from gpuenv.model.urls import is_url
from gpuenv.project.interpret.draft import Draft
from gpuenv.project.remarks import Remark
from gpuenv.project.scan import Kind, Line

SOURCES_FLAG = "--project-sources"
_TORCH_INDEX = re.compile(r"(.+/whl(?:/nightly|/test)?)(?:/(?:cu\d+|cpu|lts/.*))?(?:/torch(?:_\w+\.html)?)?/?")
_ANACONDA = re.compile(r"defaults|anaconda|main|free|pkgs/\w+|.*/pkgs/(main|free|r|msys2)/?")


def read_source(line: Line, draft: Draft, *, allowed: bool) -> None:
    """If a line names a channel or an index, add that to the draft, or say why it is not added."""
    if line.kind == Kind.CHANNEL and line.text not in (CONDA_FORGE, "nodefaults"):
        usable = re.fullmatch(r"\w[\w./-]*|https?://\S+", line.text) and not _ANACONDA.fullmatch(line.text)
        if usable and allowed:
            draft.extend("channels", line.text)
        else:
            flag = SOURCES_FLAG if usable else None
            draft.set_aside.append(Remark(f"channel {line.text}", "conda-forge is used instead", line.origin, flag))
    elif line.kind in (Kind.INDEX, Kind.LINKS):
        if not is_url(line.text) or "${" in line.text:
            draft.set_aside.append(Remark(line.text, "a source on one machine cannot be locked", line.origin))
        elif not allowed:
            draft.set_aside.append(Remark(line.text, "PyPI is used instead", line.origin, SOURCES_FLAG))
        elif torch := _TORCH_INDEX.fullmatch(line.text):
            draft.request = replace(draft.request, torch_index=draft.request.torch_index or torch[1])
        else:
            draft.extend("indexes" if line.kind == Kind.INDEX else "links", line.text)
