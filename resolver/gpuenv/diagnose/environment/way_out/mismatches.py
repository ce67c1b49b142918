"""The versions to ask for when one package fails beside the installed release of another."""

from __future__ import annotations

from collections.abc import Mapping

from packaging.requirements import Requirement
from packaging.version import Version

from gpuenv.backends.index.history import Histories
from gpuenv.diagnose.environment.way_out.remedies import Mismatch
from gpuenv.install.installed.packages import InstalledPackage
from gpuenv.model.versions import as_version, pin_of
from gpuenv.project.specs.parsing import is_framework_part


def moves_framework(spec: str) -> bool:
    return is_framework_part(Requirement(spec).name)


def _newest_beside(histories: Histories, name: str, other: str, version: str) -> Version | None:
    """Return the newest release of a package on the day when a release of another came out."""
    release, releases = histories.of(other).get(version), histories.of(name).releases
    day = release.date if release else None
    out = [
        v
        for v, each in releases.items()
        if day and each.date and each.date <= day and not (v.is_prerelease or each.yanked)
    ]
    return out[-1] if out else None


def mending_specs(mismatch: Mismatch, provider: InstalledPackage | None, histories: Histories) -> list[str]:
    """Return the specs that would each end a mismatch: first the one that moves the provider, then the user."""
    user, specs = mismatch.user, [mismatch.bound] if mismatch.bound else []
    if not (provider and provider.release and user.release):
        return specs
    for_user = _newest_beside(histories, provider.name, user.name, user.release.public)
    for_provider = _newest_beside(histories, user.name, provider.name, provider.release.public)
    if not specs and for_user and for_user.public != provider.release.public:
        specs.append(f"{provider.name}=={for_user}")
    if for_provider and for_provider.public != user.release.public:
        specs.append(f"{user.name}=={for_provider}")
    elif any(not each.is_prerelease and each > user.release for each in histories.of(user.name).releases):
        specs.append(f"{user.name}>{user.release.public}")
    # The framework stays where it can, since all that is compiled against it would move with it.
    return sorted(specs, key=moves_framework)


def is_mended(mismatch: Mismatch, spec: str, solved: Mapping[str, str]) -> bool:
    """Return whether a spec has had its effect on the solved versions. The user may stop short of its pin."""
    wanted, before = Requirement(spec), mismatch.user.release
    version, pin = as_version(solved.get(wanted.name, "")), pin_of(wanted.specifier)
    if version and before and pin and wanted.name == mismatch.user.name:
        return version > before if Version(pin) > before else version < before
    return version is not None and wanted.specifier.contains(version, prereleases=True)
