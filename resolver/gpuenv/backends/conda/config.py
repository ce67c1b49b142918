"""The parts of conda's configuration that say how to reach a channel."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from gpuenv.backends.cache import Entry, Freshness
from gpuenv.backends.trust import ca_bundle, certificate_variables, proxy_variables
from gpuenv.credentials import mask_tokens_of, redact
from gpuenv.errors import InputError
from gpuenv.files import read_text
from gpuenv.model.urls import as_url
from gpuenv.runtime.url_tokens import listed_urls
from gpuenv.user_settings import user_settings

_NAMES = (".condarc", "condarc", "condarc.d", ".mambarc")
_NO = ("false", "no", "n", "off", "0")
_YES = ("true", "yes", "y", "on", "1", "truststore", "")


@dataclass(frozen=True)
class Channel:
    name: str
    """The name as the user gave it, or the URL less its credentials."""
    url: str
    """The address that goes into a lock."""
    fetch_url: str
    """The address to download from: a mirror's, or one with credentials."""

    @cached_property
    def index_url(self) -> str:
        """The address by which the solvers know the channel: `fetch_url` without its credentials."""
        return redact(self.fetch_url)


@dataclass(frozen=True)
class CondaConfig:
    alias: str | None = None
    mirrors: dict[str, str] = field(default_factory=dict)
    """From a channel's name to its whole URL."""
    proxies: dict[str, str] = field(default_factory=dict)
    ssl_verify: bool | str = True
    listed: tuple[str, ...] = ()
    """The URLs in `channels`, strongest first. They count only as mirrors of the channels that they are named for."""

    @classmethod
    def load(cls) -> CondaConfig:
        alias, mirrors, verify = None, {}, ""
        proxies: dict[str, str] = {}
        listed: list[str] = []
        for path in _search_path():
            rc = _read(path)
            try:
                alias = (rc.get("channel_alias") or "").strip() or alias
                verify = next((str(rc[key]) for key in ("ssl_verify", "verify_ssl") if rc.get(key) is not None), verify)
                proxies |= {key: url.strip() for key, url in (rc.get("proxy_servers") or {}).items() if url}
                listed[:0] = [entry.strip() for entry in rc.get("channels") or () if entry]
                for name, urls in (rc.get("custom_multichannels") or {}).items():
                    if len(urls) == 1 and "://" in urls[0]:
                        mirrors[name] = urls[0].strip()
                for name, url in (rc.get("custom_channels") or {}).items():
                    mirrors[name] = f"{url.strip().rstrip('/')}/{name}"
                for name, urls in (rc.get("mirrored_channels") or {}).items():
                    mirrors[name] = (urls if isinstance(urls, str) else urls[0]).strip()
            except (AttributeError, TypeError, LookupError) as error:
                raise InputError(f"{path} has a channel or proxy setting of the wrong shape.") from error
        alias = os.environ.get("CONDA_CHANNEL_ALIAS") or alias
        listed[:0] = os.environ.get("CONDA_CHANNELS", "").replace(",", " ").split()
        verify = os.environ.get("CONDA_SSL_VERIFY", verify).strip()
        named = None if verify.lower() in _YES else verify
        return cls(
            alias and os.path.expandvars(alias),
            {name: os.path.expandvars(url) for name, url in mirrors.items()} | user_settings().conda_mirrors,
            {key: os.path.expandvars(url) for key, url in proxies.items()},
            verify.lower() not in _NO and (ca_bundle(named, "conda's `ssl_verify`") or True),
            tuple(os.path.expandvars(url).rstrip("/") for url in listed if "://" in url or url.startswith("/")),
        )

    def proxy_for(self, url: str, scheme: str) -> str | None:
        """Return the proxy for a URL. An entry for its host outranks the one for the scheme."""
        return self.proxies.get(f"{scheme}://{urlsplit(url).hostname}") or self.proxies.get(scheme)

    def variables(self, url: str) -> dict[str, str]:
        """Return the proxies and the certificate bundle for a channel, as the variables that HTTP clients read."""
        proxies = proxy_variables({scheme: self.proxy_for(url, scheme) for scheme in ("http", "https")})
        return proxies | certificate_variables(self.ssl_verify if isinstance(self.ssl_verify, str) else None)

    def channel(self, name: str) -> Channel:
        """Look up a channel given by name, URL or folder."""
        if name.startswith(("/", "./", "../")):
            name = Path(name).resolve().as_uri()
        name = name.rstrip("/")
        if "://" in name:
            # A lock's URL has no credentials, and the user may have listed it with them.
            whole = next((url.rstrip("/") for url in listed_urls() if redact(url).rstrip("/") == name), name)
            return Channel(redact(name), redact(name), whole)
        url = f"{default_alias()}/{name}"
        mirror = (
            self.mirrors.get(name)
            or self._listed_mirror(name)
            or f"{(self.alias or default_alias()).rstrip('/')}/{name}"
        )
        mask_tokens_of(mirror, is_mirror=True)
        return Channel(name, url, as_url(mirror).rstrip("/"))

    def _listed_mirror(self, name: str) -> str | None:
        """Return the URL in `channels` that ends in the name, or else in a proxy's name for it: conda-forge-remote."""
        stem = re.escape(name).replace(r"\-", "[-_]?")
        endings = (stem, rf"((mirror|proxy|remote|virtual|conda)[-_])?{stem}([-_](mirror|proxy|remote|virtual|cache))?")
        return next((url for ending in endings for url in self.listed if re.search(f"/{ending}$", url)), None)

    def mirror_advice(self) -> str:
        """Return what to tell a user who cannot reach conda-forge, if they have no mirror of it."""
        if (forge := self.channel("conda-forge")).fetch_url != forge.url:
            return ""
        advice = "\nTo use a mirror of conda-forge, add `mirrored_channels: {conda-forge: [URL]}` to your .condarc."
        unused = [url for url in self.listed if url != forge.url]
        return advice + f" Its `channels` has no URL that ends in conda-forge, only {', '.join(unused)}." * bool(unused)

    def channel_at(self, url: str) -> Channel:
        """Look up the channel that a lock gives by its canonical URL."""
        return self.channel(url.removeprefix(f"{default_alias()}/"))


