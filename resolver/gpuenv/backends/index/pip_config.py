"""The parts of pip's and uv's configuration that say how to reach PyPI, and PyPI's own addresses.

Extra indexes, find-links and constraints are left out: they would tie a lock to one machine.
pip's files are read as its manual describes them, since importing its own reader takes a sixth of a solve's time.
"""

from __future__ import annotations

import configparser
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit

import platformdirs
from pip._internal.models.index import PyPI

from gpuenv.backends.trust import ca_bundle, system_bundle
from gpuenv.backends.uv.config import index_in_files, index_in_variables
from gpuenv.credentials import mask_tokens_of
from gpuenv.errors import InputError
from gpuenv.files import read_text
from gpuenv.model.urls import as_url, filename_of
from gpuenv.user_settings import user_settings

_FILES = f"https://{PyPI.file_storage_domain}/packages/"
_HASHED_PATH = re.compile(r"/([0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60}/[^/]+)$")


@dataclass(frozen=True)
class PipConfig:
    index_url: str = PyPI.simple_url
    proxy: str | None = None
    cert: str | None = None
    trusted_hosts: tuple[str, ...] = ()

    @classmethod
    def load(cls) -> PipConfig:
        settings = _pip_settings()

        def value(key: str, sections: tuple[str, ...] = (":env:", "install", "global")) -> str | None:
            return next(filter(None, (settings.get((section, key)) for section in sections)), None)

        hosts = tuple((value("trusted-host") or "").split())
        cert = ca_bundle(value("cert"), "pip's `cert`") or system_bundle()
        index = value("index-url", (":env:",)) or index_in_variables() or user_settings().pypi_mirror
        index = index or value("index-url") or index_in_files()
        mask_tokens_of(index or "", is_mirror=True)
        return cls(as_url(index or PyPI.simple_url), value("proxy"), cert, hosts)

    @property
    def is_mirror(self) -> bool:
        return urlsplit(self.index_url).hostname != PyPI.netloc


def _pip_settings() -> dict[tuple[str, str], str]:
    """Return pip's settings by section and name. Those from variables are in the section `:env:`."""
    found = [(":env:", name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    for path in filter(os.path.isfile, _pip_files()):
        parser = configparser.RawConfigParser()
        try:
            parser.read_string(read_text(path, "pip configuration"))
        except configparser.Error:
            # The parser's own message quotes the line, which may hold a password.
            raise InputError(f"pip's configuration cannot be read: {path} is not a valid INI file.") from None
        found += ((section, *item) for section in parser.sections() for item in parser.items(section))
    return {
        (section, name.lower().replace("_", "-").removeprefix("--")): value.strip() for section, name, value in found
    }


def _pip_files() -> list[Path]:
    """Return the places of pip's configuration, the weakest first."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    machine = platformdirs.site_config_dir("pip", multipath=True).split(os.pathsep)
    own = platformdirs.user_config_path("pip")
    if sys.platform != "darwin":
        machine.append("/etc")
    elif not own.is_dir():
        own = Path.home() / ".config" / "pip"
    user = [] if os.path.exists(named) else [Path.home() / ".pip", own]
    return [*(folder / "pip.conf" for folder in (*map(Path, machine), *user, Path(sys.prefix))), Path(named)]


def mirror_advice(url: str) -> str:
    """Return what to tell a user who cannot reach the URL, if it is one of PyPI's own."""
    if urlsplit(url).hostname not in (PyPI.netloc, PyPI.file_storage_domain):
        return ""
    return (
        "\nTo use a mirror of PyPI, name it in PIP_INDEX_URL, in pip's `index-url`, or as the default index in your own"
        " uv.toml. Extra indexes and a project's uv.toml do not count."
    )


def is_pypi_file(url: str) -> bool:
    return url.startswith(_FILES)


def canonical_file_url(url: str, project: str) -> str:
    """Return PyPI's own address for a file that a mirror serves.

    Most mirrors keep PyPI's hashed path. For the rest PyPI offers a predictable path that redirects to it.
    """
    if hashed := _HASHED_PATH.search(urlsplit(url).path):
        return _FILES + hashed[1]
    filename = filename_of(url)
    kind = filename.split("-")[-3] if filename.endswith(".whl") else "source"
    return f"{_FILES}{kind}/{project[0]}/{project}/{quote(filename)}"
