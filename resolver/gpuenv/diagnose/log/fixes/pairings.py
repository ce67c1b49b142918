"""The parts of a fix that say which releases go together, and with the machine."""

from __future__ import annotations

from gpuenv.diagnose.log import releases
from gpuenv.diagnose.log.fixes.advice import Advice
from gpuenv.diagnose.log.fixes.commands import Installation
from gpuenv.diagnose.log.owners import listed_owners
from gpuenv.model.build import FRAMEWORKS


class PairingAdvice(Advice):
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
    def its_pythons(self) -> str:
        """A sentence on the Pythons that the wanted release of a framework has wheels for."""
        name, _, version = self._spec.partition("==")
        pythons = releases.pythons_of(name, version) if name in FRAMEWORKS and version else []
        return f"For {name} {version}, those go from {pythons[0]} to {pythons[-1]}." if pythons else ""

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
        if caller == provider:
            return f"The parts of {caller} are of different releases. Uninstall all of them, and then {self.newer}."
        if (caller, provider) == ("torch", "triton"):
            series = "torch 2.N from 2.4 on goes with Triton 3.(N-4), which on Windows is the package triton-windows"
            return f"Install the Triton that torch was made for: {series}. Or install the two together: {self.install}."
        compiled = {name for name, owner in listed_owners().items() if not owner.plain}
        if caller in compiled and (provider in (*compiled, "numpy") or caller in FRAMEWORKS):
            return f"Install {caller} together with the {provider} that it was made for: {self.install}."
        if provider in compiled:
            return f"Either may be older. Upgrade {caller}, or take the newest {provider} that runs: {self.newer}."
        names = [caller, provider]
        return f"Upgrade {' and '.join(names)}: {self.install.pip_install(['--upgrade', *names])}."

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