@cache
def default_alias() -> str:
    """Return the address under which rattler looks for a channel's name. It is remembered, as rattler loads slowly."""
    with suppress(OSError):
        cached = Entry("pages", "the default channel alias")
        if not (alias := Freshness().read(cached)):
            cached.write(alias := _rattlers_alias())
        return alias
    return _rattlers_alias()


def _rattlers_alias() -> str:
    from rattler import Channel as RattlerChannel

    return RattlerChannel("conda-forge").base_url.rstrip("/").rpartition("/")[0]


def _search_path() -> list[Path]:
    """Return conda's configuration files, the weakest first."""
    home, env = Path.home(), os.environ
    root = Path(env["CONDA_EXE"]).parent.parent if env.get("CONDA_EXE") else env.get("MAMBA_ROOT_PREFIX")
    config = Path(env.get("XDG_CONFIG_HOME") or home / ".config")
    folders = [
        "/etc/conda",
        "/var/lib/conda",
        root,
        config / "conda",
        home / ".conda",
        home,
        env.get("CONDA_PREFIX"),
    ]
    paths = [Path(folder, name) for folder in folders if folder for name in _NAMES]
    paths += [Path(env[variable]) for variable in ("CONDARC", "MAMBARC") if env.get(variable)]
    expanded = (sorted(path.glob("*.y*ml")) if os.path.isdir(path) else [path] for path in paths)
    return [path for group in expanded for path in group if os.path.isfile(path)]


def _read(path: Path) -> dict[str, Any]:
    try:
        return yaml.safe_load(read_text(path, "conda configuration")) or {}
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        raise InputError(f"{path} is not valid YAML{f' (line {mark.line + 1})' if mark else ''}.") from None
