"""Packages that are locked to a commit. They have no hash, so every format writes them in a way of its own."""

from __future__ import annotations

from gpuenv.export.text import plain_url
from gpuenv.lock.lock import Lock
from gpuenv.model.package import Package


def from_git(lock: Lock) -> list[Package]:
    return [package for package in lock.packages if package.is_git]


def git_table(package: Package, url_key: str, commit_key: str) -> dict[str, str]:
    address, _, folder = package.url.removeprefix("git+").partition("#subdirectory=")
    repository, _, commit = address.rpartition("@")
    return {url_key: plain_url(repository), commit_key: commit} | ({"subdirectory": folder} if folder else {})


def git_requirement(package: Package) -> str:
    _, mark, fragment = package.url.partition("#")
    return f"{package.name} @ {plain_url(package.url)}{mark}{fragment}"
