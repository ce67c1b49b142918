"""Looking for an environment that runs, with a release that gpuenv refused or passed over."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator, Sequence
from functools import cache

import tomli
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version
from uv import find_uv_bin

from .archives import Archive, contents_of
from .cases import Case, notes_on
from .judge import Environment, lacks_gpu_code, links_torch
from .releases import Release, releases_of, tags_of

SAMPLE_BYTES = 1_500_000_000
OLDEST_TORCH = Version("1.13")


def sample(releases: Sequence[Release]) -> list[Release]:
    """Return as many of the releases as fit the budget, evenly spread, with the newest among them."""
    return list(releases[:: sum(release.size for release in releases) // SAMPLE_BYTES + 1])


def allowed(name: str, requirements: Sequence[Requirement]) -> SpecifierSet:
    return SpecifierSet(",".join(str(one.specifier) for one in requirements if one.name == name and not one.marker))


def candidates(case: Case, newer_than: Version | None) -> list[Release]:
    """Return the releases to try: a sample of those that the request allows, and the one just after the locked."""
    releases = [one for one in releases_of(case.subject) if one.version in allowed(case.subject, case.requirements)]
    if newer_than is None:
        return sample(releases)
    newer = [one for one in releases if one.version > newer_than]
    return [one for one in newer if one in sample(releases) or one is newer[-1]]


def runs(environment: Environment) -> bool:
    """Say whether the environment runs, once any of NVIDIA's libraries that it lacks are added."""
    return all(finding.remedy == "library" for finding in environment.findings())


def torch_pins(case: Case, release: Release) -> Iterator[list[str]]:
    """Yield each pin of torch beside which the wheel runs, or one empty list if it runs and needs no torch."""
    contents = contents_of(release.wheel)
    requirements = [*case.requirements, *map(Requirement, contents.requires)]
    built_for = notes_on(case.subject).built_for
    spans = (span for span in built_for if release.version in SpecifierSet(span))
    requirements += (Requirement(f"torch{built_for[span]}") for span in spans)
    alone = Environment([release.wheel], case.machine)
    if not any(map(links_torch, contents.libraries)) and not any(one.name == "torch" for one in requirements):
        if runs(alone):
            yield []
        return
    # Reading a torch takes a while, so first rule out a wheel that no torch would help.
    if not all(finding.remedy for finding in alone.findings()):
        return
    minors = set()
    for torch in releases_of("torch"):
        minor = torch.version.release[:2]
        if torch.version >= OLDEST_TORCH and torch.version in allowed("torch", requirements) and minor not in minors:
            minors.add(minor)
            if runs(Environment([release.wheel, torch.wheel], case.machine)):
                yield [f"torch=={torch.version}"]


@cache
def resolve(requirements: tuple[str, ...], python: str) -> list[Archive] | None:
    """Return the wheels that uv picks for the requirements, or None if it finds none."""
    options = ["--python-version", python, "--python-platform", "x86_64-manylinux_2_28", "--only-binary", ":all:"]
    options += ["--format=pylock.toml", "--no-python-downloads", "--quiet"]
    command = [find_uv_bin(), "pip", "compile", "-", *options]
    result = subprocess.run(command, input="\n".join(requirements), capture_output=True, text=True)
    if result.returncode == 1:
        return None
    result.check_returncode()
    usable = tags_of(Version(python).minor)
    return [
        next(
            Archive(canonicalize_name(package["name"]), package["version"], wheel["url"], wheel["hashes"]["sha256"])
            for wheel in package["wheels"]
            if parse_wheel_filename(wheel["url"].rpartition("/")[2])[3] & usable
        )
        for package in tomli.loads(result.stdout)["packages"]
    ]


def find_witness(case: Case, newer_than: Version | None) -> str | None:
    """Describe an environment that meets the request and runs, with a newer release if a version is given."""
    for release in candidates(case, newer_than):
        if lacks_gpu_code(release.wheel):
            continue
        python = case.python or release.python
        for pins in torch_pins(case, release):
            pins = [f"{case.subject}=={release.version}", *pins]
            wheels = resolve((*map(str, case.requirements), *pins), python)
            if wheels and runs(Environment([one for one in wheels if one.may_hold_libraries], case.machine)):
                return f"{' '.join(pins)} runs, on Python {python}"
    return None
