"""The parts of a fix that depend on the package, the catalogs and the system. data/causes.toml uses them by name."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from typing import Any

from gpuenv.diagnose.log.facts import Facts
from gpuenv.diagnose.log.fixes.commands import Installation
from gpuenv.diagnose.log.owners import Scene
from gpuenv.tables import settings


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
    def or_in_place(self) -> str:
        return self.install.in_place()

    @property
    def or_torch_in_place(self) -> str:
        """The same for a fault in torch itself, whatever else is installed."""
        is_open = self.install.uses_solve and not self._scene.systems and self.install.index_build()
        return self.or_in_place or (f"On Windows: {self.install.torch_with_pip()}." if is_open else "")

    @property
    def or_another(self) -> str:
        """A sentence for a log that names no known package, so that the command is only for the likeliest."""
        other = (
            "If it is another package that says this, take its build for the GPU, or compile it with CUDA turned on."
        )
        return other * self.install.is_assumed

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
    def is_unplaced(self) -> str | None:
        """Empty if the log shows no system."""
        return None if self._scene.systems else ""

    @property
    def is_floor(self) -> str | None:
        """Empty if the message asks for a later card, and does not only say that a build lacks this one."""
        asks = re.search(
            r"requir|only (?:support|work|avail)|or (?:higher|newer|above|later)|at least", self._scene.message
        )
        return "" if asks and "reason" not in self._values and "minimum" not in self._scene.message else None

    @property
    def windows_tools(self) -> str:
        """A sentence for a log that shows no system, and so may be from Windows."""
        tools = "NVIDIA's CUDA Toolkit of the framework's release, and Visual Studio's Build Tools for C++"
        return "" if self._scene.systems else f"On Windows, install {tools}, or take a prebuilt wheel."

    @property
    def upgrade(self) -> str | None:
        is_open = re.fullmatch(r"[\w-]+", self._spec) and not self.install.adds_gpu_package
        return self.install.pip_install(["--upgrade", self._spec]) if is_open else self.add

    @property
    def wanted_release(self) -> str:
        """A sentence with the command for the requirement that an installer found no file of."""
        is_possible = self._spec and not self.install.systems & {"macos"}
        return f"This takes the nearest that runs: {self.install}. {self.or_in_place}" if is_possible else ""

    @property
    def python_headers(self) -> str:
        return f"python{self._scene.python or 3}-dev"

    @property
    def elsewhere(self) -> str | None:
        """The address at which the makers publish a package that PyPI does not really have."""
        entries = settings("names")["elsewhere"].items()
        entry = next((entry for name, entry in entries if name in self._scene.message), None)
        blanks = {"torch": "X.Y.Z", "series": "X.Y", "cuda": "NNN", "version": "X.Y.Z"}
        return str(entry.get("links") or entry["archive"]).format(**blanks) if entry else None
