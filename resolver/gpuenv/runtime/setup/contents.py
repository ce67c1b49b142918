"""What is in an environment, sorted into what gpuenv put there and what the user added or changed since."""

import base64
import csv
import hashlib
import json
import os
import re
import stat
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Optional, Set, Tuple
from urllib.parse import unquote, urlsplit

from ..location import BUILT, EDITABLE, INSTALLED_LOCK, files_in, read_record, site_packages
from .hard_links import LIBRARY
from .loader import LINKED_LIBRARIES

GENERATED = Path("share/gpuenv/generated.json")
"""The files that were there at the end of the install without a package listing them so, each with its digest."""
_LOCKED_PACKAGE = re.compile(r"^- name: '?(.+?)'?\n  version: '?(.+?)'?\n  manager: (\w+)$", re.MULTILINE)
# What Python, the installers and gpuenv itself write, during an install or after it.
_BOOKKEEPING = re.compile(
    r"share/gpuenv/.*|activate\.sh|.*/(~~gpuenv\.sh|(0-)?gpuenv-[\w-]+\.pth|_gpuenv_\w+\.py|\.gpuenv-copy)"
    r"|(.*/)?__pycache__/.*\.(pyc|nbi|nbc)[.\d]*|.*\.dist-info/.*"
    r"|conda-meta/(?!state$|pinned$).*|\.lock|CACHEDIR\.TAG|\.messages\.txt"
)
_OWN_LINKS = re.compile(r"bin/(cc|gcc|c\+\+|g\+\+|cpp|ptxas|nvlink)|.*/cudnn/lib/libnvrtc\.so|lib/[^/]+")


class Listed(NamedTuple):
    """What a package's record says of one file."""

    size: Optional[int] = None
    sha256: Optional[str] = None
    is_link: bool = False


class Package(NamedTuple):
    name: str
    version: str
    record: Path
    """The file that lists its files. The installer wrote it after them."""
    files: Dict[str, Listed]
    """By their paths from the prefix."""
    is_conda: bool = False
    origin: Optional[str] = None
    """The URL of the folder, repository or archive that it was installed from. None for an index or a channel."""
    checkout: Optional[Path] = None
    """The folder that it was installed from."""

    @property
    def is_published(self) -> bool:
        """Return whether it came from an index or a channel, and so can be had again."""
        return not (self.origin or self.checkout)

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


def canonical_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def comparable_version(version: str) -> str:
    return re.sub(r"(\.0)+$", "", ".".join(part.lstrip("0") or "0" for part in re.findall(r"\d+|[a-z]+", version)))


def digest_of(path: Path) -> str:
    return os.readlink(str(path)) if path.is_symlink() else file_sha256(path)


def file_sha256(path: Path) -> str:
    sha256 = hashlib.sha256()
    with path.open("rb") as file:
        for chunk in iter(lambda: file.read(1 << 20), b""):
            sha256.update(chunk)
    return sha256.hexdigest()


def _lines(path: Path) -> List[str]:
    return os.fsdecode(path.read_bytes()).splitlines() if path.is_file() else []


def conda_package(record: Path) -> Package:
    name, version, _ = record.stem.rsplit("-", 2)
    # What a damaged record listed counts as the user's, and so is kept.
    facts = read_record(record)
    files = dict.fromkeys(facts.get("files", []), Listed())
    for entry in facts.get("paths_data", {}).get("paths", []):
        published = None if entry.get("prefix_placeholder") else entry.get("sha256")
        sha256, is_link = entry.get("sha256_in_prefix") or published, entry.get("path_type") == "softlink"
        if entry["_path"] in files:
            files[entry["_path"]] = Listed(entry.get("size_in_bytes"), sha256, is_link)
    return Package(name, version, record, files, is_conda=True)


def wheel_listing(record: Path) -> Iterator[Tuple[str, Listed]]:
    """Return the rows of a wheel's RECORD."""
    for name, digest, size in (row for row in csv.reader(_lines(record)) if len(row) == 3):
        algorithm, _, value = digest.partition("=")
        is_sha256 = algorithm == "sha256" and re.fullmatch(r"[\w-]{43}=?", value)
        sha256 = base64.urlsafe_b64decode(value + "=").hex() if is_sha256 else None
        yield name, Listed(int(size) if size.isdigit() else None, sha256)


def _below(path: Path) -> List[str]:
    return [str(found) for found in path.rglob("*") if not found.is_dir()] if path.is_dir() else [str(path)]


def python_package(info: Path, prefix: Path) -> Package:
    """Read a package from its .dist-info, or from the .egg-info, .egg or .egg-link that setup.py leaves."""
    name, version, *_ = [*info.stem.split("-"), ""]
    record = next((path for path in (info / "RECORD", info / "installed-files.txt") if path.is_file()), info)
    paths = dict.fromkeys(_below(info), Listed())
    if record.name == "RECORD":
        site = str(info.parent)
        paths.update((os.path.join(site, name), listed) for name, listed in wheel_listing(record))
    elif record != info:
        paths.update((str(info / name), Listed()) for name in _lines(record))
    else:
        tops = (info.parent / name for name in _lines(info / "top_level.txt") if name)
        paths.update((path, Listed()) for top in tops if top.is_dir() for path in _below(top))
    root = f"{prefix}/"
    normal = ((os.path.normpath(path), listed) for path, listed in paths.items())
    files = {path[len(root) :]: listed for path, listed in normal if path.startswith(root)}
    source = read_record(info / "direct_url.json")
    checkout = Path(unquote(urlsplit(source["url"]).path)) if "dir_info" in source else None
    if info.suffix == ".egg-link":
        name, version, checkout = info.stem, "", Path("".join(_lines(info)[:1]))
    return Package(canonical_name(name), version, record, files, False, source.get("url"), checkout)


