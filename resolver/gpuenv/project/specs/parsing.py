"""Reading specs as people write them, in pip's style or conda's, into a Request."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuenv.backends.source_metadata import of_folder
from gpuenv.errors import InputError, as_input
from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.names import pypi_name
from gpuenv.model.release import Release
from gpuenv.model.request import CONDA_PREFIX, Request, Source, name_of
from gpuenv.model.urls import is_url
from gpuenv.project.specs.values import (
    CONDA_STYLE,
    LOCAL,
    narrows,
    parse_addon,
    parse_cuda,
    parse_date,
    parse_match_spec,
    parse_python,
    parse_requirement,
)
from gpuenv.rules.declared import conda_cuda, lacks_cuda
from gpuenv.rules.recipes import is_addon
from gpuenv.tables import settings

_CONDA_NAME = re.compile(r"[\w.-]+")


def parse_request(
    specs: Sequence[str] = (),
    *,
    build: Sequence[str] = (),
    python: str | None = None,
    cuda: str | None = None,
    nvcc: str | None = None,
    source: str = "auto",
    channels: Sequence[str] = (),
    torch_index: str | None = None,
    allow_ptx_jit: bool = False,
    strict_driver: bool = False,
    forward_compat: bool = False,
    no_torch: bool = False,
    no_gpu_check: Sequence[str] = (),
    exclude_newer: str | None = None,
    groups: Sequence[str] = (),
    partial: bool = False,
) -> Request:
    """Read the arguments of `gpuenv solve`. No spec means torch, unless `partial` says that a project has the rest."""
    if source not in get_args(Source):
        raise InputError(f"--source must be auto, conda or pip, not {source!r}.")
    if torch_index is not None and not is_url(torch_index):
        raise InputError(f"--torch-index takes an http or https URL, not {torch_index!r}.")
    for channel in channels:
        if not re.fullmatch(r"\w[\w./-]*|(https?|file)://\S+|\.{0,2}/.*", channel):
            raise InputError(f"--channel takes a name, a URL or a folder, not {channel!r}.")
    with as_input("--nvcc"):
        toolkit = None if nvcc is None else Release.parse(nvcc)
    reader = _Reader()
    if python is not None:
        reader.choose("python", parse_python(python), f"--python {python}")
    if cuda is not None:
        reader.choose("cuda", parse_cuda(cuda), f"--cuda {cuda}")
    if source != "auto":
        reader.choose("source", source, f"--source {source}")
    flags = set(reader.chosen)
    for spec in specs:
        reader.read(spec.strip())
    for what in build:
        reader.read_build(what)
    request = Request(
        requirements=tuple(dict.fromkeys(reader.requirements)),
        conda=tuple(dict.fromkeys(reader.conda)),
        from_source=tuple(dict.fromkeys(reader.from_source)),
        folders=reader.folders,
        from_specs=tuple(name for name in ("python", "cuda") if name in reader.chosen.keys() - flags),
        nvcc=toolkit,
        channels=tuple(name for name in dict.fromkeys(channels) if name != "conda-forge"),
        torch_index=torch_index and torch_index.rstrip("/"),
        allow_ptx_jit=allow_ptx_jit,
        strict_driver=strict_driver,
        forward_compat=forward_compat,
        no_torch=no_torch,
        no_gpu_check=tuple(dict.fromkeys(map(_package_name, no_gpu_check))),
        exclude_newer=None if exclude_newer is None else parse_date(exclude_newer),
        groups=tuple(dict.fromkeys(groups)),
        **reader.chosen,
    )
    return request if partial else or_torch(request)


def _package_name(text: str) -> str:
    """Read the value of `--no-gpu-check`."""
    name = text.strip().removeprefix(CONDA_PREFIX)
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"--no-gpu-check takes the name of one package, not {text!r}.")
    if (name := pypi_name(name.lower())) in FRAMEWORKS:
        raise InputError(f"--no-gpu-check {name}: gpuenv makes only environments whose framework uses the GPU.")
    return name


def or_torch(request: Request) -> Request:
    """Return the request, or one for torch if it names nothing at all."""
    if request.specs or request.folders:
        return request
    if request.no_torch:
        raise InputError("With --no-torch there is nothing to lock. Name a package, as in: cupy-cuda12x --no-torch")
    return replace(request, requirements=(Requirement("torch"),))


def is_framework_part(name: str) -> bool:
    """Whether gpuenv, and not a resolver, picks the build of this package."""
    return name in (*FRAMEWORKS, "jaxlib", *settings("torch")["compiled_dependents"])


def usual_name(name: str) -> str:
    """Return PyPI's name for a package that people ask pip for by another, such as `pytorch`. Any other name stays."""
    return pypi_name(name) if name.startswith(("pytorch", "nvidia-apex", "tensorflow-gpu", "tensorflow_gpu")) else name


