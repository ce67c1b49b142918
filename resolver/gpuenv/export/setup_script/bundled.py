"""What the setup.sh inside a bundle knows of the files that come with it."""

from __future__ import annotations

from dataclasses import dataclass, field

from gpuenv.export.setup_script.gpu_rules import known_capabilities
from gpuenv.files import digest, short_digest
from gpuenv.lock.lock import Lock
from gpuenv.model.machine.capability import Arch
from gpuenv.packages.torch.architectures import arch_list_for

FOLDER_START = "gpuenv-bundle-"


@dataclass(frozen=True, kw_only=True)
class Bundled:
    file_name: str
    hashes: dict[str, str] = field(hash=False)
    """The SHA-256 of each file, by its path below `folder`."""
    wheels: tuple[str, ...]
    """A requirement with a hash for each wheel."""
    built: dict[str, str] = field(hash=False)
    """For each add-on that is built already, the key of its wheel."""
    checkouts: dict[str, str] = field(hash=False)
    """The locked URL of each package from git that comes with a checkout."""

    @property
    def folder(self) -> str:
        """The bundle's one folder. Its name keeps the script from taking the files of another bundle."""
        return FOLDER_START + short_digest(repr(sorted(self.hashes.items())))


def gpus_served(lock: Lock) -> list[str]:
    """Return the capabilities that run an add-on which was built for the lock's targets."""
    entries = [entry.partition("+") for entry in arch_list_for(lock, lock.targets).split(";") if entry]
    built = [(Arch.parse(name), bool(ptx)) for name, _, ptx in entries]
    return [
        str(gpu)
        for gpu in known_capabilities()
        if not built or any(arch.runs_on(gpu) or (has_ptx and arch.compiles_for(gpu)) for arch, has_ptx in built)
    ]


def self_check(rest: str) -> str:
    """Return the script's third line, which stops it unless the rest is whole. It needs nothing that comes later."""
    message = "error: This script is damaged, or is not run from a file. Copy its bundle again, and take it out anew."
    return f"""[ "$(tail -n +4 "$0" | sha256sum)" = '{digest(rest)}  -' ] || {{ echo '{message}' >&2; exit 2; }}\n"""
