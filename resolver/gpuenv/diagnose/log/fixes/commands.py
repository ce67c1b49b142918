"""The command that installs what a log's program needs, in the way that suits its system."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from gpuenv.backends.uv.families import plain_name
from gpuenv.diagnose.log import releases
from gpuenv.diagnose.log.facts import MACHINE, Facts
from gpuenv.diagnose.log.owners import Owner, Scene, listed_owners, owners_table
from gpuenv.model.build import FRAMEWORKS, Build
from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.target import PLATFORMS, Target
from gpuenv.packages.torch.companions import COMPANIONS
from gpuenv.rules.eligibility import addon_obstacle, driver_obstacle
from gpuenv.rules.gpus import gpu_flag_value
from gpuenv.rules.toolkit import toolkits
from gpuenv.tables import settings

_COMMON_CARD, _NEWEST_CARD = "8.6", Capability.parse("12.0")
_JETSON = (
    "on a Jetson, take the builds that NVIDIA publishes for your JetPack release, or one of its containers for it. "
    "PyPI's are for other GPUs, and the driver and CUDA change only with JetPack"
)

_ASSUMED = {
    "torch": " (name your own packages, if they are not torch)",
    "tensorflow": " (or the same for jax, if the program uses that: both print this message)",
}


class Installation:
    """The packages to install, with the versions that the log shows for as long as those can run."""

    def __init__(self, scene: Scene, facts: Facts, spec: str, cause: Mapping[str, Any]) -> None:
        """`spec` is a requirement to add, if any, and `cause` the entry of data/causes.toml."""
        self._scene, self._facts, self._spec = scene, facts, spec
        self._about_driver, self._strict_driver = cause.get("needs") == "driver", cause.get("strict_driver", False)
        self._about_machine, self._likely_card = "needs" in cause, cause.get("likely_card")
        self._named = "" if not spec or spec.startswith("conda:") else Requirement(spec).name
        self._is_loose_range = cause.get("relax", False) and spec != self._named and "==" not in spec
        """Whether the requirement is a range that an installer could not meet, so that it may have to give way."""
        self.systems = scene.systems
        self._family = plain_name(self._named)
        added = listed_owners().get(self._named) or listed_owners().get(self._family)
        self._added = added
        self.adds_gpu_package = bool(added and not added.plain)
        self._packages = list({each.name: each for each in (*scene.packages, *filter(None, [added]))}.values())
        known = scene.framework or (added and added.framework) or scene.framework
        self.is_assumed = known is None and not facts.framework and not added
        """Whether the log names no package at all, so that the framework is only the likeliest."""
        has_own_kernels = any(each.is_extension for each in self._packages)
        likeliest = "tensorflow" if self.is_assumed and scene.shows(owners_table()["xla"]) else "torch"
        self.framework = known or ("" if has_own_kernels else facts.framework or likeliest)
        self.version = facts.value(self.framework) if self.framework and self.framework != spec else None

    @cached_property
    def targets(self) -> list[Target]:
        """The log's cards. A driver that cannot run one at all has to be replaced, so it is left out."""
        wsl = bool(self.systems & {"wsl", "windows"})
        targets = [replace(card.target, driver=self._facts.driver, wsl=wsl) for card in self._facts.cards]
        return [replace(target, driver=None) if driver_obstacle(target) else target for target in targets]

    @cached_property
    def machines(self) -> list[Target]:
        """The targets or, where only the driver is known, a card that any such driver runs."""
        if self.targets or not self._facts.driver:
            return self.targets
        cards = (Target(capability=Capability.parse(gpu), driver=self._facts.driver) for gpu in ("7.5", "6.0"))
        return [target for target in cards if not driver_obstacle(target)][:1]

    @property
    def pip(self) -> str:
        if self._scene.shows("python_embeded|comfyui_windows_portable"):
            return r"python_embeded\python.exe -m pip"
        return "%pip" if "notebook" in self.systems else "python -m pip"

    @property
    def uses_pip(self) -> bool:
        """gpuenv does not run on native Windows, and a hosted notebook cannot change to another environment."""
        return bool(self.systems & {"windows", "notebook"})

    @property
    def uses_solve(self) -> bool:
        return not (self.uses_pip or self.systems & {"jetson", "macos"} or any(each.instead for each in self._packages))

    def __str__(self) -> str:
        """Return the command in backticks, or a clause on what to do where no command can."""
        first = next((each for each in self._packages if not each.plain), None)
        first = self._added if self._added and self._added.instead else first
        if "jetson" in self.systems:
            return _JETSON
        if "macos" in self.systems:
            return self.pip_install([self._spec or self.framework or self._packages[0].name.removesuffix("-gpu")])
        if "windows" in self.systems and self._windows_advice:
            return self._windows_advice
        if first and first.instead:
            return first.instead.replace("python -m pip", self.pip)
        if self.framework and releases.is_measured_for(self.framework, self.targets) and not self._has_build():
            wanted = self._spec if self._named == self.framework else self.framework
            elsewhere = listed_owners()[self.framework].older or "that takes a build from source, or the CPU"
            return f"gpuenv knows no build of {wanted} that runs there, so {elsewhere}"
        command = self.with_pip() if self.uses_pip else self._with_solve()
        return command + (_ASSUMED[self.framework] if self.is_assumed and command.endswith("`") else "")

    @property
    def _windows_advice(self) -> str:
        framework = [listed_owners()[self.framework]] if self.framework else []
        return next((each.windows for each in (*self._packages, *framework) if each.windows), "")

    def in_place(self) -> str:
        """Return a sentence on doing without a new environment, which a log that shows no system may have to."""
        if not self.uses_solve:
            return ""
        may_be_windows = not self.systems
        if self._windows_advice:
            return f"On native Windows: {self._windows_advice}." * may_be_windows
        owner = self._scene.owner
        if self._about_machine and not self._about_driver and owner and owner.listed and owner.name != "torch":
            # An upgrade mends a card that is too new, and only a known older release one that is too old.
            command = self.with_pip()
            if not (owner.compile or owner.pip_needs_checkout) and ("<=" in command or not self._likely_card):
                return f"Or in the environment that you have: {command}."
        is_only_torch = all(each.plain or each.name in ("torch", *COMPANIONS) for each in self._packages)
        if self.framework != "torch" or not is_only_torch or not self.index_build() or "arm" in self.systems:
            return ""
        return f"Or in the environment that you have{', and on Windows' * may_be_windows}: {self.torch_with_pip()}."

    def _has_build(self) -> bool:
        """Return whether a build of the framework runs on the cards, within the added range. A pin may be relaxed."""
        is_range = self._named == self.framework and "==" not in self._spec and not self._is_loose_range
        wanted = Requirement(self._spec if is_range else self.framework).specifier
        return any(build.version in wanted for build in releases.running_builds(self.framework, self.targets))

    def can_run(self, package: Owner) -> bool:
        """Return whether some release of a package may run on the log's machine."""
        if any(addon_obstacle(package.name, target) for target in self.targets):
            return False
        return not releases.releases_of(package.name) or bool(releases.running_releases(package.name, self.targets))

    @property
    def flags(self) -> list[str]:
        """`solve` detects the machine that it runs on, so flags name only what is known of another."""
        facts = self._facts
        cards = facts.cards if facts.cards_source != MACHINE and (facts.driver or not self._about_driver) else ()
        flags = [word for card in cards for word in ("--gpu", gpu_flag_value(card.name, card.capability))]
        has_driver = facts.driver and all(target.driver for target in self.targets)
        if has_driver and (flags or facts.driver_source != MACHINE):
            flags += ["--driver", str(facts.driver)]
        if cards and "arm" in self.systems and not cards[0].platform:
            flags += ["--platform", PLATFORMS[1]]
        return flags + ["--wsl"] * bool(cards and "wsl" in self.systems)

    def _with_solve(self) -> str:
        others = [each for each in self._packages if each.name not in (*FRAMEWORKS, self._named, self._family)]
        kept = [each for each in others if each.is_solved and self.can_run(each)]
        specs = [spec for each in kept for spec in ([self._pinned(each)] if each.specs is None else each.specs)]
        if self.framework and self.framework != self._named:
            is_free = any(each.leads for each in kept) or (self._named in COMPANIONS and self._spec != self._named)
            specs.insert(0, self.framework if is_free else self._framework_spec())
        added = listed_owners().get(self._named)
        if self._spec and (not added or (added.is_solved and self.can_run(added))):
            specs += added.specs if added and added.specs is not None else [self._spec]
        if not specs:
            return "no published release of it runs on that machine"
        options = ["--relax"] * (self._is_loose_range or any("==" in spec for spec in specs))
        options += self._same_cuda() if specs == [self.framework] else []
        options += ["--strict-driver"] * self._strict_driver
        options += ["--no-torch"] * (not self.framework)
        command = shlex.join(["gpuenv", "solve", *specs, *self.flags, *options, "--verify"])
        return f"`{command}`"

    def _same_cuda(self) -> list[str]:
        """Return the flag that keeps the framework's CUDA, for a log that shows it and no version, if that can run."""
        cuda = None if self._about_driver else self._facts.cuda
        builds = releases.running_builds(self.framework, self.machines) if cuda else ()
        return ["--cuda", str(cuda)] if any(build.cuda == cuda and build.is_wheel for build in builds) else []

    def _framework_spec(self) -> str:
        running = (build.version for build in releases.running_builds(self.framework, self.machines))
        version = releases.nearest(self.version, running) if self.version else None
        return f"{self.framework}=={version}" if version else self.framework

    def _pinned(self, package: Owner) -> str:
        """Return a package with its version in the log, unless that is what failed or cannot run."""
        version = self._scene.version_of(package)
        if package.leads:
            is_kept = version in {each.version for each in releases.running_releases(package.name, self.machines)}
        else:
            is_kept = package.plain and not self._named
        return f"{package.name}=={version}" if version and is_kept else package.name

    def with_pip(self) -> str:
        """Return the command that changes the environment which the user has."""
        owner = listed_owners().get(self._named) or self._scene.owner
        if self._spec.startswith("conda:"):
            return f'`conda install -c conda-forge "{self._spec.removeprefix("conda:")}"`'
        if self._spec and self._named not in ("torch", *COMPANIONS):
            if owner and owner.pip_needs_checkout and owner.name == self._named:
                return self.rebuild(owner)
            # pip has just failed on a loose range, and cannot relax one.
            spec = self._named if self._is_loose_range else self._spec
            wheel = self._wheel(owner) if owner and spec == owner.name else spec
            is_open = spec == self._named
            options = ["--no-build-isolation"] if owner and owner.compile else ["--upgrade"] * is_open
            return self.pip_install([*options, wheel])
        if owner and owner.is_extension and owner.listed and owner.name not in COMPANIONS:
            if owner.specs == [] and "windows" not in self.systems:
                return self.torch_with_pip()
            if owner.compile or owner.pip_needs_checkout:
                return f"{self.torch_with_pip()}, and then " * self._about_machine + self.rebuild(owner)
            if owner.on_torch_index and (self._about_machine or not self.version):
                # From PyPI it would bring its own torch, which on Windows is one for the CPU.
                return self.torch_with_pip(owner.name)
            return self.pip_install(["--upgrade", self._wheel(owner)])
        if self.framework == "torch":
            return self.torch_with_pip()
        return self.pip_install(["--upgrade", self._wheel(listed_owners()[self.framework or self._packages[0].name])])

    def _wheel(self, package: Owner) -> str:
        """Return what to ask pip for: by the catalog, the newest release for the log's torch and machine."""
        if "windows" in self.systems and package.windows_pip:
            return package.windows_pip
        name, running = package.pip or package.name, releases.running_releases(package.name, self.machines)
        if self.version and (fitting := releases.built_for(running, self.version)):
            return f"{name}=={fitting[-1].version}"
        is_held_back = running and running[-1] != releases.releases_of(package.name)[-1]
        return f"{name}<={running[-1].version}" if is_held_back else name

    def rebuild(self, package: Owner | None) -> str:
        """Return the command that compiles a package against the installed torch."""
        options = ["--force-reinstall", "--no-deps", "--no-cache-dir", "--no-build-isolation"]
        if package and package.listed and not package.pip_needs_checkout:
            version = self._scene.version_of(package)
            spec = f"{package.name}=={version}" if version else package.name
            return self.pip_install([*options, "--no-binary", package.name, spec])
        return f"{self.pip_install([*options, '.'])} in its source folder, after deleting the build folder there"

    def torch_with_pip(self, *others: str) -> str:
        build = self.index_build()
        if not build:
            return "no such build of torch runs on that card and driver"
        is_same = self.version and Version(self.version).release[:2] == build.version.release[:2]
        torch = f"torch=={self.version}" if is_same else f"torch=={build.version.major}.{build.version.minor}.*"
        index = f"{settings('torch')['index']}/cu{build.cuda.major}{build.cuda.minor}"
        return self.pip_install(["--force-reinstall", torch, *COMPANIONS, *others, "--index-url", index])

    def index_build(self) -> Build | None:
        """Return the build on PyTorch's index that is nearest to the log's, and asks least of an unknown machine."""
        machines = self.machines or [Target(capability=Capability.parse(self._likely_card or _COMMON_CARD))]
        builds = [
            build
            for build in releases.running_builds("torch", machines, torch_index=True)
            if str(build.cuda) not in owners_table()["not_for_windows"] and self._allows(build.version)
        ]
        series = ".".join(self.version.split(".")[:2]) if self.version else None
        wanted = releases.nearest(series, (build.version for build in builds)) if series else None
        is_open = not self._facts.driver

        def rank(build: Build) -> tuple[object, ...]:
            needs_newest_driver = is_open and build.cuda.major == toolkits()[-1].cuda.major
            has_more_cards = not self.targets and not self._about_driver and build.code.runs_on(_NEWEST_CARD)
            cuda = -build.cuda.major if is_open and self._about_driver else build.cuda.major
            return build.version == wanted, not needs_newest_driver, has_more_cards, build.version, cuda

        return max(builds, key=rank, default=None)

    def _allows(self, torch: Version) -> bool:
        """Return whether the added requirement, if it is one on torch or a companion, goes with a series of torch."""
        wanted = Requirement(self._spec).specifier if self._named in ("torch", *COMPANIONS) else None
        if not wanted or self._named == "torch":
            return not wanted or not (wanted & f"=={torch.major}.{torch.minor}.*").is_unsatisfiable()
        fitting = releases.built_for(releases.releases_of(self._named), str(torch))
        return any(each.version in wanted for each in fitting)

    def pip_install(self, words: Sequence[str]) -> str:
        # Double quotes are the only ones that cmd.exe, PowerShell and sh all understand.
        quoted = (f'"{word}"' if re.search(r"[<>*\[!~,]", word) else word for word in words)
        return f"`{self.pip} install {' '.join(quoted)}`"
