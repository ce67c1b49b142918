"""The parts of a fix that depend on the package, the catalogs and the system. data/causes.toml uses them by name."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from typing import Any

from gpuenv.diagnose.log import releases
from gpuenv.diagnose.log.commands import Installation
from gpuenv.diagnose.log.facts import Facts
from gpuenv.diagnose.log.owners import FRAMEWORKS, Scene, listed_owners
from gpuenv.model.release import Release
from gpuenv.rules.nvidia import FIRST_SPLIT_TOOLKIT, cudas_of, library_of, soname_parts
from gpuenv.tables import settings

_FIRST_ON_CONDA_FORGE = Release(9, 2)
_DLL = re.compile(r"(\w+?)64_(\d{1,3})(?:_\d)?\.dll")


class Advice:
    """Each public attribute is a value for a template, or None where it does not apply."""

    def __init__(self, scene: Scene, facts: Facts, entry: Mapping[str, Any], values: Mapping[str, str]) -> None:
        self._scene, self._facts, self._values = scene, facts, values
        self._spec = values.get("spec") or entry.get("spec", "")
        self.install = Installation(scene, facts, self._spec, entry)
        self.framework = self.install.framework or None
        self.pip = self.install.pip
        self.torch_index = settings("torch")["index"]
        self._owner = scene.owner if scene.owner and scene.owner.is_extension else None
        self._is_windows = "windows" in scene.systems
        self.search_path = "PATH" if self._is_windows else "LD_LIBRARY_PATH"
        self.prebuilt = next((each.prebuilt for each in scene.packages if each.prebuilt), "")
        self.loading = self._owner.loading if self._owner else ""
        self.without = self._owner.without if self._owner else ""

    @property
    def doctor(self) -> str:
        return "" if self._is_windows else "`gpuenv doctor -p PREFIX` shows which copy is loaded."

    @property
    def flags(self) -> str:
        return "".join(f" {shlex.quote(word)}" for word in self.install.flags)

    @property
    def rebuild(self) -> str:
        return self.install.rebuild(self._owner)

    @property
    def install_framework(self) -> str:
        """The command for a fault in torch itself. pip is not to touch the other packages then."""
        return self.install.torch_with_pip() if self.install.uses_pip else str(self.install)

    @property
    def or_clean(self) -> str:
        """A sentence that offers a new environment, where gpuenv can make one and the log shows what belongs in it."""
        return f"Or start clean: {self.install}." if self.install.uses_solve and not self.install.is_assumed else ""

    @property
    def in_place(self) -> str:
        """The command that changes the environment which the user has."""
        return self.install.with_pip() if self.install.uses_solve else str(self.install)

    @property
    def matching(self) -> str | None:
        """A sentence with the command for the release of the failed package that was built for the log's torch."""
        torch = self._facts.value("torch")
        if not (self._owner and torch) or self.install.systems & {"jetson", "macos"}:
            return None
        fitting = releases.built_for(releases.releases_of(self._owner.name), torch)
        if not fitting:
            return None
        # The catalog knows the series of torch, and pip the very release that a wheel pins.
        command = self.install.pip_install(["-U", f"{self._owner.name}<={fitting[-1].version}", f"torch=={torch}"])
        source = "For a torch from PyTorch's index, give pip the same `--index-url`."
        return f"Take the {self._owner.name} that was built for torch {torch}: {command}. {source}"

    @property
    def add_cudnn(self) -> str:
        """A sentence with the command for the cuDNN that the message asks for."""
        major, _, minor = self._values.get("cudnn", "").partition(".")
        if major == "9":
            return f"Run {self.install.pip_install([f'nvidia-cudnn-cu12>=9.{minor},<10'])}, with your CUDA's number."
        is_on_conda = major in ("7", "8")
        return f'Run `conda install -c conda-forge "cudnn>={major}.{minor},<{int(major) + 1}"`.' if is_on_conda else ""

    @property
    def or_in_place(self) -> str:
        return self.install.in_place()

    @property
    def or_these(self) -> str:
        """A sentence with the command for the GPU packages that a message names, if it names any."""
        is_named = self._scene.owner and self._scene.owner.is_solved and self.install.uses_solve
        return f"Without a project, for the GPU packages alone: {self.install}." if is_named else ""

    @property
    def or_revive(self) -> str:
        return "In a repository, `gpuenv revive` finds the releases of its time." * self.install.uses_solve

    @property
    def or_published(self) -> str:
        is_published = self._owner and self._owner.is_solved and self.install.uses_solve
        return f"Or take the published build: {self.install}." if is_published else ""

    @property
    def or_rebuild(self) -> str:
        return f"Or compile it in the environment that you have: {self.rebuild}." if self.install.uses_solve else ""

    @property
    def or_compile(self) -> str:
        """A sentence on compiling the package that failed for the card, if that is a usual thing to do with it."""
        owner = self._owner
        if self.install.is_assumed:
            return "If the kernels are another package's, take a release of that one for the card, or compile it there."
        if not owner or not (owner.compile or owner.from_git or not owner.listed or owner.name == "xformers"):
            return ""
        archs = self._values.get("arch_list", "the card's capability")
        return f"To compile {owner.name} for the card, set TORCH_CUDA_ARCH_LIST to {archs}, and run {self.rebuild}."

    @property
    def add(self) -> str | None:
        """The command that adds the fix's requirement: in place, unless it has to suit the GPU or the framework."""
        if not self._spec:
            return None
        return str(self.install) if self.install.adds_gpu_package else self.install.pip_install([self._spec])

    @property
    def or_add(self) -> str:
        """The same with pip, for where `add` makes a new environment."""
        is_new = self.install.adds_gpu_package and self.install.uses_solve
        return f"Or in the environment that you have: {self.install.with_pip()}." if is_new else ""

    @property
    def conda(self) -> str | None:
        return self._spec.removeprefix("conda:") if self._spec.startswith("conda:") else None

    @property
    def its_pythons(self) -> str:
        """A sentence on the Pythons that the wanted release of a framework has wheels for."""
        name, _, version = self._spec.partition("==")
        pythons = releases.pythons_of(name, version) if name in FRAMEWORKS and version else []
        return f"For {name} {version}, those go from {pythons[0]} to {pythons[-1]}." if pythons else ""

    @property
    def is_unplaced(self) -> str | None:
        """Empty if the log shows no system."""
        return None if self._scene.systems else ""

    @property
    def windows_tools(self) -> str:
        """A sentence for a log that shows no system, and so may be from Windows."""
        tools = "NVIDIA's CUDA Toolkit of the framework's release, and Visual Studio's Build Tools for C++"
        return "" if self._scene.systems else f"On Windows, install {tools}, or take a prebuilt wheel."

    @property
    def is_alone(self) -> str | None:
        """Empty if the missing library can simply be added. An extension has to share torch's CUDA instead."""
        return None if self._owner and self._owner.framework else ""

    @property
    def missing_dll(self) -> str | None:
        return dll[0] if (dll := _DLL.search(f"{self._values['match']} {self._scene.message}".lower())) else None

    @property
    def upgrade(self) -> str | None:
        is_open = re.fullmatch(r"[\w-]+", self._spec) and not self.install.adds_gpu_package
        return self.install.pip_install(["--upgrade", self._spec]) if is_open else self.add

    @property
    def newer(self) -> str | None:
        """The command that upgrades the package which lacks a name. pip alone would not mind the GPU."""
        if not (provider := self._values.get("provider_on_pypi")):
            return None
        install = Installation(self._scene, self._facts, provider, {})
        return str(install) if install.adds_gpu_package else install.pip_install(["--upgrade", provider])

    @property
    def together(self) -> str | None:
        """A sentence on installing a package and the one that it uses in releases that go together."""
        caller, provider = (self._values.get(f"{role}_on_pypi") for role in ("caller", "provider"))
        if not caller:
            return None
        if not provider:
            return f"Upgrade {caller}: {self.install.pip_install(['--upgrade', caller])}."
        compiled = {name for name, owner in listed_owners().items() if not owner.plain}
        if caller in compiled and (provider in (*compiled, "numpy") or caller in FRAMEWORKS):
            return f"Install {caller} together with the {provider} that it was made for: {self.install}."
        if provider in compiled:
            return f"Either may be older. Upgrade {caller}, or take the newest {provider} that runs: {self.newer}."
        names = [caller, provider]
        return f"Upgrade {' and '.join(names)}: {self.install.pip_install(['--upgrade', *names])}."

    @property
    def wanted_release(self) -> str:
        """A sentence with the command for the requirement that an installer found no file of."""
        is_possible = self._spec and not self.install.systems & {"macos"}
        return f"This takes the nearest that runs: {self.install}. {self.or_in_place}" if is_possible else ""

    @property
    def python_headers(self) -> str:
        return f"python{self._scene.python or 3}-dev"

    @property
    def vision_pairing(self) -> str:
        return self._pairing("torchvision") or "To keep your torch 2.N, take torchvision 0.(N+15) from the same index."

    @property
    def no_release(self) -> str | None:
        """A sentence, if no release of the package that failed runs on the card."""
        is_hopeless = self._owner and not self.install.can_run(self._owner)
        return f"No published {self._owner.name} runs on that machine." if self._owner and is_hopeless else None

    @property
    def which(self) -> str:
        """A sentence on the releases that run on the machine, of the package that failed or else of its framework."""
        machines = self.install.machines
        if not machines or "unfit_driver" in self._values:
            return self._values.get("unfit_driver", "")
        machine = f"the {machines[0].gpu}" if self.install.targets else "it"
        machine += f" with driver {machines[0].driver}" if machines[0].driver and self.install.targets else ""
        if self._owner and releases.releases_of(self._owner.name):
            running = releases.running_releases(self._owner.name, machines)
            if native := releases.with_machine_code(running, machines):
                return f"PyPI's {self._owner.name} has kernels that run on {machine} in {releases.span(native)}."
        builds = releases.running_builds(self.framework, machines) if self.framework else []
        builds += releases.running_builds("torch", machines, torch_index=True) if self.framework == "torch" else []
        if not builds:
            return ""
        first, last = (pick(builds, key=lambda build: (build.version, build.cuda)) for pick in (min, max))
        ends = (f"{build.version} for CUDA {build.cuda}" for build in (first, last))
        return f"Builds of {self.framework} that run on {machine} go from {' to '.join(ends)}."

    @property
    def pairing(self) -> str:
        return self._pairing(self._owner.name) if self._owner else ""

    def _pairing(self, name: str) -> str:
        """Return a sentence on the releases of a package that were built for the log's torch."""
        torch = self._facts.value("torch")
        fitting = releases.built_for(releases.releases_of(name), torch) if torch else []
        return f"For torch {torch}, PyPI has {name} {releases.span(fitting)}." if fitting else ""

    @property
    def _soname(self) -> str:
        """The first library that the message names, with a DLL's name turned into the same library's soname."""
        if dll := _DLL.search(self.missing_dll or ""):
            stem, number = dll[1].replace("cublaslt", "cublas"), dll[2]
            # cudart64_101.dll is of CUDA 10.1, and nvrtc64_120_0.dll of CUDA 12.
            return f"lib{stem}.so.{number if len(number) < 3 else f'{number[:2]}.{number[2]}'}".replace(".12.0", ".12")
        return self._values.get("library", "").partition(",")[0]

    @property
    def needs_cuda(self) -> str:
        """A sentence on which CUDA or cuDNN the missing library is of, and which releases of the package want it."""
        library, version = library_of(self._soname), soname_parts(self._soname)[1]
        if not library or not version:
            return ""
        cudas = cudas_of(self._soname)
        of = f"{library.name} {version.partition('.')[0]}".replace("cudnn", "cuDNN").replace("nccl", "NCCL")
        if cudas:
            first, end = cudas
            majors = range(first.major, end.major if end and not end.minor else first.major + 1)
            of = f"CUDA {first}" if first.major < 11 else f"CUDA {' or '.join(map(str, majors))}"
        pairs = releases.soname_by_release(self._owner.name, self._soname) if self._owner else None
        return f"It is part of {of}, and a copy from another major release does not do. {pairs or ''}"

    @property
    def add_library(self) -> str | None:
        """The command that puts the missing library into the existing environment."""
        library, version = library_of(self._soname), soname_parts(self._soname)[1].partition(".")[0]
        cudas = cudas_of(self._soname)
        if not library or not version or not (cudas or library.own_releases):
            return None
        cuda = cudas[0] if cudas else self._facts.cuda or FIRST_SPLIT_TOOLKIT
        if cuda < _FIRST_ON_CONDA_FORGE or (library.name == "cudnn" and int(version) < 7):
            return None
        if cudas and cuda < FIRST_SPLIT_TOOLKIT:
            return f"`conda install -c conda-forge cudatoolkit={cuda if cuda.major < 11 else 11}`"
        if library.name == "cudnn" and int(version) < 8:
            return f"`conda install -c conda-forge cudnn={version}`"
        wheel = library.wheel(max(cuda, FIRST_SPLIT_TOOLKIT)) + f"=={version}.*" * library.own_releases
        folder = "bin" if self._is_windows else "lib"
        where = f"its {folder} folder, under site-packages/nvidia, on {self.search_path}"
        return f'`{self.pip} install "{wheel}"`, with {where}'

    @property
    def elsewhere(self) -> str | None:
        """The address at which the makers publish a package that PyPI does not really have."""
        entries = settings("names")["elsewhere"].items()
        entry = next((entry for name, entry in entries if name in self._scene.message), None)
        blanks = {"torch": "X.Y.Z", "series": "X.Y", "cuda": "NNN", "version": "X.Y.Z"}
        return str(entry.get("links") or entry["archive"]).format(**blanks) if entry else None