def is_edited(prefix: Path, package: Package, name: str) -> bool:
    """Return whether one of a package's files has been changed since it was installed."""
    listed, path = package.files[name], os.path.join(str(prefix), name)
    status = os.lstat(path)
    # Clearing a library's executable-stack flag comes after the package's record, and before the copy of the lock.
    installed_at = package.record.stat().st_mtime_ns
    if LIBRARY.search(name) and (prefix / INSTALLED_LOCK).exists():
        installed_at = max(installed_at, (prefix / INSTALLED_LOCK).stat().st_mtime_ns)
    is_newer = status.st_mtime_ns > installed_at
    if listed.is_link or not stat.S_ISREG(status.st_mode) or not listed.sha256:
        return is_newer and not listed.is_link
    return (is_newer or listed.size != status.st_size) and digest_of(Path(path)) != listed.sha256


class Contents:
    """`installed` are gpuenv's packages and `added` the user's. Paths are given from the prefix."""

    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        self.site = str(site_packages(prefix).relative_to(prefix))
        self.python = Path(self.site).parent.name
        self.built = {
            canonical_name(name) for path in (BUILT, EDITABLE) for name in read_record(prefix / path).values()
        }
        self._generated = read_record(prefix / GENERATED)
        locked = _LOCKED_PACKAGE.findall("\n".join(_lines(prefix / INSTALLED_LOCK)))
        self._locked = {(name, comparable_version(version), manager == "conda") for name, version, manager in locked}
        self.installed: List[Package] = []
        self.added: List[Package] = []
        self.owners: Dict[str, Package] = {}
        for record in sorted(prefix.glob("conda-meta/*-*-*.json")):
            self._classify(conda_package(record))
        # The lock's packages come first, since one of them may bring another's metadata with it.
        infos = sorted(
            path for path in prefix.glob(f"{self.site}/*.*") if re.search(r"\.(dist-info|egg.*)$", path.name)
        )
        packages = (python_package(info, prefix) for info in infos if not self._is_part_of_another(info))
        for package in sorted(packages, key=self._is_installed, reverse=True):
            info = package.record if package.record.parent == prefix / self.site else package.record.parent
            if not self._is_part_of_another(info):
                self._classify(package)

    def _is_installed(self, package: Package) -> bool:
        is_locked = (package.name, comparable_version(package.version), package.is_conda) in self._locked
        return (is_locked or (package.name in self.built and not package.is_conda)) and not package.checkout

    def _classify(self, package: Package) -> None:
        (self.installed if self._is_installed(package) else self.added).append(package)
        self.owners.update(dict.fromkeys(package.files, package))

    def _metadata_files(self, info: Path) -> List[str]:
        paths = (info, info / "INSTALLER", info / "METADATA", info / "PKG-INFO", info / "EGG-INFO/PKG-INFO")
        return [str(path.relative_to(self.prefix)) for path in paths if path.is_file()]

    def _is_part_of_another(self, info: Path) -> bool:
        """Return whether this metadata came with a package that is known already, and pip has not written over it."""
        names = self._metadata_files(info)
        return any(name in self.owners or name in self._generated for name in names) and not any(
            self._is_edited(name) for name in names if name in self.owners
        )

    def locked_counterpart(self, package: Package) -> Optional[Package]:
        """Return the installed package that plays the part of one from another environment.

        Names alone would mislead: conda's pytorch is pip's torch, and conda's tzdata is not pip's.
        """
        for own in self.installed:
            if own.name == package.name and (package.is_conda or not own.is_conda):
                return own
        for info in () if package.is_conda else self.prefix.glob(f"{self.site}/*-info"):
            if canonical_name(info.name.partition("-")[0]) == package.name:
                owners = (self.owners.get(name) for name in self._metadata_files(info))
                return next((owner for owner in owners if owner and owner.is_conda), None)
        return None

    def users_files(self) -> List[str]:
        """Return the files that no package lists, and those that were edited since their package was installed."""
        links = {name for name, package in self.owners.items() if package.files[name].is_link}
        return sorted(name for name in files_in(self.prefix) if self._is_users(name, links))

    def _is_users(self, name: str, links: Set[str]) -> bool:
        if name in self.owners and not self._is_edited(name):
            return False
        path = self.prefix / name
        if _BOOKKEEPING.fullmatch(name) or (_OWN_LINKS.fullmatch(name) and self._is_own_link(path)):
            return False
        # A copy of the environment may have folders in place of a package's links.
        if any(str(folder) in links for folder in Path(name).parents):
            return False
        if not (path.is_symlink() or path.is_file()):
            return False
        return name not in self._generated or self._generated[name] != digest_of(path)

    def _is_own_link(self, path: Path) -> bool:
        own = LINKED_LIBRARIES if path.parent == self.prefix / "lib" else r"-conda|nvrtc|\.gpuenv/"
        return path.is_symlink() and bool(re.search(own, os.readlink(str(path))))

    def _is_edited(self, name: str) -> bool:
        return is_edited(self.prefix, self.owners[name], name)

    def record_generated(self) -> None:
        """Note all that is in a new environment as gpuenv's, such as what post-link scripts made."""
        self.add_generated(self.users_files() + [name for package in self.added for name in package.files])
        self.added = []

    def add_generated(self, names: List[str]) -> None:
        paths = ((name, self.prefix / name) for name in names)
        self._generated.update((name, digest_of(path)) for name, path in paths if path.is_file() or path.is_symlink())
        (self.prefix / GENERATED).write_text(json.dumps(self._generated))


def listed_briefly(names: List[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
