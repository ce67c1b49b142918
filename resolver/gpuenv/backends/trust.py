"""Certificate bundles and proxies. requests, rattler and uv each read other variables for them."""

import os
from collections.abc import Mapping

from gpuenv.errors import InputError


def bundle(path: str | None, setting: str) -> str | None:
    """The file or folder of certificates that a setting names, or else the one that pip and conda fall back on."""
    named = {setting: path} | {name: os.environ.get(name) for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")}
    for name, value in named.items():
        if value:
            found = os.path.abspath(os.path.expanduser(os.path.expandvars(value)))
            if not os.path.exists(found):
                raise InputError(f"{name} names the CA bundle {value}, which does not exist.")
            return found
    return None


def system_bundle() -> str | None:
    """The certificates of the machine, or of SSL_CERT_FILE. pip trusts them; requests and uv do not by themselves."""
    import ssl

    return ssl.get_default_verify_paths().cafile


def certificate_variables(path: str | None) -> dict[str, str]:
    return {"SSL_CERT_DIR" if os.path.isdir(path) else "SSL_CERT_FILE": path} if path else {}


def proxy_variables(proxies: Mapping[str, str | None]) -> dict[str, str]:
    """In both cases, since clients differ in which they prefer."""
    return {name: url for key, url in proxies.items() if url for name in (f"{key}_proxy", f"{key.upper()}_PROXY")}
