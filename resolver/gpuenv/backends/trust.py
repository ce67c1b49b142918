"""Certificate bundles, proxies and logins, in the forms that requests, rattler, uv and git take."""

import base64
import os
from collections.abc import Mapping

from gpuenv.errors import InputError


def ca_bundle(path: str | None, setting: str) -> str | None:
    """Return the file or folder of certificates that a setting names, or else the one that pip and conda would use."""
    named = {setting: path} | {name: os.environ.get(name) for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")}
    for name, value in named.items():
        if value:
            found = os.path.abspath(os.path.expanduser(os.path.expandvars(value)))
            if not os.path.exists(found):
                raise InputError(f"{name} names the CA bundle {value}, which does not exist.")
            return found
    return None


def system_bundle() -> str | None:
    """Return the machine's certificates, or SSL_CERT_FILE. pip trusts them; requests and uv do not by themselves."""
    import ssl

    return ssl.get_default_verify_paths().cafile


def certificate_variables(path: str | None) -> dict[str, str]:
    return {"SSL_CERT_DIR" if os.path.isdir(path) else "SSL_CERT_FILE": path} if path else {}


def proxy_variables(proxies: Mapping[str, str | None]) -> dict[str, str]:
    """Return the variable for each proxy in lower and in upper case, since clients differ in which they prefer."""
    return {name: url for key, url in proxies.items() if url for name in (f"{key}_proxy", f"{key.upper()}_PROXY")}


def basic_authorization(login: str) -> str:
    """Return the value of the Authorization header for `user:password`."""
    return "Basic " + base64.b64encode(login.encode()).decode()