def cuda_of_variant(variant: str) -> str | None:
    """From a local version or a conda build string."""
    if major := re.match(r"cuda(1\d)\.cudnn", variant):
        return major[1]
    return str(cuda) if (cuda := conda_cuda(variant)) else None


@dataclass
class _Reader:
    requirements: list[Requirement] = field(default_factory=list)
    conda: list[str] = field(default_factory=list)
    from_source: list[str] = field(default_factory=list)
    folders: dict[str, Path] = field(default_factory=dict)
    chosen: dict[str, Any] = field(default_factory=dict)
    """The request's `python`, `cuda` and `source`, where something has set them."""
    chosen_by: dict[str, str] = field(default_factory=dict)

    def choose(self, what: str, value: str, origin: str) -> None:
        """Record a choice that both a flag and a spec can make."""
        if narrows(value, self.chosen.get(what, value)):
            self.chosen[what], self.chosen_by[what] = value, origin
        elif not narrows(self.chosen[what], value):
            raise InputError(f"{self.chosen_by[what]} and {origin} contradict each other.")

    def read_build(self, what: str) -> None:
        folder = Path(what).expanduser()
        if (folder / "setup.py").is_file() or (folder / "pyproject.toml").is_file():
            name = of_folder(folder.resolve()).name
            if self.folders.setdefault(name, folder.resolve()) != folder.resolve():
                raise InputError(f"--build {what} and {self.folders[name]} are both named {name}.")
        elif "://" not in what and ("/" in what or what.startswith(".") or folder.is_dir()):
            raise InputError(f"--build {what}: there is no setup.py or pyproject.toml in such a folder.")
        else:
            requirement = parse_addon(what, what)
            if name_of(requirement) in FRAMEWORKS:
                raise InputError("--build is for packages that are compiled against torch, not for a framework.")
            self.requirements.append(requirement)
            self.from_source.append(name_of(requirement))

    def read(self, spec: str) -> None:
        text = spec.removeprefix(CONDA_PREFIX).strip()
        from_conda = text != spec
        if "::" in text and "://" not in text:
            channel, _, rest = text.partition("::")
            raise InputError(f"{spec!r}: name the channel on its own, as in: conda:{rest} --channel {channel}")
        word = _CONDA_NAME.match(text)
        typed = word[0].lower() if word else ""
        name = pypi_name(typed) if from_conda else usual_name(typed)
        special = settings("names")
        if name in special["refused"]:
            raise InputError(f"{spec!r}: {special['refused'][name]}")
        rest = text[word.end() :].strip() if word else text
        if from_conda and (is_framework_part(name) or is_addon(name)):
            self.choose("source", "conda", spec)
        if name == "python":
            if rest:
                self.choose("python", parse_python(rest), spec)
        elif name in special["cuda"]:
            if rest:
                self.choose("cuda", parse_cuda(rest.lstrip("= ").partition("=")[0]), spec)
        elif is_framework_part(name):
            self._read_framework_part(name + rest, spec)
        elif is_addon(canonicalize_name(name)):
            self.requirements.append(parse_addon(name + rest, spec))
        elif from_conda:
            self.conda.append(parse_match_spec(text))
        else:
            self.requirements.append(parse_requirement(text, spec))

    def _read_framework_part(self, text: str, spec: str) -> None:
        """`+cu118` and a build string say which CUDA is meant. The solver finds the build."""
        if ";" in text:
            # It says nothing of CUDA until the Python and the platform are known.
            self.requirements.append(parse_requirement(text, spec))
            return
        conda_style, local = CONDA_STYLE.fullmatch(text), LOCAL.search(text)
        if "@" in text:
            raise InputError(f"{spec!r}: gpuenv picks this build itself. For PyTorch's own, pass --torch-index.")
        variant = (conda_style and conda_style["build"]) or (local and local[1]) or ""
        if lacks_cuda(variant):
            raise InputError(
                f"{spec!r} is not a CUDA build, and gpuenv makes only environments that use an NVIDIA GPU."
            )
        requirement = parse_requirement(LOCAL.sub("", text), spec)
        # Which CUDA packages go with a build is for the solver to say.
        for extra in {extra for extra in requirement.extras if re.search("cuda|gpu|cpu", extra)}:
            requirement.extras.remove(extra)
            if major := re.match(r"cuda(\d\d)", extra):
                self.choose("cuda", major[1], spec)
        self.requirements.append(requirement)
        if cuda := cuda_of_variant(variant):
            self.choose("cuda", cuda, spec)
